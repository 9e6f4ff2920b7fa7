"""A checkpoint as a policy, and as a judge of trajectories."""

import dataclasses
import functools
import os
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from blade_tpu.acting.evaluation import Evaluator
from blade_tpu.errors import InputError
from blade_tpu.learning.learner import Learner, LearnerState
from blade_tpu.runtime import setup
from blade_tpu.runtime.trainer import learner_state
from blade_tpu.storage import checkpoints, files, run_folder
from blade_tpu.types import AXIS, NOOP, Array, Batch, Tree


class Policy:
    """Acts in a batch of environments, and keeps the recurrent state between calls."""

    def __init__(self, run: "TrainedRun", count: int, seed: int) -> None:
        self._run, agent = run, run.learner.agent

        def step(params: Tree, carry: Tree, observation: Array, first: Array) -> Tree:
            key, history, previous = carry
            key, action_key = jax.random.split(key)
            previous = jnp.where(first, NOOP, previous)
            history, logits = agent.step(params, history, observation, previous, first)
            return key, history, jax.random.categorical(action_key, logits)

        self._step = jax.jit(step)
        history = jnp.zeros((count, run.config.history_size))
        self._carry = jax.random.PRNGKey(seed), history, jnp.full(count, NOOP)

    def act(self, observations: ArrayLike, first: ArrayLike) -> np.ndarray:
        """Samples actions [B] for observations [B, ...]. `first` marks new episodes, [B]."""
        count = len(self._carry[2])
        arrays = self._run.checked(observations, (count,)), np.broadcast_to(first, count) != 0
        self._carry = self._step(self._run.state.target_params, self._carry, *arrays)
        return np.array(self._carry[2])


class TrainedRun:
    """Reads only. It is safe to use while the run trains."""

    def __init__(self, learner: Learner, state: LearnerState) -> None:
        self.learner, self.state, self.config = learner, jax.device_put(state), learner.config
        self.spec, self.step = learner.agent.spec, int(state.step)
        self.evaluator = Evaluator(learner.agent, jax.local_devices()[0])
        self._curiosity = jax.jit(functools.partial(_curiosity, learner))

    def policy(self, count: int = 1, seed: int = 0) -> Policy:
        """The network that acts in training, for `count` environments."""
        return Policy(self, count, seed)

    def evaluate(self, episodes: int = 10) -> dict[str, Any]:
        if episodes < 1:
            raise InputError(f"--episodes must be above 0, got {episodes}.")
        return self.evaluator.run(self.state.target_params, episodes, self.step)

    def episode(self) -> Iterator[tuple[np.ndarray, np.ndarray, float, float]]:
        """Plays one episode. Yields each colour frame, observation, intrinsic reward and score.

        The reward is that of the step which follows, normalised as in training.
        """
        screens: list[np.ndarray] = []
        deviation = float(self.state.reward_moments["intrinsic"].deviation)
        state = self.state
        for batch in self.evaluator.sequences(state.target_params, 1, self.step, None, screens):
            rewards, state = self._curiosity(state, batch)
            steps = jax.tree.map(lambda x: np.asarray(x)[:, 0], batch.steps)
            for t, reward in enumerate(np.asarray(rewards)[:, 0] / deviation):
                yield screens[t], steps.observation[t], float(reward), float(steps.score[t + 1])
                if steps.last[t + 1]:
                    return
            screens.clear()

    def score(
        self, observations: ArrayLike, actions: ArrayLike, first: ArrayLike = False
    ) -> np.ndarray:
        """The raw intrinsic reward of each transition, [T, B].

        Args:
            observations: [T + 1, B, ...]. The agent remembers nothing from before them.
            actions: [T, B].
            first: Marks observations that start an episode, [T + 1, B].
        """
        actions = np.asarray(actions)
        if actions.ndim != 2 or not actions.size or actions.dtype.kind not in "iu":
            raise InputError(
                f"actions must be integers [T, B], got {actions.dtype}{actions.shape}."
            )
        if actions.min() < 0 or actions.max() >= self.spec.num_actions:
            raise InputError(f"actions must be from 0 to {self.spec.num_actions - 1}.")
        length, count = actions.shape
        frames = self.checked(observations, (length + 1, count))
        starts = np.broadcast_to(first, (length + 1, count)) != 0
        starts[0] = True
        previous_action = np.where(starts, NOOP, np.pad(actions, [(1, 0), (0, 0)]))
        batch = Batch.of(self.config.history_size, self.spec, frames, previous_action, starts)
        return np.asarray(self._curiosity(self.state, batch)[0])

    def checked(self, observations: ArrayLike, leading: tuple[int, ...]) -> np.ndarray:
        """Grey images may leave out their channel axis."""
        array, shape = np.asarray(observations), (*leading, *self.spec.observation_shape)
        if shape not in (array.shape, (*array.shape, 1)):
            raise InputError(f"observations must have shape {shape}, got {array.shape}.")
        if self.spec.observation_dtype is np.uint8 and array.dtype != np.uint8:
            raise InputError(f"observations must be uint8 images, got {array.dtype}.")
        return array.reshape(shape).astype(self.spec.observation_dtype)


def _curiosity(learner: Learner, state: LearnerState, batch: Batch) -> tuple[Array, LearnerState]:
    """Raw rewards, and the state with which to score what follows. Nothing is trained."""
    scoring = functools.partial(learner.curiosity, training=False)
    on_one_device = jax.vmap(scoring, None, axis_name=AXIS, axis_size=1)
    result = jax.tree.map(lambda x: x[0], on_one_device(state.params, state, batch)[1])
    return result.reward, state.replace(explorer=result.state, step=state.step + 1)


def load(workdir: str | os.PathLike[str], plugin: str = "") -> TrainedRun:
    """Opens a run's newest sound checkpoint.

    A run folder never chooses code to run, so a method of your own needs `plugin` again.
    """
    folder = files.folder_path(workdir)
    config = setup.checked(dataclasses.replace(run_folder.read_config(folder), plugin=plugin))
    saved = checkpoints.restore(folder, set_aside=False)
    if saved is None:
        raise InputError(f"--workdir: {folder} has no checkpoint yet.")
    learner = setup.build_learner(config, jax.default_backend())
    return TrainedRun(learner, learner_state(learner, saved))
