"""Environments written in JAX, and the bookkeeping of their episodes."""

import abc
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from blade_tpu.config import Config
from blade_tpu.envs.family import Family
from blade_tpu.types import Array, TimeStep, Tree


class Sight(struct.PyTreeNode):
    """What a state shows. Fields are as in `TimeStep`, and `room` is -1 between rooms."""

    observation: Any
    reward: Any = 0.0
    terminal: Any = False
    room: Any = -1
    place: Any = 0


class DeviceEnv(Family):
    """Pure functions of one environment's state. The loop limits, resets and saves episodes.

    Attributes:
        has_cheap_reset: Whether to compute a reset for every environment at every step, which is
            fastest unless a reset costs more than a step.
        staggers_episodes: Whether to shorten a run's first episodes, so that episodes of a fixed
            length do not all end together.
    """

    on_device = True
    has_cheap_reset = True
    staggers_episodes = True

    def __init__(self, config: Config) -> None:
        self.config, self.episode_steps = config, config.episode_steps

    @abc.abstractmethod
    def reset(self, key: Array) -> Tree:
        """The state in which an episode starts."""

    @abc.abstractmethod
    def step(self, state: Tree, action: Array, key: Array) -> Tree:
        """The state after an action."""

    @abc.abstractmethod
    def observe(self, state: Tree) -> Sight:
        """The reward is that for arriving in this state."""

    def render(self, state: Tree) -> np.ndarray:
        """A state on the host as a colour picture, [H, W, 3]."""
        spec = self.spec(self.config)
        return self.picture(spec.main, np.asarray(spec.main_of(self.observe(state).observation)))


class Episode(struct.PyTreeNode):
    """One environment's state, its steps so far and in all, and its `TimeStep` totals."""

    state: Tree
    elapsed: Array
    limit: Array
    rooms: Array
    score: Array


def _room_bit(sight: Sight) -> Array:
    return jnp.where(sight.room < 0, 0, jnp.uint32(1) << jnp.uint32(jnp.maximum(sight.room, 0)))


def start(env: DeviceEnv, key: Array, limit: Array | int) -> Episode:
    state = env.reset(jax.random.fold_in(key, 1))
    rooms = _room_bit(env.observe(state))
    return Episode(state, jnp.int32(0), jnp.int32(limit), rooms, jnp.float32(0))


def _moved(env: DeviceEnv, episode: Episode, action: Array, key: Array) -> Episode:
    state = env.step(episode.state, action, key)
    sight = env.observe(state)
    rooms, score = episode.rooms | _room_bit(sight), episode.score + sight.reward
    return Episode(state, episode.elapsed + 1, episode.limit, rooms, score)


def advance(env: DeviceEnv, episode: Episode, action: Array, key: Array) -> Episode:
    """After an episode's last step, ignores the action and starts the next one."""
    moved, ended = _moved(env, episode, action, key), timestep(env, episode).last
    fresh = start(env, key, env.episode_steps)
    return jax.tree.map(lambda new, old: jnp.where(ended, new, old), fresh, moved)


def advance_all(env: DeviceEnv, episodes: Episode, actions: Array, keys: Array) -> Episode:
    """`advance` for a batch. A costly reset is computed only for the episodes that have ended."""
    if env.has_cheap_reset:
        return jax.vmap(functools.partial(advance, env))(episodes, actions, keys)

    def restart_one(now: tuple[Episode, Array]) -> tuple[Episode, Array]:
        rows, waiting = now
        index = waiting.argmax()
        fresh = start(env, keys[index], env.episode_steps)
        rows = jax.tree.map(lambda x, new: x.at[index].set(new), rows, fresh)
        return rows, waiting.at[index].set(False)

    moved = jax.vmap(functools.partial(_moved, env))(episodes, actions, keys)
    ended = jax.vmap(functools.partial(timestep, env))(episodes).last
    return jax.lax.while_loop(lambda now: now[1].any(), restart_one, (moved, ended))[0]


def timestep(env: DeviceEnv, episode: Episode) -> TimeStep:
    sight, first = env.observe(episode.state), episode.elapsed == 0
    terminal = sight.terminal & ~first
    return TimeStep(
        observation=sight.observation,
        reward=jnp.where(first, 0, jnp.float32(sight.reward)),
        first=first,
        last=terminal | (episode.elapsed == episode.limit),
        terminal=terminal,
        score=episode.score,
        rooms=episode.rooms,
        place=jnp.int32(sight.place),
    )
