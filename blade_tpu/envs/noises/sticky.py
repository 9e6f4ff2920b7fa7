"""The paper's sticky actions (section 3)."""

import dataclasses

import jax.numpy as jnp

from blade_tpu.config.settings import FRACTION, setting
from blade_tpu.envs.noises.none import Noise
from blade_tpu.types import Array


class Sticky(Noise):
    @dataclasses.dataclass(frozen=True)
    class Settings:
        sticky_probability: float = setting(
            "Chance that the action executed last is executed again (p).", 0.1, FRACTION
        )

    def executed(self, chosen: Array, last_executed: Array, uniform: Array) -> Array:
        return jnp.where(uniform < self.config.sticky_probability, last_executed, chosen)
