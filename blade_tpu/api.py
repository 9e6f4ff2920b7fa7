"""Training from Python, and a checkpoint as a policy and as a judge of trajectories."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from blade_tpu.acting import seeds
from blade_tpu.acting.actor import Actor, ActorState, random_words
from blade_tpu.acting.evaluation import Evaluator
from blade_tpu.config import Config
from blade_tpu.envs.host import MOST_ENVS
from blade_tpu.envs.noises.none import Noise
from blade_tpu.errors import InputError
from blade_tpu.learning.learner import Learner, LearnerState, Memories
from blade_tpu.spaces import observations as observation_parts
from blade_tpu.storage import checkpoints, files, run_folder
from blade_tpu.training import assembly, loop
from blade_tpu.types import AXIS, Array, Batch, Tree


def train(config: Config, workdir: str | os.PathLike[str]) -> loop.Outcome:
    """Trains until `frames`. A run in `workdir` resumes, with its own values for what is unset."""
    return loop.train(config.typed, workdir)


class Policy:
    """Acts in a batch of environments, and keeps the recurrent state between calls."""

    def __init__(self, run: "TrainedRun", count: int, seed: int) -> None:
        keys = seeds.keys(seed, seeds.Purpose.POLICY, 0, np.arange(count))
        self._run, self._state = run, run.quiet_actor.initial_state(jax.numpy.asarray(keys))

    def act(self, observations: Any, first: ArrayLike) -> np.ndarray:
        """Samples the environment's own actions [B, ...]. `first` marks new episodes, [B]."""
        run, count = self._run, len(self._state.clock)
        arrays = (
            observation_parts.checked(run.spec.parts, observations, (count,)),
            np.broadcast_to(first, count) != 0,
        )
        self._state = run.step_actor(run.state.target_params, self._state, *arrays)
        return np.asarray(run.spec.actions.to_env(np.array(self._state.chosen)))


class TrainedRun:
    """Reads only. It is safe to use while the run trains."""

    def __init__(self, learner: Learner, state: LearnerState) -> None:
        self.learner, self.state, self.config = learner, jax.device_put(state), learner.config
        self.spec, self.step = learner.agent.spec, int(state.step)
        self._scored_shapes: set[tuple[int, int]] = set()
        self.quiet_actor = Actor(learner.agent, Noise(self.config, self.spec))
        self.step_actor = jax.jit(functools.partial(_act, self.quiet_actor))
        self._curiosity = jax.jit(functools.partial(_curiosity, learner))

    @functools.cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(Actor(self.learner.agent), jax.local_devices()[0])

    def policy(self, count: int = 1, seed: int = 0) -> Policy:
        """The network that acts in training, for `count` environments."""
        assembly.make_room_to_compile()
        return Policy(self, count, seed)

    def evaluate(self, episodes: int = 10) -> dict[str, Any]:
        assembly.make_room_to_compile()
        if not 1 <= episodes <= MOST_ENVS:
            raise InputError(f"--episodes must be from 1 to {MOST_ENVS:,}, got {episodes}.")
        return self.evaluator.run(self.state.target_params, episodes, self.step)

    def episode(self) -> Iterator[tuple[np.ndarray, np.ndarray, float, float]]:
        """Plays one episode. Yields each colour frame, view, intrinsic reward and score.

        The reward is that of the step which follows, normalised as in training.
        """
        screens: list[np.ndarray] = []
        deviation = float(self.state.reward_moments["intrinsic"].deviation)
        state, memories, spec = self.state, None, self.spec
        sequences = self.evaluator.sequences(state.target_params, 1, self.step, None, screens)
        with contextlib.closing(sequences):
            for batch in sequences:
                rewards, state, memories = self._curiosity(state, batch, memories)
                steps = jax.tree.map(lambda x: np.asarray(x)[:, 0], batch.steps)
                for t, reward in enumerate(np.asarray(rewards)[:, 0] / deviation):
                    seen = self.config.family.picture(spec.main, spec.main_of(steps.observation)[t])
                    yield screens[t], seen, float(reward), float(steps.score[t + 1])
                    if steps.last[t + 1]:
                        return
                screens.clear()

    def score(self, observations: Any, actions: ArrayLike, first: ArrayLike = False) -> np.ndarray:
        """The raw intrinsic reward of each transition, [T, B].

        Args:
            observations: [T + 1, B, ...]. The agent remembers nothing from before them.
            actions: The environment's own, [T, B, ...].
            first: Marks observations that start an episode, [T + 1, B].
        """
        actions = np.asarray(actions)
        if actions.ndim < 2 or not actions.size:
            raise InputError(f"actions must have shape [T, B, ...], got {actions.shape}.")
        length, count, *own_shape = actions.shape
        actions = self.spec.actions.from_env(actions.reshape(-1, *own_shape))
        actions = actions.reshape(length, count, *actions.shape[1:])
        frames = observation_parts.checked(self.spec.parts, observations, (length + 1, count))
        starts = np.broadcast_to(first, (length + 1, count)) != 0
        starts[0] = True
        previous_action = self.spec.actions.where(starts, 0, np.concatenate([actions[:1], actions]))
        batch = Batch.of(self.config.history_size, self.spec, frames, previous_action, starts)
        if (length, count) not in self._scored_shapes:
            self._scored_shapes.add((length, count))
            assembly.make_room_to_compile()
        return np.asarray(self._curiosity(self.state, batch, None)[0])


def _act(actor: Actor, params: Tree, state: ActorState, *inputs: Array) -> ActorState:
    return actor.act(params, state, inputs[0], inputs[1], random_words(state, state.clock))[0]


def _curiosity(
    learner: Learner, state: LearnerState, batch: Batch, memories: Memories | None
) -> tuple[Array, LearnerState, Memories | None]:
    """Raw rewards, and what is needed to score the steps that follow. Nothing is trained."""
    scoring = functools.partial(learner.curiosity, training=False)
    with learner.agent.backend.products():
        on_one_device = jax.vmap(scoring, None, axis_name=AXIS, axis_size=1)
        result = on_one_device(state.params, state, batch, memories)[1]
    result = jax.tree.map(lambda x: x[0], result)
    return result.reward, state.replace(explorer=result.state, step=state.step + 1), result.memory


def load(workdir: str | os.PathLike[str], plugin: str = "") -> TrainedRun:
    """Opens a run's newest sound checkpoint.

    A run folder never chooses code to run, so a component of your own needs `plugin` again.
    """
    folder = files.folder_path(workdir)
    stored = run_folder.read_config(folder)
    config = assembly.checked(stored.replace(plugin=plugin, _strict=True))
    saved = checkpoints.restore(folder, set_aside=False)
    if saved is None:
        raise InputError(f"--workdir: {folder} has no checkpoint yet.")
    learner = assembly.build_learner(config, jax.default_backend())
    return TrainedRun(learner, assembly.learner_state(learner, saved))
