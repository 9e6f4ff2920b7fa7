"""Prints the maze's results as a Markdown table, with one figure for each seed.

    launch/local.sh python experiments/maze_windows.py runs/figure3

Each figure is about the share of episodes that pass every door. "First" is the end of the first
250k-step window in which it reaches 15%, among windows laid end to end, and "sliding" among those
that end at any multiple of 50k. "Best" is its highest window in the run's second half, and "late"
is the share over the last 500k steps.
"""

import collections
import sys

from blade_tpu.analysis import runs
from blade_tpu.storage import files

WINDOW, SLIDE = 250_000, 50_000


def finished_runs(workdir: str) -> list[runs.Run]:
    return [run for run in runs.find(files.folder_path(workdir)) if run.frames >= run.config.frames]


def share(run: runs.Run, after: int, until: int) -> float:
    # A row ends with the first update at or past a multiple of --log_frames.
    slack = run.config.frames_per_update - 1
    return run.mean("all_rooms_rate", after + slack, until + slack)


def late_share(run: runs.Run) -> float:
    return share(run, run.config.frames - 2 * WINDOW, run.config.frames)


def windows(run: runs.Run, stride: int) -> dict[int, float]:
    ends = range(WINDOW, run.config.frames + 1, stride)
    return {end: share(run, end - WINDOW, end) for end in ends}


def first(run: runs.Run, stride: int) -> str:
    reached = (end for end, rate in windows(run, stride).items() if rate >= 0.15)
    return next((f"{end / 1e6:g}M" for end in reached), "never")


def figures(run: runs.Run) -> tuple[str, ...]:
    best = max(rate for end, rate in windows(run, WINDOW).items() if end > run.config.frames / 2)
    return (
        first(run, WINDOW),
        first(run, SLIDE),
        f"{100 * best:.1f}",
        f"{100 * late_share(run):.1f}",
    )


def main(workdir: str) -> None:
    found = finished_runs(workdir)
    titles = runs.world_titles([run.config for run in found])
    by_title = collections.defaultdict(list)
    for run in sorted(found, key=lambda run: run.config.seed):
        by_title[titles[runs.world(run.config)]].append(run)
    print("| World | Method | First | Sliding | Best, % | Late, % |\n|---|---|---|---|---|---|")
    for title, members in by_title.items():
        for group in runs.group(members):
            columns = (", ".join(column) for column in zip(*map(figures, group.runs), strict=True))
            print(f"| {title} | {group.label} | {' | '.join(columns)} |")


if __name__ == "__main__":
    main(sys.argv[1])
