"""The paper's pixel noise (section 3)."""

import jax
import jax.numpy as jnp

from blade_tpu.config import Config
from blade_tpu.envs.noises.none import Noise
from blade_tpu.spaces.observations import IMAGE, Part
from blade_tpu.types import Array, EnvSpec


def is_bytes(part: Part) -> bool:
    return part.kind == IMAGE and part.dtype == jnp.uint8


class Pixel(Noise):
    """Adds -1, 0 or 1 to each byte with wrap-around, or the spec's channels of random bits."""

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        super().__init__(config, spec)
        self.require(any(map(is_bytes, spec.parts)), "images of bytes")
        *sides, channels = spec.main.shape
        self.change(spec.main, shape=(*sides, channels + spec.noise_channels))

    def noisy(self, part: Part, observation: Array, key: Array) -> Array:
        if not is_bytes(part):
            return observation
        if channels := self.spec.noise_channels:
            lit = jax.random.bernoulli(key, shape=(*observation.shape[:-1], channels))
            return jnp.concatenate([observation, lit * jnp.uint8(255)], -1)
        # 2**32 is not a multiple of 3, but the bias is 1 in 4 billion.
        shift = (jax.random.bits(key, observation.shape) % 3).astype(jnp.uint8)
        return observation + shift - jnp.uint8(1)
