"""A noise: now and then, the agent sees nothing.

blade train --plugin=examples/blackouts.py --noise=blackouts --darkness=0.3 --workdir=runs/dark
"""

import dataclasses

import jax

import blade_tpu


class Blackouts(blade_tpu.Noise):
    @dataclasses.dataclass
    class Settings:
        darkness: float = dataclasses.field(default=0.1, metadata={"help": "Share of dark steps."})

        def __post_init__(self):
            if not 0 <= self.darkness <= 1:
                raise ValueError(f"--darkness must be from 0 to 1, got {self.darkness}.")

    def observation(self, observation, key):
        return observation * (jax.random.uniform(key) >= self.config.darkness)


blade_tpu.register_noise("blackouts", Blackouts)
