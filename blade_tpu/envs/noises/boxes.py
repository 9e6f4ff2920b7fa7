"""Random boxes on images, as in Dynamic Bottleneck (Bai et al., 2021)."""

import jax
import jax.numpy as jnp
import numpy as np

from blade_tpu.config import Config
from blade_tpu.envs.noises.none import Noise
from blade_tpu.spaces.observations import IMAGE, Part
from blade_tpu.types import Array, EnvSpec

CELLS, CHANCE = 12, 0.1


def random_pixels(part: Part, key: Array, shape: tuple[int, ...]) -> Array:
    if part.dtype == np.uint8:
        return jax.random.bits(key, shape, jnp.uint8)
    return jax.random.uniform(key, shape, minval=part.low, maxval=part.high)


class Boxes(Noise):
    """Each cell of a 12 x 12 grid shows random pixels with chance 0.1, anew in each frame."""

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        super().__init__(config, spec)
        self.require(any(map(self._suits, spec.parts)), f"images of at least {CELLS}x{CELLS}")

    def _suits(self, part: Part) -> bool:
        return part.kind == IMAGE and min(part.shape[:2]) >= CELLS

    def noisy(self, part: Part, array: Array, key: Array) -> Array:
        if not self._suits(part):
            return array
        cell_key, pixel_key = jax.random.split(key)
        rows, columns = (np.arange(side) * CELLS // side for side in part.shape[:2])
        covered = jax.random.bernoulli(cell_key, CHANCE, (CELLS, CELLS))[rows][:, columns]
        return jnp.where(covered[..., None], random_pixels(part, pixel_key, part.shape), array)
