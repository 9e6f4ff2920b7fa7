"""Reads and checks maze layouts."""

import dataclasses
import pathlib
import re

import numpy as np
from scipy import ndimage

from blade_tpu import typed_files
from blade_tpu.errors import InputError
from blade_tpu.types import MAX_ROOMS

MAX_SIDE = 128
PRIZES = {"$": 1.0, "+": 0.1}  # The reward for each step that ends on such a cell.
_SHIPPED = pathlib.Path(__file__).with_name("layouts")


@dataclasses.dataclass(frozen=True)
class Lane:
    """The cells that one door moves along."""

    digit: int
    row: int
    column: int
    length: int


@dataclasses.dataclass(frozen=True)
class Layout:
    """A checked maze.

    Attributes:
        text: Its clean text.
        walls: [H, W].
        rooms: The room of each floor cell, and -1 on walls and lanes, [H, W].
        prizes: The reward of each cell, [H, W].
        start: Row and column.
        lanes: In the order of their digits.
    """

    text: str
    walls: np.ndarray
    rooms: np.ndarray
    prizes: np.ndarray
    start: tuple[int, int]
    lanes: tuple[Lane, ...]

    @property
    def num_rooms(self) -> int:
        return int(self.rooms.max()) + 1


def read(maze_file: str) -> Layout:
    """Reads a shipped layout by its name, or any layout by its path."""
    shipped = {path.stem: path for path in _SHIPPED.glob("*.txt")}
    path = shipped.get(maze_file, pathlib.Path(maze_file))
    return _parse(typed_files.read_lines(path, "--maze_file"), f"--maze_file: {path}")


def from_text(text: str) -> Layout:
    return _parse(list(enumerate(text.split(), start=1)), "maze_layout")


def _parse(lines: list[tuple[int, str]], source: str) -> Layout:
    if not lines:
        raise InputError(f"{source} is empty. Draw a maze with # . @ and the digits 1 to 9.")
    rows = [line for _, line in lines]
    height, width = len(rows), max(map(len, rows))
    if max(height, width) > MAX_SIDE:
        raise InputError(
            f"{source} has {height} rows and {width} columns. The limit is {MAX_SIDE} of each."
        )

    def fault(row: int, column: int, problem: str) -> InputError:
        return InputError(f"{source}, line {lines[row][0]}, column {column + 1}: {problem}.")

    for row, line in enumerate(rows):
        if unknown := re.search(r"[^#.@$+1-9]", line):
            problem = f"unknown character {unknown[0]!r}. Use # . @ $ + and the digits 1 to 9"
            raise fault(row, unknown.start(), problem)
        if len(line) != len(rows[0]):
            problem = f"this row has {len(line)} cells but the first has {len(rows[0])}"
            raise fault(row, min(len(line), len(rows[0])), problem)
    cells = np.array([list(line) for line in rows])
    walls = cells == "#"
    gaps = ~walls
    gaps[1:-1, 1:-1] = False
    for row, column in np.argwhere(gaps):
        raise fault(row, column, "the border is open. Close it with #")
    starts = np.argwhere(cells == "@").tolist()
    if not starts:
        raise fault(height - 1, width - 1, "the maze ends without a start. Mark one cell with @")
    if len(starts) > 1:
        raise fault(starts[1][0], starts[1][1], "a second start. Keep one @")

    lanes: dict[int, Lane] = {}
    for row, line in enumerate(rows):
        for run in re.finditer(r"([1-9])\1*", line):
            digit = int(run[1])
            if digit in lanes:
                raise fault(row, run.start(), f"door {digit} has a second lane. Keep one run")
            if len(run[0]) < 2:
                raise fault(row, run.start(), f"door {digit} needs a lane of 2 cells or more")
            lanes[digit] = Lane(digit, row, run.start(), len(run[0]))

    start = (starts[0][0], starts[0][1])
    areas, _ = ndimage.label(~walls)
    for row, column in np.argwhere(~walls & (areas != areas[start])):
        raise fault(row, column, "this cell cannot be reached from the start. Open or fill it")
    rooms, count = ndimage.label(np.isin(cells, [".", "@", *PRIZES]))
    if count > MAX_ROOMS:
        raise InputError(f"{source} has {count} rooms. The limit is {MAX_ROOMS}.")
    ordered = tuple(lanes[digit] for digit in sorted(lanes))
    prizes = np.select([cells == mark for mark in PRIZES], list(PRIZES.values()))
    return Layout("\n".join(rows), walls, rooms - 1, prizes.astype(np.float32), start, ordered)
