"""What environments that step on the host have in common."""

import abc
from collections.abc import Sequence

import numpy as np

from blade_tpu.types import TimeStep


class HostEnvs(abc.ABC):
    """A group of environments that step together. Arrays have one row for each."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self._score = np.zeros(len(seeds), np.float32)
        self._rooms = np.zeros(len(seeds), np.uint32)
        self._ended = np.ones(len(seeds), bool)

    @abc.abstractmethod
    def reset(self) -> TimeStep:
        """Starts the first episodes. Call it once."""

    @abc.abstractmethod
    def step(self, actions: np.ndarray) -> TimeStep:
        """Where an episode has just ended, ignores the action and starts the next one."""

    @abc.abstractmethod
    def render(self) -> np.ndarray:
        """The first environment's screen in colour, [H, W, 3]. Needs `render=True`."""

    def _timestep(
        self,
        observation: np.ndarray,
        reward: np.ndarray | float = 0.0,
        terminal: np.ndarray | bool = False,
        truncated: np.ndarray | bool = False,
        room: np.ndarray | None = None,
    ) -> TimeStep:
        first = self._ended
        reward = np.where(first, 0, reward).astype(np.float32)
        self._ended = ~first & (terminal | truncated)
        self._score = np.where(first, 0, self._score) + reward
        if room is not None:
            self._rooms = np.where(first, 0, self._rooms) | (1 << room.astype(np.uint32))
        return TimeStep(
            observation=observation,
            reward=reward,
            first=first,
            last=self._ended,
            terminal=~first & terminal,
            score=self._score,
            rooms=self._rooms,
            place=np.zeros(len(first), np.int32) if room is None else room.astype(np.int32),
        )
