"""Pictures of where an agent has been."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes

from blade_tpu.analysis.runs import Group
from blade_tpu.envs.atari import MONTEZUMA
from blade_tpu.envs.maze import layout
from blade_tpu.envs.maze.doors import Maze

_WALL = "#6e6e6e"
# Row and column of each room of Montezuma's Revenge.
_PYRAMID = [(row, column) for row in range(4) for column in range(3 - row, 6 + row)]


def draw_maze(axes: Axes, group: Group) -> None:
    maze = Maze(group.config)
    axes.imshow(maze.render(maze.reset()))
    axes.set_axis_off()


def _heat(axes: Axes, group: Group, values: np.ndarray, norm: colors.Normalize, label: str) -> None:
    """Cells without a value are white."""
    walls = layout.from_text(group.config.maze_layout).walls
    axes.imshow(walls, cmap=colors.ListedColormap(["white", _WALL]))
    image = axes.imshow(values.reshape(walls.shape), cmap="YlOrRd", norm=norm)
    bar = axes.inset_axes((0, -0.09, 1, 0.05))
    axes.figure.colorbar(image, cax=bar, orientation="horizontal", label=label)
    axes.set_axis_off()


def draw_visits(axes: Axes, group: Group, everyone: Sequence[Group]) -> None:
    visits = group.totals("visits").sum(0)
    share = np.where(visits > 0, visits / visits.sum(), np.nan)
    _heat(
        axes,
        group,
        share,
        colors.LogNorm(0.05 / visits.size, min(30 / visits.size, 1)),
        "Share of all steps",
    )


def _mean_rewards(group: Group) -> np.ndarray:
    visits = group.totals("visits").sum(0)
    return group.totals("reward_by_place").sum(0) / np.where(visits > 0, visits, np.nan)


def draw_rewards(axes: Axes, group: Group, everyone: Sequence[Group]) -> None:
    _heat(
        axes,
        group,
        _mean_rewards(group),
        colors.Normalize(0, max(np.nanmax(_mean_rewards(other)) for other in everyone) or 1),
        "Mean intrinsic reward, normalised",
    )


def draw_pyramid(axes: Axes, group: Group, everyone: Sequence[Group]) -> None:
    """Each room has the colour of the earliest visit by any seed. Unvisited rooms are grey."""
    visits = group.totals("first_visit")
    frames = max(other.totals("first_visit").max() for other in everyone)
    earliest = np.where(visits < 0, np.inf, visits).min(0)
    grid, outline = np.full((2, 4, 9), np.nan)
    for room, (row, column) in enumerate(_PYRAMID):
        grid[row, column], outline[row, column] = earliest[room], 0
        axes.text(column + 0.5, row + 0.5, str(room), ha="center", va="center")
    axes.pcolormesh(outline, cmap=colors.ListedColormap(["#e6e6e6"]), edgecolors="white")
    shades = colormaps["Wistia_r"]
    image = axes.pcolormesh(grid, cmap=shades, vmin=0, vmax=frames, edgecolors="white")
    bar = axes.inset_axes((0, -0.14, 1, 0.07))
    axes.figure.colorbar(
        image,
        bar,
        orientation="horizontal",
        label="Frame of first visit",
        ticks=ticker.MaxNLocator(4),
        format=ticker.EngFormatter(sep=""),
    )
    axes.set(aspect="equal", ylim=(4, 0))
    axes.set_axis_off()


# Each draws one group, on a scale that it shares with everyone.
BY_ENV = {"maze": (draw_visits, draw_rewards), MONTEZUMA: (draw_pyramid,)}
