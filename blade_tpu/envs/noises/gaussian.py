"""Gaussian noise on every observation, at the strengths that DEIR and ETD are tested with."""

import jax
import jax.numpy as jnp
import numpy as np

from blade_tpu.config import Config
from blade_tpu.envs import random_play
from blade_tpu.envs.noises.none import Noise
from blade_tpu.spaces.observations import GRID, IMAGE, VECTOR, Part, split
from blade_tpu.types import Array, EnvSpec

OF_AN_IMAGES_RANGE, OF_A_CODE, OF_A_VALUES_DEVIATION = 40 / 255, 0.316, 0.3


class Gaussian(Noise):
    """Beside other parts, a discrete one such as MiniGrid's direction is spared."""

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        super().__init__(config, spec)
        for part in spec.parts:
            if part.kind == GRID:
                self.change(part, dtype=np.float32, read=None)

    def measure(self) -> None:
        spec, self._deviations = self.clean, {}
        for index, part in enumerate(spec.parts):
            if part.kind == VECTOR and (part == spec.main or not part.is_one_hot):
                seen = split(spec.parts, random_play.observations(self.config, spec))[index]
                self._deviations[part.name] = seen.std(0, np.float64).astype(np.float32)

    def noisy(self, part: Part, array: Array, key: Array) -> Array:
        normal = jax.random.normal(key, array.shape)
        if part.kind == IMAGE:
            shifted = array + OF_AN_IMAGES_RANGE * (part.high - part.low) * normal
            rounded = shifted.round() if part.dtype == np.uint8 else shifted
            return jnp.clip(rounded, part.low, part.high).astype(part.dtype)
        if part.kind == GRID:
            return array + OF_A_CODE * normal
        return array + OF_A_VALUES_DEVIATION * self._deviations.get(part.name, 0) * normal
