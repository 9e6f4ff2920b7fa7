"""Prints a Markdown table of every method under every noise in one maze.

    launch/local.sh python experiments/noise_table.py runs/noises

A cell is the share of late episodes that pass every door: the mean over seeds, and their range.
"""

import collections
import sys

import numpy as np
from maze_windows import finished_runs, late_share

from blade_tpu.analysis import runs
from blade_tpu.config import NOISES


def main(workdir: str) -> None:
    found = finished_runs(workdir)
    cells: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for noise in NOISES:
        for group in runs.group(run for run in found if run.config.noise == noise):
            late = 100 * np.array([late_share(run) for run in group.runs])
            cells[group.label][noise] = f"{late.mean():.0f} ({late.min():.0f} to {late.max():.0f})"
    print(f"| Method | {' | '.join(NOISES)} |\n|{'---|' * (1 + len(NOISES))}")
    for label, row in cells.items():
        print(f"| {label} | {' | '.join(row.get(noise, 'not run') for noise in NOISES)} |")


if __name__ == "__main__":
    main(sys.argv[1])
