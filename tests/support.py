"""Small configs, batches and processes that many tests use."""

import functools
import itertools
import pathlib
import socket
import subprocess
import sys
import time

import jax
import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import blade_tpu
from blade_tpu.acting.host_collector import split_batch
from blade_tpu.config import Config
from blade_tpu.devices import Devices, fetch_replica
from blade_tpu.explorers.blade_plus import Scales
from blade_tpu.explorers.moments import Moments
from blade_tpu.spaces.actions import Discrete
from blade_tpu.storage import checkpoints, files, metrics
from blade_tpu.training import assembly
from blade_tpu.types import AXIS, Batch, EnvSpec, TimeStep

ROOT = pathlib.Path(__file__).parents[1]
SPEC = EnvSpec((3, 3, 2), Discrete(5), num_rooms=2, num_places=4)
# Unequal sizes expose swapped axes.
TINY = {
    "batch_size": 4,
    "sequence_length": 6,
    "horizon": 3,
    "mlp_size": 11,
    "latent_size": 8,
    "history_size": 7,
    "action_size": 2,
    "head_size": 9,
    "predictor_size": 10,
    "target_period": 2,
    "episode_steps": 10,
}
TINY_ATARI = {"env": "MontezumaRevenge", "torso": "nature", "batch_size": 2}


def tiny(**settings):
    config = Config(**TINY | {"learner_devices": 1} | settings)
    return assembly.checked(config.replace(num_envs=config.num_envs or config.batch_size))


def devices(learners=1, actors=0):
    local = jax.devices()
    return Devices(tuple(local[:learners]), tuple(local[learners : learners + actors] or local[:1]))


@functools.cache
def learner_and_state(config, spec=SPEC):
    """Parameters are shaken, because some start at zero and would hide mistakes."""
    learner = assembly.build_learner(config, "cpu", spec)
    shapes = jax.eval_shape(learner.init, jax.random.PRNGKey(0))
    rng = np.random.default_rng(0)

    def shaken(tree):
        def draw(x):
            scale = 1.3 / np.sqrt(np.prod(x.shape[:-1])) if x.ndim > 1 else 0.3
            return (
                rng.normal(0, scale, x.shape).astype(x.dtype)
                if x.dtype.kind == "f"
                else np.zeros(x.shape, x.dtype)
            )

        return jax.tree.map(draw, tree)

    def constants():
        state = learner.init(jax.random.PRNGKey(0))
        multipliers = state.params.multipliers
        return state.optimiser, state.reward_moments, state.popart, multipliers, state.statistics

    optimiser, moments, popart, multipliers, statistics = jax.device_get(jax.jit(constants)())
    state = shaken(shapes)
    if config.episodic_memory:  # A covariance cannot be random.
        regression = jax.tree.map(np.zeros_like, state.explorer.regression)
        state = state.replace(explorer=state.explorer.replace(regression=regression))
    if config.method == "disagreement":  # Nor can the pixels' deviation. 0 has it measured.
        state = state.replace(explorer=state.explorer.replace(deviation=np.float32(0)))
    if config.method == "blade_plus":
        state = state.replace(explorer=jax.device_get(Scales.initial(config.latent_size)))
    if config.method == "ngu":
        fresh = dict.fromkeys(("distance", "error"), Moments.initial())
        state = state.replace(explorer=state.explorer | fresh)
    return learner, state.replace(
        params=state.params.replace(multipliers=multipliers),
        optimiser=optimiser,
        reward_moments=moments,
        popart=popart,
        statistics=statistics,
        target_params=state.target_params | {"statistics": statistics},
    )


def steps_with_ends(length, count, ends=()):
    """`ends` lists (time, sequence, is_game_over)."""
    shape = (length + 1, count)
    first, last, terminal = np.zeros((3, *shape), bool)
    for t, b, game_over in ends:
        last[t, b], terminal[t, b] = True, game_over
    first[1:] = last[:-1]
    zeros = np.zeros(shape, np.float32)
    return TimeStep(
        None,
        zeros,
        first,
        last,
        terminal,
        zeros,
        np.ones(shape, np.uint32),
        np.zeros(shape, np.int32),
    )


def random_batch(config, seed=0, spec=SPEC, ends=((2, 0, True), (4, 1, False), (0, 1, False))):
    rng, length, count = np.random.default_rng(seed), config.sequence_length, config.batch_size
    steps = steps_with_ends(length, count, ends)
    steps = steps.replace(
        observation=rng.integers(0, 256, (length + 1, count, *spec.observation_shape), np.uint8),
        reward=(rng.normal(size=steps.first.shape) * ~steps.first).astype(np.float32),
    )
    return Batch(
        steps=steps,
        previous_action=rng.integers(0, spec.num_actions, steps.first.shape, np.int32)
        * ~steps.first,
        logits=rng.normal(size=(length, count, spec.num_actions)).astype(np.float32),
        history=rng.normal(0, 0.5, (count, config.history_size)).astype(np.float32),
        env_id=np.arange(count, dtype=np.int32),
    )


@functools.cache
def _jitted_alone(function):
    return jax.jit(jax.vmap(function, in_axes=None, axis_name=AXIS, axis_size=1))


def alone(function, *arguments):
    """Calls a function that expects the learner's axis, as on one device."""
    return jax.tree.map(lambda x: np.asarray(x)[0], _jitted_alone(function)(*arguments))


def updated(learner, state, batches, learners):
    """Returns the state and the last report after real pmapped updates."""
    group = devices(learners)
    update, state = group.pmap(learner.update, donate=0), group.replicate(state)
    memories = group.replicate(learner.initial_memories(learner.config.batch_size // learners))
    for batch in batches:
        state, memories, report = update(state, group.put(split_batch(batch, learners)), memories)
    return fetch_replica((state, report))


def assert_close(actual, expected, tolerance=1e-5):
    for (path, left), right in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        np.testing.assert_allclose(
            left, right, tolerance, tolerance, err_msg=jax.tree_util.keystr(path)
        )


def as_flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def train_arguments(workdir, **settings):
    return ["train", f"--workdir={workdir}", *as_flags(TINY | {"learner_devices": 1} | settings)]


def train(workdir, updates, **settings):
    config = tiny(**settings)
    return blade_tpu.train(config.replace(frames=updates * config.frames_per_update), workdir)


def start_blade(arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "blade_tpu", *arguments],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def finish(process, timeout=180):
    try:
        output, _ = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return process.returncode, output


def wait_until(condition, process=None, timeout=180):
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline or (process and process.poll() is not None):
            raise AssertionError(finish(process, 1)[1] if process else "Timed out.")
        time.sleep(0.02)


def loopback_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def assert_rows_advance(workdir):
    """Rows are whole and go forward, and TensorBoard holds the same."""
    assert (workdir / "metrics.jsonl").read_text().endswith("\n")
    logged = rows(workdir)
    for before, after in itertools.pairwise(logged):
        assert before["frames"] < after["frames"]
        assert before["seconds"] < after["seconds"]
    events = EventAccumulator(str(workdir)).Reload().Scalars("total_loss")
    assert [event.step for event in events] == [row["frames"] for row in logged]
    assert_close([event.value for event in events], [row["total_loss"] for row in logged])


def saved_steps(workdir):
    return sorted(int(p.name) for p in workdir.glob("checkpoints/*") if p.name.isdigit())


def saved_state(workdir):
    """The newest checkpoint, without the clock."""
    arrays = checkpoints.restore(files.folder_path(workdir), set_aside=False)
    return {name: array for name, array in arrays.items() if name != "seconds"}


def rows(workdir):
    return metrics.read_rows(files.folder_path(workdir))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
