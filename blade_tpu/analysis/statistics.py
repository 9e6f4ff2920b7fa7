"""Statistics over seeds and tasks. A sample holds one task's seeds, along its last axis."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 2000


class Estimate(NamedTuple):
    """Numbers, or arrays of them. `low` and `high` are NaN where the seeds give no interval."""

    value: Any
    low: Any
    high: Any
    seeds: int


def mean(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
    """Each task weighs the same."""
    return np.mean([sample.mean(axis) for sample in samples], 0)


def iqm(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean of all runs without the worst and the best quarter, each rounded down."""
    return stats.trim_mean(np.concatenate(samples, axis), 0.25, axis)


def win_chance(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
    """The chance that our run beats theirs in a random task. Samples alternate, and a tie is half.

    This is Mann and Whitney's U over the number of pairs. Ranks spare forming those pairs.
    """
    chances = []
    for ours, theirs in zip(samples[::2], samples[1::2], strict=True):
        n, m = ours.shape[axis], theirs.shape[axis]
        ranks = stats.rankdata(np.concatenate([ours, theirs], axis), axis=axis)
        chances.append((ranks.take(range(n), axis).sum(axis) - n * (n + 1) / 2) / (n * m))
    return np.mean(chances, 0)


AGGREGATES = {"mean": mean, "iqm": iqm}


def bootstrap(statistic: Callable[..., np.ndarray], samples: Sequence[np.ndarray]) -> Estimate:
    """With a 95% percentile interval. It is stratified: each sample is redrawn from itself."""
    value, sizes = statistic(*samples), [sample.shape[-1] for sample in samples]
    if min(sizes) < 2 or not np.size(value):
        return Estimate(value, value * np.nan, value * np.nan, sum(sizes))
    low, high = stats.bootstrap(
        samples,
        statistic,
        n_resamples=RESAMPLES,
        batch=RESAMPLES // 4,
        axis=-1,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(value, low, high, sum(sizes))


def over_seeds(aggregate: str, sample: np.ndarray) -> Estimate:
    """The mean between the worst seed and the best, or the IQM in its interval."""
    if aggregate == "mean" and sample.shape[-1] > 1:
        return Estimate(mean(sample), sample.min(-1), sample.max(-1), sample.shape[-1])
    return bootstrap(AGGREGATES[aggregate], [sample])


def normalised(samples: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """One task's worst run becomes 0 and its best 1. If all are equal, they get one half."""
    everyone = np.concatenate(list(samples.values()))
    low, spread = everyone.min(), np.ptp(everyone)
    return {
        name: (sample - low) / spread if spread else np.full(len(sample), 0.5)
        for name, sample in samples.items()
    }
