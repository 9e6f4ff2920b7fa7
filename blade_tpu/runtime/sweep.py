"""Plans a grid of runs, and trains each in a process of its own.

This process never starts a JAX back end: only one process at a time can hold a TPU.
"""

import contextlib
import dataclasses
import itertools
import os
import queue
import subprocess
import sys
import urllib.parse
from collections.abc import Mapping, Sequence
from concurrent import futures
from typing import Any

from etils import epath

from blade_tpu import devices
from blade_tpu.config import FIELDS, Config, as_text, experiment_differences
from blade_tpu.errors import InputError
from blade_tpu.log import log
from blade_tpu.runtime import setup, signals
from blade_tpu.storage import run_folder

Settings = dict[str, Any]

_MOST_RUNS = 10_000
_ALWAYS_NAMED = ("method", "noise", "regime")


@dataclasses.dataclass(frozen=True)
class Job:
    folder: epath.Path
    settings: Settings
    finished: bool


def grid(axes: Mapping[str, Sequence[Any]]) -> list[Settings]:
    """Every combination. Seeds change slowest, so a whole comparison comes early."""
    for name, values in axes.items():
        if not values:
            raise InputError(f"--{name} has no value. Give one, or several as in a,b.")
    names = sorted(axes, key=lambda name: name != "seed")
    combinations = itertools.product(*(dict.fromkeys(axes[name]) for name in names))
    points = [
        dict(zip(names, values, strict=True))
        for values in itertools.islice(combinations, _MOST_RUNS + 1)
    ]
    if len(points) > _MOST_RUNS:
        raise InputError(f"This grid is over the limit of {_MOST_RUNS:,} runs. Split it.")
    useful = [point for point in points if not _learns_from_nothing(point)] or points
    if len(useful) < len(points):
        log.info("Leaving out --method=none in the intrinsic regime: it has no reward there.")
    return useful


def _learns_from_nothing(point: Settings) -> bool:
    others = {name: value for name, value in point.items() if name != "method"}
    return point.get("method") == "none" and Config(**others).regime == "intrinsic"


def plan(workdir: epath.Path, axes: Mapping[str, Sequence[Any]]) -> list[Job]:
    """A run that `workdir` holds already keeps its folder, even if the grid has grown."""
    if run_folder.is_run(workdir):
        raise InputError(f"--workdir: {workdir} is a single run. Name another folder.")
    varied = [name for name, values in axes.items() if len(set(values)) > 1]
    for name in varied:
        if FIELDS[name].metadata["may_change"] and name != "maze_file":
            raise InputError(f"--{name} does not change the experiment. Give it one value.")
    stored = _stored_runs(workdir)
    jobs = {}
    for settings in grid(axes):
        config = setup.checked(Config(**settings))
        same = (path for path, other in stored.items() if _is_same_run(other, config))
        if folder := next(same, None):
            finished = (run_folder.read_progress(folder) or {}).get("frames", 0) >= config.frames
        else:
            folder, finished = workdir / _name(config, varied), False
        jobs[folder] = Job(folder, settings, finished)
    return list(jobs.values())


def _stored_runs(workdir: epath.Path) -> dict[epath.Path, Config]:
    stored = {}
    for path in sorted(workdir.glob(f"*/{run_folder.CONFIG}")):
        with contextlib.suppress(InputError):  # It fails alone, when its turn comes.
            stored[path.parent] = run_folder.read_config(path.parent)
    return stored


def _is_same_run(stored: Config, config: Config) -> bool:
    if (stored.seed, stored.method) != (config.seed, config.method):
        return False
    return experiment_differences(stored, config).keys() <= (
        {"num_envs"} if not config.num_envs else set()
    )


def _name(config: Config, varied: Sequence[str]) -> str:
    parts = [getattr(config, name) for name in _ALWAYS_NAMED]
    others = sorted(set(varied) - {*_ALWAYS_NAMED, "seed"})
    parts += [f"{name}={as_text(getattr(config, name))}" for name in others]
    return urllib.parse.quote("-".join([*parts, f"seed{config.seed}"]), safe="=,")


def run(jobs: Sequence[Job], at_once: int) -> int:
    """Trains the unfinished jobs. Returns 0, 1 if any failed, or 128 plus a signal's number."""
    waiting = [job for job in jobs if not job.finished]
    log.info("%d runs, %d already finished.", len(jobs), len(jobs) - len(waiting))
    at_once = max(min(at_once, len(waiting)), 1)
    free_cores: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
    cores = devices.cores() if sys.platform == "linux" else []
    for slot in range(at_once):
        free_cores.put(cores[slot::at_once] if 1 < at_once <= len(cores) else [])
    processes: list[subprocess.Popen[str]] = []

    with signals.stop_requests() as stop, futures.ThreadPoolExecutor(at_once) as threads:

        def train(job: Job) -> int:
            own_cores = free_cores.get()
            try:
                return 0 if stop.is_set() else _train(job, own_cores, processes)
            finally:
                free_cores.put(own_cores)

        statuses = [threads.submit(train, job) for job in waiting]
        while futures.wait(statuses, timeout=0.2).not_done:
            while stop.is_set() and processes:
                processes.pop().terminate()
    if stop.is_set():
        log.info("Interrupted. The same command continues the sweep.")
        return 128 + stop.signal_number
    failed = [
        job.folder.name for job, status in zip(waiting, statuses, strict=True) if status.result()
    ]
    if failed:
        log.error("%d of %d runs failed: %s", len(failed), len(jobs), ", ".join(failed))
    return int(bool(failed))


def _train(job: Job, cores: list[int], processes: list[subprocess.Popen[str]]) -> int:
    if cores:  # The child inherits this thread's cores, so that runs do not fight over caches.
        os.sched_setaffinity(0, cores)
    flags = [f"--{name}={as_text(value)}" for name, value in job.settings.items()]
    command = [sys.executable, "-m", "blade_tpu", "train", f"--workdir={job.folder}", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        processes.append(process)
        for line in process.stderr or []:
            log.info("%s: %s", job.folder.name, line.rstrip())
    return process.returncode
