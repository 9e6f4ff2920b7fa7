"""Trains BLaDE, BYOL-Explore and blade_plus in the maze, and draws the paper's figure 3."""

import os
from collections.abc import Sequence
from typing import Any

from blade_tpu.cli import flags


def options(arguments: Sequence[str]) -> list[flags.Option]:
    return [
        flags.Option("workdir", "Where the runs and demo.png go.", default="runs/demo"),
        flags.Option("frames", "Length of a run. blade_plus gets half.", flags.count, 1_200_000),
        flags.Option("seeds", "Seeds of each method.", flags.list_of(flags.whole_number), (0, 1)),
    ]


def run(values: dict[str, Any]) -> int:
    from blade_tpu.analysis import figures, runs
    from blade_tpu.devices import cores
    from blade_tpu.storage import files
    from blade_tpu.tools import sweep

    workdir = files.folder_path(values["workdir"])
    axes = {"seed": values["seeds"], "log_frames": (100_000,), "learner_devices": (1,)}
    papers = {"method": ("blade", "byol_explore"), "frames": (values["frames"],)}
    # It learns in far fewer steps.
    ours = {"method": ("blade_plus",), "frames": (-(-values["frames"] // 2),)}
    jobs = sweep.plan(workdir, axes | papers) + sweep.plan(workdir, axes | ours)
    # An accelerator takes one process at a time, and the maze is quick enough without one.
    os.environ["JAX_PLATFORMS"] = "cpu"
    if status := sweep.run(jobs, at_once=len(cores())):
        return status
    groups = runs.group([runs.read(job.folder) for job in jobs])
    files.write_whole(workdir / "demo.png", figures.encode(figures.maze_story(groups), "png"))
    print(f"The picture is {workdir / 'demo.png'}")
    return 0
