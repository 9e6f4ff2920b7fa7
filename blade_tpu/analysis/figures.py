"""Whole figures, at the size at which a paper prints them."""

import collections
import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from blade_tpu.analysis import curves, maps, measures
from blade_tpu.analysis.measures import Analysis
from blade_tpu.analysis.runs import Group
from blade_tpu.analysis.tasks import Task

DPI = 300
_for_print = matplotlib.rc_context(
    {
        "text.parse_math": False,  # Names that users chose are never read as TeX.
        "pdf.fonttype": 42,  # TrueType. Publishers refuse Type 3.
        "font.size": 8,
        "axes.titlesize": "medium",
        "lines.markersize": 3,
        "legend.frameon": False,
    }
)
# In inches: a line of text, and one of its wider letters.
_LINE, _LETTER = 0.16, 0.068
_NARROWEST, _MAPS_IN_A_ROW = 5.0, 4


def _wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, int(inches / _LETTER), max_lines=12)


def _height(texts: Sequence[str]) -> float:
    return _LINE * max(text.count("\n") + 1 for text in texts)


def _grid(figure: Any, panels: int, columns: int) -> list[Axes]:
    grid = figure.add_gridspec(math.ceil(panels / columns), columns)
    return [figure.add_subplot(grid[index]) for index in range(panels)]


def _titled(title: str, width: float, height: float) -> Figure:
    title = _wrapped(title, width / 1.2)
    figure = Figure((width, height + 1.2 * _height([title])), layout="constrained")
    figure.suptitle(title)
    return figure


def _legend(figure: Figure, handles: Sequence[Line2D], labels: Sequence[str]) -> None:
    """Below the panels, where it hides no curve. The figure grows to hold it."""
    width, height = figure.get_size_inches()
    labels = [_wrapped(label, width - 0.7) for label in labels]
    columns = max(1, int(width / (_LETTER * max(map(len, labels)) + 0.6)))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)
    lines = sum(label.count("\n") + 1 for label in labels)
    figure.set_size_inches(width, height + _LINE * math.ceil(lines / columns))


def _name_curves(figure: Figure, drawn: Sequence[tuple[Group, str]], looks: curves.Styles) -> None:
    seeds, labels = collections.defaultdict(set), []
    for group, metric in drawn:
        if runs := group.having(metric):
            seeds[group.label].add(len(runs))
    for label, counts in seeds.items():
        span = " to ".join(map(str, sorted({min(counts), max(counts)})))
        labels.append(f"{label} ({span} seed{'s' * (max(counts) > 1)})")
    if labels:
        _legend(figure, [Line2D([], [], **looks[label]) for label in seeds], labels)


@_for_print
def encode(figure: Figure, kind: str) -> bytes:
    if engine := figure.get_layout_engine():  # Left in place, it would draw every file twice.
        engine.execute(figure)
        figure.set_layout_engine(None)
    buffer = io.BytesIO()
    quick: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}} if kind == "png" else {}
    figure.savefig(buffer, format=kind, dpi=DPI, **quick)
    return buffer.getvalue()


@_for_print
def learning_curves(
    title: str, panels: dict[str, Task], looks: curves.Styles, asked: Analysis
) -> Figure:
    """A panel for each task, under its heading."""
    columns = min(len(panels), max(2, math.ceil(math.sqrt(len(panels)))))
    width = max(_NARROWEST, 7.0 * (columns > 1), 2.5 * columns)
    headings = [_wrapped(heading, width / columns - 0.6) for heading in panels]
    height = (2.7 if columns == 1 else 2.2) + _height(headings)
    figure = _titled(title, width, height * math.ceil(len(panels) / columns))
    tasks = list(panels.values())
    alike: dict[tuple[str, ...], Axes] = {}
    for axes, heading, task in zip(
        _grid(figure, len(tasks), columns), headings, tasks, strict=True
    ):
        # One metric in one environment has one scale, whatever the noise or the regime.
        env, _, *variant, _ = task.groups[0].task
        first = alike.setdefault((env, *variant, task.metric), axes)
        if first is not axes:
            axes.sharey(first)
        curves.draw(axes, task.groups, task.metric, looks, asked.aggregate)
        axes.set(title=heading, ylabel=_wrapped(measures.label(task.metric), 2.2))
        if asked.threshold is not None:
            axes.axhline(asked.threshold, color="black", lw=0.5, ls=(0, (6, 4)))
    _name_curves(figure, [(group, task.metric) for task in tasks for group in task.groups], looks)
    return figure


@_for_print
def exploration_maps(title: str, groups: Sequence[Group]) -> Figure | None:
    """The maze's heat maps or Montezuma's pyramid, for groups that have saved a checkpoint."""
    drawings = maps.BY_ENV.get(groups[0].config.env, ())
    if not drawings or not (groups := [g for g in map(maps.mapped, groups) if g.runs]):
        return None
    rows = math.ceil(len(groups) / max(_MAPS_IN_A_ROW, math.sqrt(len(groups))))
    columns = math.ceil(len(groups) / rows)
    width = max(_NARROWEST, 1.75 * columns)
    names = [_wrapped(f"{g.label}, {g.config.regime}", width / columns - 0.1) for g in groups]
    height = rows * (0.75 * min(width / columns, 2.5) + _height(names)) + 0.65
    figure = _titled(title, width, height * len(drawings))
    parts = figure.subfigures(len(drawings), squeeze=False).flat
    for draw, part in zip(drawings, parts, strict=True):
        all_axes = _grid(part, len(groups), columns)
        draw(list(zip(all_axes, groups, strict=True)))
        for axes, name in zip(all_axes, names, strict=True):
            axes.set_title(name)
    marks = maps.legend(groups[0])
    _legend(figure, marks, [str(mark.get_label()) for mark in marks])
    return figure


@_for_print
def maze_story(groups: Sequence[Group]) -> Figure:
    """The paper's figure 3, with where each method spent its time."""
    figure = Figure((7, 4.8), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False).flat
    visited = [group for group in map(maps.mapped, groups) if group.runs]
    panels = list(zip(_grid(top, len(groups), len(groups)), visited, strict=False))
    if panels:
        maps.draw_visits(panels)
    for axes, group in panels:
        axes.set_title(_wrapped(f"Where {group.label} spent its time", 7 / len(groups)))
    top.legend(handles=maps.legend(groups[0]), loc="outside upper center", ncols=3)
    axes, looks = bottom.subplots(), curves.styles(groups)
    curves.draw(axes, groups, "rooms_per_episode", looks, offset=-1)
    axes.set(ylabel="Doors passed in an episode", ylim=(0, 4.1))
    _name_curves(figure, [(group, "rooms_per_episode") for group in groups], looks)
    return figure
