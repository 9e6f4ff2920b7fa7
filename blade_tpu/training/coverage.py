"""Counts the distinct places that episodes reach, and that a whole run has reached."""

import collections

import numpy as np

from blade_tpu.types import Tree

MOST_PLACES = 2_000_000  # So that a key which never repeats cannot fill the memory.


class Coverage:
    def __init__(self, places: np.ndarray | None) -> None:
        """`places` are those that a checkpoint holds."""
        self.places: set[int] = set() if places is None else set(places.tolist())
        self._by_env: dict[int, set[int]] = collections.defaultdict(set)
        self._ended: list[int] = []

    def add(self, trail: Tree) -> None:
        """Takes `Report.trail`."""
        for env, places, first, last in zip(*(x.tolist() for x in trail), strict=True):
            if len(self.places) < MOST_PLACES:
                self.places.update(places)
            own = self._by_env[env]
            for time, place in enumerate(places):
                if first[time]:
                    own.clear()
                own.add(place)
                if last[time] and time:  # The sequence before has counted time 0.
                    self._ended.append(len(own))

    def take_metrics(self) -> dict[str, float]:
        ended, self._ended = self._ended, []
        metrics: dict[str, float] = {"places_total": len(self.places)}
        return metrics | ({"places_per_episode": float(np.mean(ended))} if ended else {})

    def state(self) -> np.ndarray:
        return np.array(sorted(self.places), np.int32)
