"""Whole figures, each from the groups of one world."""

import io
import textwrap
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from blade_tpu.analysis import curves, maps
from blade_tpu.analysis.runs import Group
from blade_tpu.config.core import REGIMES

# Names that users chose are never read as TeX.
_plain_text = matplotlib.rc_context({"text.parse_math": False})
_MAPS_IN_A_ROW = 4


def _grid(rows: int, columns: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure((width * columns, height * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def encode(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=110)
    return buffer.getvalue()


@_plain_text
def learning_curves(title: str, groups: Sequence[Group]) -> Figure:
    """A panel for each regime, as in the paper's figures 6 to 9."""
    panels = {regime: [g for g in groups if g.config.regime == regime] for regime in REGIMES}
    panels = {regime: members for regime, members in panels.items() if members}
    figure, all_axes = _grid(1, len(panels), 6, 4.2)
    for axes, (regime, members) in zip(all_axes, panels.items(), strict=True):
        curves.draw(axes, members, curves.key_metric(members))
        axes.set_title(f"{regime.capitalize()} regime")
    if len(all_axes) == 2 and all_axes[0].get_ylabel() == all_axes[1].get_ylabel():
        all_axes[1].sharey(all_axes[0])
        all_axes[0].autoscale(axis="y")
    figure.suptitle(title)
    return figure


@_plain_text
def exploration_maps(title: str, groups: Sequence[Group]) -> Figure | None:
    """The maze's heat maps or Montezuma's pyramid, for groups that have saved a checkpoint."""
    groups = [group for group in groups if group.totals("first_visit").size]
    if not groups or not (drawings := maps.BY_ENV.get(groups[0].config.env)):
        return None
    panels = len(groups) * len(drawings)
    columns = min(panels, _MAPS_IN_A_ROW)
    figure, all_axes = _grid(-(-panels // columns), columns, 3.8, 3.9)
    unused = iter(all_axes)
    for group in groups:
        for draw in drawings:
            axes = next(unused)
            draw(axes, group, groups)
            name = textwrap.fill(f"{group.label}, {group.config.regime}", 40)
            axes.set_title(name, fontsize="medium")
    for axes in unused:
        axes.set_axis_off()
    figure.suptitle(textwrap.fill(title, 40 * columns))
    return figure


def maze_story(groups: Sequence[Group]) -> Figure:
    """The paper's figure 3, with where each method spent its time."""
    figure = Figure((3.6 * (len(groups) + 1), 7), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False).flat
    maze_axes, *map_axes = top.subplots(1, len(groups) + 1)
    maps.draw_maze(maze_axes, groups[0])
    maze_axes.set_title("The red door moves at random")
    for axes, group in zip(map_axes, groups, strict=True):
        maps.draw_visits(axes, group, groups)
        axes.set_title(f"Where {group.label} spent its time")
    axes = bottom.subplots()
    curves.draw(axes, groups, "rooms_per_episode", offset=-1)
    axes.set(ylabel="Doors passed in an episode", ylim=(0, 4))
    return figure
