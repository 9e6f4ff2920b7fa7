"""A checkpoint as a policy, and as a judge of trajectories."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from blade_tpu.acting import seeds
from blade_tpu.acting.actor import Actor, ActorState, random_words
from blade_tpu.acting.evaluation import Evaluator
from blade_tpu.envs.host import MOST_ENVS
from blade_tpu.envs.noises.none import Noise
from blade_tpu.errors import InputError
from blade_tpu.learning.learner import Learner, LearnerState
from blade_tpu.spaces import observations as observation_parts
from blade_tpu.trained import scoring
from blade_tpu.training import assembly
from blade_tpu.types import Array, Batch, Tree


class Moment(NamedTuple):
    """One step of an episode.

    Attributes:
        screen: The colour frame before it.
        seen: A picture of the agent's observation.
        action: That the agent chose, in the environment's own terms.
        reward: The step's intrinsic reward, over its deviation in training.
        score: After the step.
    """

    screen: np.ndarray
    seen: np.ndarray
    action: np.ndarray
    reward: float
    score: float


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
        self._score = jax.jit(functools.partial(scoring.score, learner))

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

    def episode(self) -> Iterator[Moment]:
        """Plays one episode, and holds only two sequences of it at a time."""
        screens: list[np.ndarray] = []
        state, spec = self.state, self.spec
        # Before the first update there is nothing to normalise by.
        deviation = float(state.reward_moments["intrinsic"].deviation) if self.step else 1
        sequences = self.evaluator.sequences(state.target_params, 1, self.step, None, screens)
        with contextlib.closing(sequences):
            for batch, rewards in scoring.seamless(self._score, state, sequences):
                steps, actions = jax.tree.map(
                    lambda x: np.asarray(x)[:, 0], (batch.steps, batch.action)
                )
                for t, action in enumerate(np.asarray(spec.actions.to_env(actions))):
                    seen = self.config.family.picture(spec.main, spec.main_of(steps.observation)[t])
                    reward, score = float(rewards[t, 0]) / deviation, float(steps.score[t + 1])
                    yield Moment(screens[t], seen, action, reward, score)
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
        return np.asarray(self._score(self.state, batch, None)[0])


def _act(actor: Actor, params: Tree, state: ActorState, *inputs: Array) -> ActorState:
    return actor.act(params, state, inputs[0], inputs[1], random_words(state, state.clock))[0]
