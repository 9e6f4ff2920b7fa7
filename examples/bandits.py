"""A family of environments on the host, which steps a whole group at once.

blade train --plugin=examples/bandits.py --env=bandits --arms=5 --workdir=runs/bandits
"""

import dataclasses

import numpy as np

import blade_tpu


class Bandits(blade_tpu.HostEnvs):
    """An episode is one pull. The observation shows the arm that pays."""

    @dataclasses.dataclass
    class Settings:
        arms: int = dataclasses.field(default=3, metadata={"help": "Arms to choose from."})

    @classmethod
    def spec(cls, config):
        return blade_tpu.EnvSpec((config.arms,), blade_tpu.Discrete(config.arms))

    def __init__(self, config, seeds, render=False):
        super().__init__(config, seeds)
        self.rng, self.count = np.random.default_rng(seeds), len(seeds)

    def deal(self):
        self.best = self.rng.integers(self.config.arms, size=self.count)
        return np.eye(self.config.arms, dtype=np.float32)[self.best]

    def reset(self):
        return self.timestep(self.deal())

    def step(self, actions):
        paid = actions == self.best  # After a last step, `timestep` ignores this.
        return self.timestep(self.deal(), paid, terminal=True)


blade_tpu.register_env("bandits", Bandits)
