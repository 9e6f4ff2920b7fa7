"""Pictures of where agents have been. Each kind draws all groups on one colour scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import cm, colormaps, colors, ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from blade_tpu.analysis.runs import Group, Run
from blade_tpu.envs.atari import FIRST_ROOM, MONTEZUMA, MONTEZUMA_ROOMS
from blade_tpu.envs.maze import layout
from blade_tpu.log import log

Panels = Sequence[tuple[Axes, Group]]

_WALL = (140, 140, 140, 255)
_START: dict[str, Any] = {
    "marker": "*",
    "ms": 8,
    "mfc": "white",
    "mec": "black",
    "mew": 0.6,
    "ls": "",
}
_DOORS: dict[bool, dict[str, Any]] = {
    False: {"color": "black", "lw": 1, "label": "Lane of a door"},
    True: {"color": "#d7191c", "lw": 1.6, "label": "Lane of a random door"},
}
# Row and column of each room of Montezuma's Revenge.
_PYRAMID = [(row, column) for row in range(4) for column in range(3 - row, 6 + row)]


def _layout(group: Group) -> layout.Layout:
    return layout.from_text(group.config.maze_layout)


def mapped(group: Group) -> Group:
    """The group with only the runs that have saved a map, and one that fits their world."""
    if group.config.env == MONTEZUMA:
        name, size, unvisited = "first_visit", MONTEZUMA_ROOMS, -1
    else:
        name, size, unvisited = "visits", len("".join(group.config.maze_layout.split())), 0
    fitting: list[Run] = []
    for run in group.runs:
        if len(saved := run.progress.get(name, [])) not in (0, size):
            log.warning(
                "No map of %s: %s in its progress.json has %d entries, and needs %d.",
                *(run.name, name, len(saved), size),
            )
        elif any(entry > unvisited for entry in saved):
            fitting.append(run)
    return Group(group.label, fitting, [])


def _totals(group: Group, name: str) -> np.ndarray:
    return np.array([run.progress[name] for run in group.runs], float)


def legend(group: Group) -> list[Line2D]:
    """What the marks mean."""
    lanes = _layout(group).lanes if group.config.env == "maze" else ()
    kinds = sorted({lane.digit in group.config.random_doors for lane in lanes})
    return [Line2D([], [], label="Start", **_START), *(Line2D([], [], **_DOORS[x]) for x in kinds)]


def _colour_bar(panels: Panels, image: Any, label: str, **options: Any) -> None:
    everyone = [axes for axes, _ in panels]
    aspect = min(12 * (len(panels) + 1), 40)
    bar = everyone[0].figure.colorbar(
        image, ax=everyone, location="bottom", shrink=0.8, aspect=aspect, label=label, **options
    )
    bar.minorticks_off()


def _heat(
    panels: Panels, values: Sequence[np.ndarray], norm: colors.Normalize, label: str, **options: Any
) -> None:
    """Cells without a value are white."""
    scale = cm.ScalarMappable(norm, colormaps["YlGnBu"].with_extremes(bad="white"))
    maze = _layout(panels[0][1])
    for (axes, group), cells in zip(panels, values, strict=True):
        picture = scale.to_rgba(cells.reshape(maze.walls.shape), bytes=True)
        picture[maze.walls] = _WALL
        axes.imshow(picture, interpolation="none")
        axes.plot(*maze.start[::-1], **_START)
        for lane in maze.lanes:
            across = lane.column - 0.5 + lane.length * np.array([0, 1, 1, 0, 0])
            down = lane.row - 0.5 + np.array([0, 0, 1, 1, 0])
            axes.plot(across, down, **_DOORS[lane.digit in group.config.random_doors])
        axes.set_axis_off()
    _colour_bar(panels, scale, label, **options)


def _visits(group: Group) -> np.ndarray:
    visits = _totals(group, "visits").sum(0)
    return np.where(visits > 0, visits, np.nan)


def draw_visits(panels: Panels) -> None:
    shares = [100 * visits / np.nansum(visits) for visits in (_visits(g) for _, g in panels)]
    # A twentieth of an even share is as good as none, and the scale should not be spent on it.
    norm = colors.LogNorm(5 / shares[0].size, np.nanmax(shares))
    _heat(panels, shares, norm, "Share of all steps", format="{x:g}%", extend="min")


def draw_rewards(panels: Panels) -> None:
    means = [_totals(group, "reward_by_place").sum(0) / _visits(group) for _, group in panels]
    low, high = np.nanmin(means, initial=0), np.nanmax(means, initial=0)
    norm = colors.Normalize(low, high if high > low else 1)
    _heat(panels, means, norm, "Mean intrinsic reward, normalised")


def draw_pyramid(panels: Panels) -> None:
    """Each room has the colour of the earliest visit by any seed. Unvisited rooms are grey."""
    visits = [_totals(group, "first_visit") for _, group in panels]
    norm = colors.Normalize(0, max(frames.max(initial=1) for frames in visits))
    for (axes, _), frames in zip(panels, visits, strict=True):
        earliest = np.where(frames < 0, np.inf, frames).min(0)
        grid, outline = np.full((2, 4, 9), np.nan)
        for room, (row, column) in enumerate(_PYRAMID):
            grid[row, column], outline[row, column] = earliest[room], 0
            axes.text(column, row, str(room), ha="center", va="center", size="x-small")
        cells: dict[str, Any] = {"edgecolors": "white", "lw": 0.5, "shading": "nearest"}
        axes.pcolormesh(outline, cmap=colors.ListedColormap(["#e6e6e6"]), **cells)
        image = axes.pcolormesh(grid, cmap="Wistia_r", norm=norm, **cells)
        axes.plot(_PYRAMID[FIRST_ROOM][1], -0.85, **_START)
        axes.set(aspect="equal", ylim=(3.5, -1.3))
        axes.set_axis_off()
    ticks, units = ticker.MaxNLocator(4, integer=True), ticker.EngFormatter(sep="")
    _colour_bar(panels, image, "Frame of first visit", ticks=ticks, format=units)


BY_ENV = {"maze": (draw_visits, draw_rewards), MONTEZUMA: (draw_pyramid,)}
