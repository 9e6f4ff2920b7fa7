"""A noisy television in the main part of the observation, and one more action to switch it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from blade_tpu.config import Config
from blade_tpu.envs.noises.boxes import random_pixels
from blade_tpu.envs.noises.none import Noise
from blade_tpu.spaces.actions import Discrete
from blade_tpu.spaces.observations import GRID, VECTOR, Part
from blade_tpu.types import Array, EnvSpec

FURTHER_VALUES = 8


class Tv(Noise):
    """The picture is in the first corner: a far one of MiniGrid's view."""

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        super().__init__(config, spec)
        actions = spec.actions
        self.require(isinstance(actions, Discrete), "one discrete action a step")
        self.require(spec.idle_action is not None, "an action that does nothing")
        assert isinstance(actions, Discrete)
        self._switch = actions.count
        self.spec = dataclasses.replace(spec, actions=Discrete(actions.count + 1, actions.start))
        if spec.main.kind == VECTOR:
            self.change(spec.main, shape=(spec.main.shape[0] + FURTHER_VALUES,))

    def executed(self, chosen: Array, last_executed: Array, uniform: Array) -> Array:
        return jnp.where(chosen == self._switch, self.clean.idle_action or 0, chosen)

    def redraws(self, chosen: Array, executed: Array) -> Array:
        return chosen == self._switch

    def noisy(self, part: Part, array: Array, key: Array) -> Array:
        if part != self.clean.main:
            return array
        if part.kind == VECTOR:
            return jnp.concatenate([array, jax.random.normal(key, (FURTHER_VALUES,))])
        height, width = (2, 2) if part.kind == GRID else (max(x // 3, 1) for x in part.shape[:2])
        shape = array[:height, :width].shape
        if part.kind == GRID:
            picture = jax.random.randint(key, shape, 0, np.array(part.valid_codes))
        else:
            picture = random_pixels(part, key, shape)
        return jnp.asarray(array).at[:height, :width].set(picture.astype(part.dtype))
