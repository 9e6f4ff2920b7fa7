"""Learning curves: a line through a group's seeds, in a band that shows their spread."""

import collections
import functools
import itertools
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from blade_tpu.analysis import measures, statistics
from blade_tpu.analysis.runs import Group

Styles = dict[str, dict[str, Any]]

_COLOURS = {
    "blade": "#0072b2",
    "blade_plus": "#56b4e9",
    "byol_explore": "#d55e00",
    "byol_hindsight": "#e69f00",
    "disagreement": "#882255",
    "rnd": "#009e73",
    "icm": "#cc79a7",
    "e3b": "#999933",
    "noveld": "#44aa99",
    "ngu": "#aa4499",
    "deir": "#332288",
    "etd": "#cc3311",
    "none": "#555555",
}
_STROKES = [(line, marker) for marker in ("", "o", "s", "^") for line in ("-", "--", ":", "-.")]


def colour(method: str) -> str:
    """The same in every figure, also for a user's method."""
    shade = zlib.crc32(method.encode(errors="replace")) % 20
    return _COLOURS.get(method) or to_hex(colormaps["tab20b"](shade))


def styles(groups: Iterable[Group]) -> Styles:
    """For each label. Those that share a colour differ in their stroke."""
    strokes: dict[str, Any] = collections.defaultdict(lambda: itertools.cycle(_STROKES))
    shades = {group.label: colour(group.config.method) for group in groups}
    return {
        label: dict(zip(("color", "ls", "marker"), (shade, *next(strokes[shade])), strict=True))
        for label, shade in shades.items()
    }


@functools.cache  # A curve is in two figures.
def band(group: Group, metric: str, aggregate: str) -> tuple[np.ndarray, statistics.Estimate]:
    """Covers only the frames that all runs reached, so the line never changes its members."""
    series = [measures.series(run, metric) for run in group.having(metric)]
    start, end = max(frames[0] for frames, _ in series), min(frames[-1] for frames, _ in series)
    grid = np.unique(np.linspace(start, end, 100)) if start <= end else np.zeros(0)
    values = np.stack([np.interp(grid, *pair) for pair in series], -1)
    return grid, statistics.over_seeds(aggregate, values)


def draw(
    axes: Axes,
    groups: Sequence[Group],
    metric: str,
    looks: Styles,
    aggregate: str = "mean",
    offset: float = 0,
) -> None:
    """Where a seed has run further than its group, it goes on as a thin line."""
    for group in groups:
        if not (runs := group.having(metric)):
            continue
        grid, (middle, low, high, _) = band(group, metric, aggregate)
        look = looks[group.label]
        dot: dict[str, Any] = {"marker": "o"} if len(grid) == 1 else {}
        axes.plot(grid, middle + offset, markevery=10, **look | dot)
        axes.fill_between(grid, low + offset, high + offset, color=look["color"], alpha=0.15, lw=0)
        for frames, values in (measures.series(run, metric) for run in runs):
            if frames[-1] > grid.max(initial=0):
                beyond = frames >= grid.max(initial=0)
                dot = {"marker": "." if beyond.sum() == 1 else ""}
                axes.plot(frames[beyond], values[beyond] + offset, lw=0.5, **look | dot)
    if not axes.lines:
        is_waiting = metric == "episode_return"
        note = "No episode has ended yet" if is_waiting else "No run has logged this"
        axes.text(0.5, 0.5, note, ha="center", transform=axes.transAxes)
    axes.set(xlabel="Frames", ylabel=measures.label(metric), xlim=(0, None))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
