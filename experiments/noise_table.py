"""Prints a Markdown table of every method under every noise in one maze.

    launch/local.sh python experiments/noise_table.py runs/noises

A cell is the share of late episodes that pass every door: the mean over seeds, and their range.
"""

import sys
from dataclasses import replace

import numpy as np
from maze_windows import finished_runs, late_share

from blade_tpu.analysis import runs
from blade_tpu.config import NOISES


def cell(seeds: list[runs.Run]) -> str:
    late = 100 * np.array([late_share(run) for run in seeds])
    return f"{late.mean():.0f} ({late.min():.0f} to {late.max():.0f})" if seeds else "not run"


def main(workdir: str) -> None:
    found = finished_runs(workdir)
    noise_of = {run.name: run.config.noise for run in found}
    # Grouped as one world, so that a method has the same label under every noise.
    alike = [replace(run, config=replace(run.config, noise="none")) for run in found]
    print(f"| Method | {' | '.join(NOISES)} |\n|{'---|' * (1 + len(NOISES))}")
    for group in runs.group(alike):
        cells = (cell([x for x in group.runs if noise_of[x.name] == noise]) for noise in NOISES)
        print(f"| {group.label} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(sys.argv[1])
