"""`--env=gymnax:ID`, for gymnax's and Craftax's ids, or `gymnax:MODULE:FACTORY`."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from blade_tpu.config import Config
from blade_tpu.config.settings import Values
from blade_tpu.envs.device import DeviceEnv, Sight
from blade_tpu.envs.gymnax.survey import Survey, survey
from blade_tpu.envs.library import Library
from blade_tpu.spaces import reading
from blade_tpu.spaces.actions import Discrete
from blade_tpu.types import Array, EnvSpec, Tree


class State(struct.PyTreeNode):
    """The library's own state, packed, and what its step gave with it."""

    packed: list[Array]
    observation: Tree
    reward: Array
    terminal: Array


class Gymnax(Library, DeviceEnv):
    preset: ClassVar[Values] = Library.preset | {"longest_side": 130}  # Craftax's pixels.
    has_cheap_reset = False
    staggers_episodes = False  # A shortened episode's return would not be the benchmark's.

    @classmethod
    def _surveyed(cls, config: Config) -> tuple[Survey, reading.Reader]:
        found = survey(config.env.partition(":")[2], config.env_kwargs)
        return found, reading.Reader(
            found.observation_space,
            lambda path: reading.pick(found.seen, path),
            config.read_as,
            config.longest_side,
        )

    @classmethod
    def resolved(cls, config: Config) -> Values:
        return super().resolved(config) | {"read_as": cls._surveyed(config)[1].read_as}

    @classmethod
    def spec(cls, config: Config) -> EnvSpec:
        (task, _, own, *_), reader = cls._surveyed(config)
        return EnvSpec(
            reader.parts,
            own,
            counts_places=task.counts_places,
            idle_action=own.width if task.idle_action is None else task.idle_action,
            left_out=tuple(reader.left_out),
        )

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        (task, self._packing, self._actions, *_), self._reader = self._surveyed(config)
        self.episode_steps = self.time_limit(config, task.own_limit)
        self._task = task.limited(self.episode_steps)

    def _state(self, seen: Tree, state: Tree, reward: Tree = 0, terminal: Tree = False) -> State:
        arrays = [jnp.asarray(reading.pick(seen, path))[None] for path in self._reader.paths]
        observation = jax.tree.map(lambda x: x[0], self._reader.convert(arrays))
        reward, terminal = jnp.float32(reward).reshape(()), jnp.bool_(terminal).reshape(())
        return State(self._packing.pack(state), observation, reward, terminal)

    def reset(self, key: Array) -> State:
        return self._state(*self._task.reset(jax.random.wrap_key_data(key)))

    def step(self, state: State, action: Array, key: Array) -> State:
        before = self._packing.unpack(state.packed)
        after = self._state(*self._task.step(jax.random.wrap_key_data(key), before, action))
        if not isinstance(self._actions, Discrete) or self._task.idle_action is not None:
            return after
        is_pause, paused = action == self._actions.count, state.replace(reward=jnp.float32(0))
        return jax.tree.map(lambda x, y: jnp.where(is_pause, x, y), paused, after)

    def observe(self, state: State) -> Sight:
        place = self._task.place(self._packing.unpack(state.packed))
        return Sight(state.observation, state.reward, state.terminal, place=place)

    def render(self, state: State) -> np.ndarray:
        screen = self._task.render(self._packing.unpack(jax.tree.map(jnp.asarray, state.packed)))
        return super().render(state) if screen is None else screen
