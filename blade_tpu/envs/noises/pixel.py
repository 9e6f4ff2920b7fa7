"""The paper's pixel noise (section 3)."""

import dataclasses

import jax
import jax.numpy as jnp

from blade_tpu.config import Config
from blade_tpu.envs.noises.none import Noise
from blade_tpu.errors import InputError
from blade_tpu.types import Array, EnvSpec


class Pixel(Noise):
    """Adds -1, 0 or 1 to each byte with wrap-around, or the spec's channels of random bits."""

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        super().__init__(config, spec)
        if len(spec.observation_shape) != 3:
            raise InputError(
                f"--noise={config.noise} needs images, but {config.env} gives vectors. "
                "Use --noise=sticky or none."
            )
        *sides, channels = spec.observation_shape
        shape = (*sides, channels + spec.noise_channels)
        self.spec = dataclasses.replace(spec, observation_shape=shape)

    def observation(self, observation: Array, key: Array) -> Array:
        if channels := self.spec.noise_channels:
            lit = jax.random.bernoulli(key, shape=(*observation.shape[:-1], channels))
            return jnp.concatenate([observation, lit * jnp.uint8(255)], -1)
        # 2**32 is not a multiple of 3, but the bias is 1 in 4 billion.
        shift = (jax.random.bits(key, observation.shape) % 3).astype(jnp.uint8)
        return observation + shift - jnp.uint8(1)
