"""Trains a grid of runs. Any setting takes a list, as in --kappa=1,10,100."""

import re
from collections.abc import Sequence
from typing import Any

from blade_tpu.cli import flags, settings


def _shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"(\d+)/(\d+)", text)
    if not parts or int(parts[1]) >= int(parts[2]):
        raise ValueError("i/n, with i from 0 to n - 1")
    return int(parts[1]), int(parts[2])


def options(arguments: Sequence[str]) -> list[flags.Option]:
    return [
        flags.workdir_option("The sweep's folder. The same command again continues it."),
        flags.Option("jobs", "Runs to train at once, on a CPU.", flags.count, 1),
        flags.Option("shard", "i/n trains every nth run, starting with run i (from 0).", _shard),
        flags.Option("dry_run", "List the runs, and train none.", bool),
        *settings.grid_options(arguments),
    ]


def run(values: dict[str, Any]) -> int:
    from blade_tpu.storage import files
    from blade_tpu.tools import sweep

    sweep.leave_accelerators_alone()
    index, shards = values["shard"] or (0, 1)
    jobs = sweep.plan(files.folder_path(values["workdir"]), settings.axes_in(values))[index::shards]
    if not values["dry_run"]:
        return sweep.run(jobs, values["jobs"])
    for job in jobs:
        print(job.folder.name + ("  finished" if job.finished else ""))
    return 0
