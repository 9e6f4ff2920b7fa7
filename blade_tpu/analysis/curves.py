"""Learning curves: the mean of a group's seeds, between its best and worst."""

import dataclasses
import itertools
import zlib
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from blade_tpu.analysis.runs import Group, Run

_COLOURS = {
    "blade": "#0072b2",
    "blade_plus": "#56b4e9",
    "byol_explore": "#d55e00",
    "byol_hindsight": "#e69f00",
    "disagreement": "#882255",
    "rnd": "#009e73",
    "icm": "#cc79a7",
    "none": "#555555",
}
_STYLES = [(line, marker) for marker in ("", "o", "s", "^") for line in ("-", "--", ":", "-.")]
LABELS = {
    "eval_score": "Evaluation score",
    "episode_return": "Score of training episodes",
    "rooms_total": "Rooms visited since the start",
    "rooms_per_episode": "Rooms entered in an episode",
}


@dataclasses.dataclass(frozen=True)
class Band:
    frames: np.ndarray
    mean: np.ndarray
    worst: np.ndarray
    best: np.ndarray


def colour(method: str) -> str:
    """The same in every figure, also for a user's method."""
    return _COLOURS.get(method) or to_hex(colormaps["tab20b"](zlib.crc32(method.encode()) % 20))


def key_metric(groups: Sequence[Group]) -> str:
    """The paper's measure for a panel. Until every run has been evaluated, training scores."""
    config = groups[0].config
    if metric := config.family.coverage_metric(config):
        return str(metric)
    evaluated = all(any(run.has("eval_score") for run in group.runs) for group in groups)
    return "eval_score" if evaluated else "episode_return"


def band(runs: Sequence[Run], metric: str) -> Band:
    """Covers only the frames that all runs reached, so the mean never changes its members."""
    series = [run.series(metric) for run in runs]
    start, end = max(frames[0] for frames, _ in series), min(frames[-1] for frames, _ in series)
    grid = np.unique(np.linspace(start, end, 200)) if start <= end else np.zeros(0)
    values = np.array([np.interp(grid, *pair) for pair in series])
    return Band(grid, values.mean(0), values.min(0), values.max(0))


def draw(axes: Axes, groups: Sequence[Group], metric: str, offset: float = 0) -> None:
    """Where a seed has run further than its group, it goes on as a thin line."""
    styles = {group.config.method: itertools.cycle(_STYLES) for group in groups}
    lines, labels = [], []
    for group in groups:
        runs = [run for run in group.runs if run.has(metric)]
        if not runs:
            continue
        shared, shade = band(runs, metric), colour(group.config.method)
        style, marker = next(styles[group.config.method])
        marker = "o" if len(shared.frames) == 1 else marker
        lines += axes.plot(
            shared.frames, shared.mean + offset, color=shade, ls=style, marker=marker, markevery=20
        )
        labels.append(f"{group.label} ({len(runs)} seed{'s' * (len(runs) > 1)})")
        axes.fill_between(
            shared.frames,
            shared.worst + offset,
            shared.best + offset,
            color=shade,
            alpha=0.15,
            lw=0,
        )
        for frames, values in (run.series(metric) for run in runs):
            beyond = frames >= shared.frames.max(initial=0)
            axes.plot(frames[beyond], values[beyond] + offset, color=shade, ls=style, lw=0.6)
    if lines:
        axes.legend(lines, labels, fontsize="small", frameon=False)
    else:
        axes.text(0.5, 0.5, "No episode has ended yet", ha="center", transform=axes.transAxes)
    axes.set(xlabel="Frames", ylabel=LABELS[metric], xlim=(0, None))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
