"""What is measured of one run: its curve, its final value, and when it reaches a threshold."""

import dataclasses

import numpy as np

from blade_tpu.analysis.runs import Run

PER_EPISODE = ("episode_return", "rooms_per_episode", "all_rooms_rate", "places_per_episode")
CUMULATIVE = ("rooms_total", "places_total", "frames", "agent_steps", "learner_steps", "seconds")
HELD_SHARE = 0.9
_LABELS = {
    "eval_score": "Evaluation score",
    "episode_return": "Score of training episodes",
    "rooms_total": "Rooms visited since the start",
    "rooms_per_episode": "Rooms entered in an episode",
    "all_rooms_rate": "Share of episodes with all rooms",
    "places_total": "Places visited since the start",
    "places_per_episode": "Places visited in an episode",
}


@dataclasses.dataclass(frozen=True)
class Analysis:
    """What the user asked for. Each field is a flag of `plot`."""

    metric: str | None = None
    aggregate: str = "mean"
    normalise: str = "range"
    window: int | None = None
    threshold: float | None = None
    min_episodes: int = 0
    hold: int = 0


def label(metric: str) -> str:
    return _LABELS.get(metric, metric)


def _rows(run: Run, metric: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The frames, value and weight of each row that has the metric."""
    known = ~np.isnan(run.columns[metric])
    frames, values = run.columns["frames"][known], run.columns[metric][known]
    if metric in PER_EPISODE and run.has("episodes"):
        return frames, values, np.fmax(run.columns["episodes"][known], 1)
    return frames, values, np.ones(len(frames))


def _pooled(metric: str, values: np.ndarray, weights: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """One value for the rows from each start to the next."""
    if metric in CUMULATIVE:
        return np.maximum.reduceat(values, starts)
    return np.add.reduceat(values * weights, starts) / np.add.reduceat(weights, starts)


def _slack(run: Run, window: int) -> int:
    """The row for a multiple of --log_frames comes with the first update at or past it."""
    return min(run.config.frames_per_update, window) - 1


def is_sparse(run: Run, window: int) -> bool:
    """Whether some window has no row."""
    return bool(np.diff(run.columns["frames"], prepend=0).max() > window + _slack(run, window))


def series(run: Run, metric: str, points: int = 100) -> tuple[np.ndarray, np.ndarray]:
    """Frames and values. Noisy metrics are averaged down to `points` of them."""
    frames, values, weights = _rows(run, metric)
    if metric in (*CUMULATIVE, "eval_score") or len(frames) <= points:
        return frames, values
    edges = np.linspace(0, len(frames), points + 1).astype(int)
    return frames[edges[1:] - 1], _pooled(metric, values, weights, edges[:-1])


def final(run: Run, metric: str, window: int | None = None) -> float:
    """The mean over the last `window` frames, or NaN if they have no value.

    Without a window it is the last value, or for a per-episode metric the last tenth's mean.
    """
    if not run.has(metric):
        return np.nan
    frames, values, weights = _rows(run, metric)
    if metric in CUMULATIVE or not (window or metric in PER_EPISODE):
        return float(values[-1])
    late = frames > (run.frames - window + _slack(run, window) if window else 0.9 * frames[-1])
    return float(np.average(values[late], weights=weights[late])) if late.any() else np.nan


def frames_to_threshold(run: Run, metric: str, asked: Analysis) -> float:
    """The end of the first whole window that reaches the threshold and holds it, or infinity.

    Windows lie end to end. Without a length, each row is one.
    """
    assert asked.threshold is not None
    if not run.has(metric):
        return np.inf
    frames, values, weights = _rows(run, metric)
    if asked.window:
        numbers = np.ceil((frames - _slack(run, asked.window)) / asked.window).clip(1)
        ends, whole_windows = numbers * asked.window, run.frames // asked.window
    else:
        numbers, ends, whole_windows = np.arange(1, len(frames) + 1), frames, len(frames)
    numbers, starts = np.unique(numbers, return_index=True)
    means = _pooled(metric, values, weights, starts)
    # Rounding in a mean must not miss a threshold that every episode meets exactly.
    means += 1e-12 * abs(asked.threshold)
    counts = (means >= asked.threshold) & (numbers <= whole_windows - asked.hold)
    if metric in PER_EPISODE:
        counts &= np.add.reduceat(weights, starts) >= asked.min_episodes
    floor = asked.threshold - (1 - HELD_SHARE) * abs(asked.threshold)
    for index in np.flatnonzero(counts):
        later = means[index + 1 : np.searchsorted(numbers, numbers[index] + asked.hold, "right")]
        if not asked.hold or (later.size and later.mean() >= floor):
            return float(ends[starts[index]])
    return np.inf
