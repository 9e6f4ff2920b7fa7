"""Plans a grid of runs, and trains each in a process of its own."""

import contextlib
import dataclasses
import hashlib
import os
import queue
import subprocess
import sys
import urllib.parse
from collections.abc import Mapping, Sequence
from concurrent import futures
from typing import Any

import jax
from etils import epath

from blade_tpu import devices
from blade_tpu.config import Config, merge, registry
from blade_tpu.config.settings import Values, as_flags, as_text
from blade_tpu.errors import InputError
from blade_tpu.log import log
from blade_tpu.storage import progress, run_folder
from blade_tpu.tools import grid
from blade_tpu.training import assembly, resume, signals

_ALWAYS_NAMED = ("method", "noise", "regime")
_LONGEST_VALUE = 48


@dataclasses.dataclass(frozen=True)
class Job:
    folder: epath.Path
    settings: Values
    finished: bool


def leave_accelerators_alone() -> None:
    """Only one process can hold a TPU, and importing an environment's library may start JAX."""
    jax.config.update("jax_platforms", "cpu")


def plan(workdir: epath.Path, axes: Mapping[str, Sequence[Any]]) -> list[Job]:
    """A run that `workdir` holds already keeps its folder, even if the grid has grown."""
    if run_folder.is_run(workdir):
        raise InputError(f"--workdir: {workdir} is a single run. Name another folder.")
    varied = [name for name, values in axes.items() if len(set(values)) > 1]
    stored, jobs = _stored_runs(workdir), {}
    for typed in grid.configs(axes):
        config = assembly.checked(typed)
        for name in config.settings.keys() - config.experiment.keys():
            if name in varied and not config.outdated_by({name: None}):
                raise InputError(f"--{name} does not change the experiment. Give it one value.")
        named = workdir / _name(config, varied)
        if config.init_from:  # Settings follow the source, which a stored run no longer needs.
            config = resume.continued(named, typed.typed)
        folder = _folder_of(config, named, stored)
        frames = (stored[folder] if folder in stored and "frames" not in axes else config).frames
        saved = progress.read(folder) if folder in stored else None
        given = typed.typed.keys() | config.outdated_by(typed.typed)
        is_same = folder in stored and not _changes(stored[folder], config) & given
        finished = is_same and (saved or {}).get("frames", 0) >= frames
        # A user's method may read a setting that it does not declare.
        unused = config.unused if config.method in registry.BUILT_IN["method"] else {}
        settings = {name: value for name, value in typed.typed.items() if name not in unused}
        jobs[folder] = Job(folder, settings, finished)
    return list(jobs.values())


def _stored_runs(workdir: epath.Path) -> dict[epath.Path, Config]:
    stored = {}
    for path in sorted(workdir.glob(f"*/{run_folder.CONFIG}")):
        with contextlib.suppress(InputError):  # It fails alone, when its turn comes.
            stored[path.parent] = run_folder.read_config(path.parent)
    return stored


def _changes(stored: Config, config: Config) -> set[str]:
    return merge.differences(stored, config).keys() - (
        {"num_envs"} if not config.num_envs else set()
    )


def _folder_of(config: Config, named: epath.Path, stored: dict[epath.Path, Config]) -> epath.Path:
    """The stored run with these settings, or else `named`, which resumes as `blade train` does."""
    alike = {path: _changes(x, config) for path, x in stored.items() if x.seed == config.seed}
    exact = (path for path in sorted(alike, key=named.__ne__) if not alike[path])
    return next(exact, named)


def _short(text: str) -> str:
    """A folder's name has at most 255 bytes, and a value may be a path."""
    digest = hashlib.sha256(os.fsencode(text)).hexdigest()[:6]
    return text if len(text) <= _LONGEST_VALUE else f"{digest}~{text[-_LONGEST_VALUE:]}"


def _name(config: Config, varied: Sequence[str]) -> str:
    parts = [getattr(config, name) for name in _ALWAYS_NAMED]
    others = sorted(set(varied) & config.settings.keys() - {*_ALWAYS_NAMED, "seed"})
    parts += [f"{name}={_short(as_text(getattr(config, name)))}" for name in others]
    return urllib.parse.quote(
        "-".join([*parts, f"seed{config.seed}"]), safe="=,", errors="surrogateescape"
    )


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
    asked = set()

    with signals.stop_requests() as stop, futures.ThreadPoolExecutor(at_once) as threads:

        def train(job: Job) -> int:
            own_cores = free_cores.get()
            try:
                return 0 if stop.is_set() else _train(job, own_cores, processes)
            finally:
                free_cores.put(own_cores)

        statuses = [threads.submit(train, job) for job in waiting]
        while futures.wait(statuses, timeout=0.2).not_done:
            for process in processes if stop.is_set() else []:
                if stop.is_repeated:
                    process.kill()
                elif process not in asked:
                    process.send_signal(signals.ASK_ONLY)
                    asked.add(process)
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
    flags = as_flags(job.settings)
    command = [sys.executable, "-m", "blade_tpu", "train", f"--workdir={job.folder}", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, errors="replace") as process:
        processes.append(process)
        for line in process.stderr or []:
            log.info("%s: %s", job.folder.name, line.rstrip())
    return process.returncode
