"""Draws figures, a table and a report from one run or a sweep."""

from collections.abc import Sequence
from typing import Any

from blade_tpu.cli import flags


def options(arguments: Sequence[str]) -> list[flags.Option]:
    return [
        flags.workdir_option("A run's folder, or a folder with runs in it. They may be running."),
        flags.Option("out", "Where the files go. By default, plots/ in --workdir."),
    ]


def run(values: dict[str, Any]) -> int:
    from blade_tpu.analysis import report, runs
    from blade_tpu.storage import files

    workdir = files.folder_path(values["workdir"])
    out = files.folder_path(values["out"]) if values["out"] else workdir / "plots"
    report.write(runs.find(workdir), out)
    print(f"The report is {out / report.REPORT}")
    return 0
