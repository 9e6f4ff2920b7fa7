"""Reads runs, and groups those that differ only by their seed."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath

from blade_tpu.analysis import columns
from blade_tpu.config import Config
from blade_tpu.config.settings import as_text
from blade_tpu.errors import InputError
from blade_tpu.log import log
from blade_tpu.storage import progress, run_folder

RESULTS = ("eval_score", "rooms_total", "episode_return", "rooms_per_episode", "all_rooms_rate")
PLACES = ("places_total", "places_per_episode")
USUAL = ("frames", "episodes", *RESULTS, *PLACES)
_DEEPEST = 3


@dataclasses.dataclass(frozen=True)
class Run:
    """One run. `columns` hold NaN where a row lacks a metric, and `progress` may be empty."""

    name: str
    folder: epath.Path
    config: Config
    columns: dict[str, np.ndarray]
    progress: dict[str, Any]

    @property
    def frames(self) -> int:
        return int(self.columns["frames"][-1])

    @functools.cached_property
    def task(self) -> tuple[str, ...]:
        """The words for its world, and then its regime. Runs of one task are rivals."""
        config = self.config
        words = {"noise": config.noise} | config.family.variant(config)
        parts = [config.env, *(f"{name} {x}" for name, x in words.items()), config.regime]
        return tuple(map(readable, parts))

    @property
    def world(self) -> str:
        return ", ".join(self.task[:-1])

    def has(self, metric: str) -> bool:
        return metric in self.columns


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """The seeds of one experiment.

    Attributes:
        label: The method, and whatever else sets it apart.
        runs: One for each seed, in their order.
        copies: Further runs of those seeds, which no statistic counts.
    """

    label: str
    runs: list[Run]
    copies: list[Run]

    @property
    def config(self) -> Config:
        return self.runs[0].config

    @property
    def task(self) -> tuple[str, ...]:
        return self.runs[0].task

    def having(self, metric: str) -> list[Run]:
        return [run for run in self.runs if run.has(metric)]


def readable(text: str) -> str:
    """A file's name need not be UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def read(folder: epath.Path, name: str = "", wanted: Sequence[str] | None = USUAL) -> Run:
    """Keeps those of the `wanted` metrics that the run has logged. None means all."""
    config, saved = run_folder.read_config(folder), progress.read(folder) or {}
    logged = columns.read(folder, wanted or ["frames", *columns.names(folder)])
    return Run(readable(name or folder.name), folder, config, logged, saved)


def _run_folders(folder: epath.Path, depth: int) -> Iterator[epath.Path]:
    if run_folder.is_run(folder):
        yield folder
    elif depth and folder.is_dir():
        for child in sorted(folder.iterdir()):
            yield from _run_folders(child, depth - 1)


def find(workdir: epath.Path, wanted: Sequence[str] | None = USUAL) -> list[Run]:
    """The runs in or below `workdir` that have logged a row."""
    found = []
    for folder in _run_folders(workdir, _DEEPEST):
        try:
            run = read(folder, "/".join(folder.parts[len(workdir.parts) :]), wanted)
        except InputError as error:
            log.warning("Leaving out %s: %s", folder, error)
            continue
        if run.has("frames"):
            found.append(run)
        else:
            log.warning("Leaving out %s: it has no metrics yet.", folder)
    if not found:
        raise InputError(f"There is no run with metrics in {workdir}.")
    return found


def _deviates(config: Config, name: str) -> bool:
    if name == "num_envs":
        return bool(config.num_envs != config.batch_size)
    chosen = {x: getattr(config, x) for x in {"env", "method", "noise", "regime", "torso"} - {name}}
    return bool(getattr(config, name) != getattr(Config(**chosen), name, None))


def _telling_settings(experiments: Iterable[Run]) -> dict[str, set[str]]:
    """For each method, the settings that it changes and that differ between rivals in a task."""
    by_task, telling = collections.defaultdict(list), collections.defaultdict(set)
    for run in experiments:
        by_task[run.task].append(run.config)
    for rivals in by_task.values():
        for name in {name for config in rivals for name in config.experiment} - {"method", "seed"}:
            if len({getattr(config, name, None) for config in rivals}) > 1:
                for config in rivals:
                    if name in config.settings and _deviates(config, name):
                        telling[config.method].add(name)
    return telling


def group(runs: Iterable[Run]) -> list[Group]:
    """A variant of a method has the same label in every task. Of a seed, the longest run counts."""
    by_experiment = collections.defaultdict(list)
    for run in runs:
        settings = frozenset((run.config.experiment | {"seed": 0}).items())
        by_experiment[run.task, settings].append(run)
    telling = _telling_settings(members[0] for members in by_experiment.values())
    groups = []
    for members in by_experiment.values():
        config = members[0].config
        details = [
            f"{name}={as_text(value)}"
            for name, value in config.experiment.items()
            if name in telling[config.method]
        ]
        by_seed: dict[int, Run] = {}
        copies = []
        for run in sorted(members, key=lambda run: (run.config.seed, -run.frames)):
            if (counted := by_seed.setdefault(run.config.seed, run)) is not run:
                log.warning("Not counting %s: it repeats the seed of %s.", run.name, counted.name)
                copies.append(run)
        label = readable(" ".join([config.method, *details]))
        groups.append(Group(label, list(by_seed.values()), copies))
    return groups
