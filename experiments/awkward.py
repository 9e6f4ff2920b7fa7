"""A plugin with three small tasks that defeat a learner which takes its inputs at face value."""

import gymnasium
import numpy as np
from gymnasium import spaces

import blade_tpu


class Cue(gymnasium.Env):
    """One number says which of two actions pays 1, for 10 steps. Chance scores 5.

    It stands beside an irrelevant one from 0 to 1,000, or else in a 2 x 2 grid of bytes.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, as_bytes: bool) -> None:
        self.as_bytes = as_bytes
        vector = spaces.Box(-np.inf, np.inf, (4,), np.float32)
        self.observation_space = spaces.Box(0, 1, (2, 2), np.uint8) if as_bytes else vector

    def deal(self) -> np.ndarray:
        self.cue = self.np_random.integers(2)
        values = [self.cue, 0 if self.as_bytes else self.np_random.uniform(0, 1000), 0, 0]
        space = self.observation_space
        return np.array(values, space.dtype).reshape(space.shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.deal(), {}

    def step(self, action):
        self.steps, paid = self.steps + 1, float(action == self.cue)
        return self.deal(), paid, self.steps == 10, False, {}


class Hall(gymnasium.Env):
    """40 steps left or right in 30 cells, from one end. Every step pays the same."""

    observation_space, action_space = spaces.Box(0, 1, (30,), np.float32), spaces.Discrete(2)

    def __init__(self, pay: float) -> None:
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = self.cell = 0
        return np.float32(np.arange(30) == 0), {"cell": 0}

    def step(self, action):
        self.steps, self.cell = self.steps + 1, min(max(self.cell + (1 if action else -1), 0), 29)
        seen = np.float32(np.arange(30) == self.cell)
        return seen, self.pay, False, self.steps == 40, {"cell": self.cell}


blade_tpu.register_env("large_values", lambda: Cue(as_bytes=False))
blade_tpu.register_env("small_bytes", lambda: Cue(as_bytes=True))
blade_tpu.register_env("hall", Hall)
