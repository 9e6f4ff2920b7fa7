"""Trains models on random play of Montezuma's Revenge, and measures what their rewards favour."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from blade_tpu.acting import seeds
from blade_tpu.acting.host_actor import HostActor, Inference
from blade_tpu.acting.host_collector import split_batch
from blade_tpu.acting.script import ScriptedActor
from blade_tpu.config import Config, registry
from blade_tpu.devices import Devices, fetch_replica
from blade_tpu.envs import atari
from blade_tpu.errors import InputError, RunError
from blade_tpu.learning.learner import Learner
from blade_tpu.log import log
from blade_tpu.networks.agent import Agent
from blade_tpu.trained.run import TrainedRun
from blade_tpu.training import assembly, placement
from blade_tpu.types import Batch, TimeStep, Tree

PROBE_STEPS = 256
RANDOM_PROBES, ROUTE_PROBES = 32, 8
_PROGRESS_LINES = 5
_MODELS_AT_ONCE = 8  # Each holds memory, and compiled code that cannot be dropped meanwhile.
_PLAY_SETTINGS = ("noise", "seed", "frames", "batch_size", "sequence_length", "episode_steps")


class Ratio(NamedTuple):
    """One mean reward over another, with its jackknife standard error over the probes."""

    value: float
    error: float


class Verdict(NamedTuple):
    """Both are NaN where the reward to compare with is not above 0.

    Attributes:
        noop: No-op against the other actions, in the first room.
        unseen_room: The second room against the first.
    """

    noop: Ratio
    unseen_room: Ratio


class _Probes(NamedTuple):
    """Fresh episodes: steps [T + 1, B], actions [T, B], and which follow the route, [B]."""

    steps: TimeStep
    action: np.ndarray
    on_route: np.ndarray


def checked(config: Config) -> Config:
    config = assembly.checked(config.replace(num_envs=config.batch_size))
    if config.env != atari.MONTEZUMA:
        raise InputError(
            f"--env must be {atari.MONTEZUMA}: the route to a new room is that game's."
        )
    if config.method == "none":
        raise InputError("--method=none has no intrinsic reward to measure.")
    if config.num_hosts > 1:
        raise InputError("--num_hosts must be 1: the trap is measured on one host.")
    return config


def ratio(reward: np.ndarray, favoured: np.ndarray, others: np.ndarray) -> Ratio:
    """The mean reward where `favoured` over that where `others`. All are [T, B]."""

    def means(mask: np.ndarray) -> np.ndarray:
        """Over all sequences, and then without each in turn."""
        sums, counts = (reward * mask).sum(0, np.float64), mask.sum(0)
        return (sums.sum() - np.r_[0, sums]) / (counts.sum() - np.r_[0, counts])

    above, below = means(favoured), means(others)
    ratios = above / np.where(below > 0, below, np.nan)
    return Ratio(float(ratios[0]), float(np.sqrt((len(ratios) - 2) * ratios[1:].var())))


def scripted(
    agent: Agent, count: int, purpose: seeds.Purpose, route: Sequence[int] = ()
) -> HostActor:
    inference = Inference(ScriptedActor(agent, route))
    return HostActor(
        inference, jax.local_devices()[0], np.arange(count, dtype=np.int32), purpose, 0
    )


def _probes(agent: Agent) -> _Probes:
    # The route works only from one start, and only if every action is executed.
    exact = agent.config.replace(max_noops=1, emulator_stickiness=0, episode_steps=2 * PROBE_STEPS)
    route = [action for action, count in atari.ROUTE_TO_SECOND_ROOM for _ in range(count)]
    purpose = seeds.Purpose.EVALUATION
    actors = (
        scripted(agent, RANDOM_PROBES, purpose),
        scripted(Agent(exact, agent.spec, agent.backend), ROUTE_PROBES, purpose, route),
    )
    parts = [actor.unroll(None, PROBE_STEPS) for actor in actors]
    steps, action = jax.tree.map(
        lambda *halves: np.concatenate(halves, 1), *[(x.steps, x.action) for x in parts]
    )
    return _Probes(steps, action, np.arange(RANDOM_PROBES + ROUTE_PROBES) >= RANDOM_PROBES)


def _verdict(model: TrainedRun, probes: _Probes) -> Verdict:
    steps, action, on_route = probes
    reward = model.score(steps.observation, action, steps.first)
    if not np.isfinite(reward).all():
        raise RunError(f"{model.config.method} diverged. A lower --learning_rate may help.")
    valid, at_home = ~steps.first[1:], steps.place[1:] == atari.FIRST_ROOM
    familiar, unseen = valid & at_home & ~on_route, valid & ~at_home
    return Verdict(
        noop=ratio(reward, familiar & (action == 0), familiar & (action != 0)),
        unseen_room=ratio(reward, unseen, familiar),
    )


def _learn(learner: Learner, carry: Tree, batch: Batch) -> Tree:
    """One update. No actor carries the recurrent state, so this does, as an actor would."""
    state, memories, history = carry
    seen = (batch.steps.observation, batch.previous_action, batch.steps.first)
    agent = learner.agent.seeing(state.statistics)
    features = agent.unroll(state.target_params, history, *(x[:-1] for x in seen))
    state, memories, _ = learner.update(state, batch.replace(history=history), memories)
    return state, memories, features.history[-1]


def _first_carry(learner: Learner, devices: Devices) -> Tree:
    assembly.check_size(learner)
    count = learner.config.batch_size // len(devices.learners)
    history = np.zeros((count, learner.config.history_size), np.float32)
    state = assembly.learner_state(learner, None)
    return devices.replicate((state, learner.initial_memories(count), history))


def _on_the_same_frames(configs: Sequence[Config], devices: Devices) -> list[Verdict]:
    learners = [assembly.build_learner(config, devices.platform) for config in configs]
    config, agent, shards = configs[0], learners[0].agent, len(devices.learners)
    steps = [devices.pmap(functools.partial(_learn, learner), donate=0) for learner in learners]
    carries = [_first_carry(learner, devices) for learner in learners]
    updates = -(-config.frames // config.frames_per_update)
    with contextlib.closing(scripted(agent, config.batch_size, seeds.Purpose.TRAINING)) as player:
        for done in range(updates):
            if done % -(-updates // _PROGRESS_LINES) == 0:
                log.info("Noise %s: %d of %d updates done.", config.noise, done, updates)
            batch = devices.put(split_batch(player.unroll(None, config.sequence_length), shards))
            jax.block_until_ready(carries)  # Or batches would pile up.
            carries = [step(carry, batch) for step, carry in zip(steps, carries, strict=True)]
    probes = _probes(agent)
    return [
        _verdict(TrainedRun(learner, fetch_replica(carry[0])), probes)
        for learner, carry in zip(learners, carries, strict=True)
    ]


def measure(configs: Sequence[Config]) -> Iterator[tuple[Config, Verdict]]:
    """Yields each of the `checked` configs with its verdict, as soon as that is known."""
    groups: dict[tuple[object, ...], list[Config]] = {}
    for config in configs:
        world = (registry.settings_of(config.components[role]) for role in ("env", "noise"))
        names = [*_PLAY_SETTINGS, *(name for fields in world for name in fields)]
        groups.setdefault(tuple(getattr(config, name) for name in names), []).append(config)
    for group in groups.values():
        for start in range(0, len(group), _MODELS_AT_ONCE):
            some = group[start : start + _MODELS_AT_ONCE]
            verdicts = _on_the_same_frames(some, placement.start_devices(some[0]))
            yield from zip(some, verdicts, strict=True)
