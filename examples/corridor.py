"""A family of environments in JAX, which steps on the learner's devices and resumes exactly.

blade train --plugin=examples/corridor.py --env=corridor --length=20 --workdir=runs/corridor
"""

import dataclasses

import jax
import jax.numpy as jnp

import blade_tpu


class Corridor(blade_tpu.DeviceEnv):
    """Left or right. The far end pays 1, and ends the episode."""

    @dataclasses.dataclass
    class Settings:
        length: int = dataclasses.field(default=10, metadata={"help": "Cells in the corridor."})

    preset = {"episode_steps": 30, "frames": 100_000}  # noqa: RUF012

    @classmethod
    def spec(cls, config):
        return blade_tpu.EnvSpec((config.length,), blade_tpu.Discrete(2))

    def reset(self, key):
        return jnp.int32(0)

    def step(self, cell, action, key):
        return jnp.maximum(cell + 2 * action - 1, 0)

    def observe(self, cell):
        arrived = cell == self.config.length - 1
        return blade_tpu.Sight(jax.nn.one_hot(cell, self.config.length), 1.0 * arrived, arrived)


blade_tpu.register_env("corridor", Corridor)
