"""Draws figures, tables and a report from one run or a sweep."""

import gc
import math
from collections.abc import Callable, Sequence
from typing import Any

from blade_tpu.cli import flags
from blade_tpu.errors import InputError, suggestion
from blade_tpu.log import log


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(" or ".join(choices))
        return text

    return parse


def _finite(text: str) -> float:
    if not math.isfinite(number := flags.number(text)):
        raise ValueError("a finite number")
    return number


# fmt: off
def options(arguments: Sequence[str]) -> list[flags.Option]:
    return [
        flags.workdir_option("A run's folder, or a folder with runs in it. They may be running."),
        flags.Option("out", "Where the files go. By default, plots/ in --workdir."),
        flags.Option("metric", "Any metric of metrics.jsonl. By default, each task's own measure."),
        flags.Option(
            "aggregate", "Over seeds: mean, from the worst to the best, or iqm, the interquartile "
            "mean in a 95% bootstrap interval.", _one_of("mean", "iqm"), "mean"),
        flags.Option(
            "normalise", "Before tasks are pooled, range takes each one's worst run as 0 and its "
            "best as 1. none is for tasks of one scale.", _one_of("range", "none"), "range"),
        flags.Option(
            "window", "Frames to average over, for final values and for --threshold.", flags.count),
        flags.Option("threshold", "Count the frames until the metric reaches this.", _finite),
        flags.Option(
            "min_episodes", "Episodes that a window needs to reach --threshold.", flags.count, 0),
        flags.Option(
            "hold", "Further windows that must average 90% of --threshold.", flags.count, 0),
    ]
# fmt: on


def run(values: dict[str, Any]) -> int:
    gc.set_threshold(20_000)  # Looking for garbage at the usual rate takes a tenth of the time.
    from blade_tpu.analysis import columns, measures, report, runs
    from blade_tpu.storage import files

    asked = measures.Analysis(**{n: x for n, x in values.items() if n not in ("workdir", "out")})
    if asked.threshold is None and (asked.hold or asked.min_episodes):
        raise InputError("--hold and --min_episodes need --threshold.")
    workdir = files.folder_path(values["workdir"])
    out = files.folder_path(values["out"]) if values["out"] else workdir / "plots"
    found = runs.find(workdir, (*runs.USUAL, asked.metric) if asked.metric else runs.USUAL)
    if asked.metric and not any(run.has(asked.metric) for run in found):
        logged = sorted({name for run in found for name in columns.names(run.folder)})
        raise InputError(
            f"--metric: no run has logged {asked.metric!r}.{suggestion(asked.metric, logged)} "
            f"They have {', '.join(logged)}."
        )
    if asked.window and (sparse := [run for run in found if measures.is_sparse(run, asked.window)]):
        log.warning(
            "The rows of %s lie further apart than --window. Train with --log_frames=%d.",
            *(sparse[0].name, asked.window),
        )
    report.write(found, out, asked)
    print(runs.readable(f"The report is {out / report.REPORT}"))
    return 0
