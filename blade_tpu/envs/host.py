"""What environments that step on the host have in common."""

import abc
from collections.abc import Sequence

import numpy as np

from blade_tpu.config import Config
from blade_tpu.envs.family import Family
from blade_tpu.errors import InputError
from blade_tpu.types import TimeStep, Tree

MOST_ENVS = 16_384


class HostEnvs(Family):
    """A group of environments that step together. Arrays have one row for each."""

    def __init__(self, config: Config, seeds: Sequence[int], render: bool = False) -> None:
        self.config = config
        self._score = np.zeros(len(seeds), np.float32)
        self._rooms = np.zeros(len(seeds), np.uint32)
        self._ended = np.ones(len(seeds), bool)

    @classmethod
    def check(cls, config: Config) -> None:
        for name in ("batch_size", "num_envs", "eval_episodes"):
            if getattr(config, name) > MOST_ENVS:
                raise InputError(f"--{name} must be at most {MOST_ENVS:,} for {config.env}.")

    @abc.abstractmethod
    def reset(self) -> TimeStep:
        """Starts the first episodes. Call it once."""

    @abc.abstractmethod
    def step(self, actions: np.ndarray) -> TimeStep:
        """Where an episode has just ended, ignores the action and starts the next one."""

    def render(self) -> np.ndarray:
        """The first environment's screen in colour, [H, W, 3]. Needs `render=True`."""
        raise InputError(f"--video: {self.config.env} cannot render.")

    def close(self) -> None:
        """Frees what the environments hold."""

    def timestep(
        self,
        observation: Tree,
        reward: np.ndarray | float = 0.0,
        terminal: np.ndarray | bool = False,
        truncated: np.ndarray | bool = False,
        room: np.ndarray | None = None,
        place: np.ndarray | None = None,
    ) -> TimeStep:
        """Adds the episodes' flags and totals to what the environments returned."""
        first = self._ended
        reward = np.where(first, 0, reward).astype(np.float32)
        self._ended = ~first & (terminal | truncated)
        self._score = np.where(first, 0, self._score) + reward
        if room is not None:
            self._rooms = np.where(first, 0, self._rooms) | (1 << room.astype(np.uint32))
        place = room if place is None else place
        return TimeStep(
            observation=observation,
            reward=reward,
            first=first,
            last=self._ended,
            terminal=~first & terminal,
            score=self._score,
            rooms=self._rooms,
            place=np.zeros(len(first), np.int32) if place is None else place.astype(np.int32),
        )
