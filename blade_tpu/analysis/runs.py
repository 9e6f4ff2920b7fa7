"""Reads runs, and groups those that differ only by their seed."""

import collections
import dataclasses
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from etils import epath

from blade_tpu.config import Config
from blade_tpu.config.settings import as_text
from blade_tpu.errors import InputError
from blade_tpu.log import log
from blade_tpu.storage import metrics, progress, run_folder

PER_EPISODE = ("episode_return", "rooms_per_episode", "all_rooms_rate")
RESULTS = ("eval_score", "rooms_total", *PER_EPISODE)
_COLUMNS = ("frames", "episodes", *RESULTS)
_DEEPEST = 3


@dataclasses.dataclass(frozen=True)
class Run:
    """One run. `columns` hold NaN where a row lacks a metric, and `progress` may be empty."""

    name: str
    config: Config
    columns: dict[str, np.ndarray]
    progress: dict[str, Any]

    @property
    def frames(self) -> int:
        return int(self.columns["frames"][-1])

    def has(self, metric: str) -> bool:
        return bool(np.isfinite(self.columns[metric]).any())

    def mean(self, metric: str, after: float, until: float) -> float:
        """A per-episode metric over the rows that end in (after, until]. NaN without episodes."""
        frames, episodes = self.columns["frames"], self.columns["episodes"]
        rows = (frames > after) & (frames <= until) & np.isfinite(self.columns[metric])
        return (
            np.average(self.columns[metric][rows], weights=episodes[rows]) if rows.any() else np.nan
        )

    def final(self, metric: str) -> float:
        """The last value, or for a per-episode metric its mean over the last tenth of the run."""
        if not self.has(metric):
            return np.nan
        frames, values = self.series(metric)
        if metric in PER_EPISODE:
            return self.mean(metric, 0.9 * frames[-1], frames[-1])
        return float(values[-1])

    def series(self, metric: str, points: int = 100) -> tuple[np.ndarray, np.ndarray]:
        """Frames and values. Per-episode metrics are averaged down to `points` of them."""
        known = np.isfinite(self.columns[metric])
        frames, values = self.columns["frames"][known], self.columns[metric][known]
        if metric not in PER_EPISODE or len(frames) <= points:
            return frames, values
        starts = np.linspace(0, len(frames), points + 1).astype(int)
        episodes = self.columns["episodes"][known]
        totals, counts = (np.add.reduceat(x, starts[:-1]) for x in (values * episodes, episodes))
        return frames[starts[1:] - 1], totals / counts


@dataclasses.dataclass(frozen=True)
class Group:
    """Seeds of one experiment. `label` is the method and whatever else sets it apart."""

    label: str
    runs: list[Run]

    @property
    def config(self) -> Config:
        return self.runs[0].config

    def totals(self, name: str) -> np.ndarray:
        """An array of `progress.json`, with a row for each run that has saved one."""
        return np.array([run.progress[name] for run in self.runs if name in run.progress])


def readable(text: str) -> str:
    """A file's name need not be UTF-8."""
    return os.fsencode(text).decode(errors="backslashreplace")


def read(folder: epath.Path, name: str = "") -> Run:
    table = metrics.read_columns(folder, _COLUMNS)
    config, saved = run_folder.read_config(folder), progress.read(folder) or {}
    return Run(readable(name or folder.name), config, table, saved)


def _run_folders(folder: epath.Path, depth: int) -> Iterator[epath.Path]:
    if run_folder.is_run(folder):
        yield folder
    elif depth and folder.is_dir():
        for child in sorted(folder.iterdir()):
            yield from _run_folders(child, depth - 1)


def find(workdir: epath.Path) -> list[Run]:
    """The runs in or below `workdir` that have logged a row."""
    found = []
    for folder in _run_folders(workdir, _DEEPEST):
        try:
            run = read(folder, "/".join(folder.parts[len(workdir.parts) :]))
        except InputError as error:
            log.warning("Leaving out %s: %s", folder, error)
            continue
        if len(run.columns["frames"]):
            found.append(run)
        else:
            log.warning("Leaving out %s: it has no metrics yet.", folder)
    if not found:
        raise InputError(f"--workdir: there is no run with metrics in {workdir}.")
    return found


def world(config: Config) -> str:
    """The title of a figure. Runs of one world share it."""
    words = {"noise": config.noise} | config.family.variant(config)
    return readable(", ".join([config.env, *(f"{name} {x}" for name, x in words.items())]))


def group(runs: Iterable[Run]) -> list[Group]:
    """Groups the runs of one world."""
    by_settings = collections.defaultdict(list)
    for run in runs:
        by_settings[frozenset((run.config.experiment | {"seed": 0}).items())].append(run)
    configs = [members[0].config for members in by_settings.values()]

    def deviates(config: Config, name: str) -> bool:
        if name == "num_envs":
            return bool(config.num_envs != config.batch_size)
        chosen = {
            x: getattr(config, x) for x in {"env", "method", "noise", "regime", "torso"} - {name}
        }
        return bool(getattr(config, name) != getattr(Config(**chosen), name, None))

    def label(config: Config) -> str:
        rivals = [other for other in configs if other.regime == config.regime]
        details = [
            f"{name}={as_text(value)}"
            for name, value in config.experiment.items()
            if name not in ("method", "seed")
            and len({getattr(other, name, None) for other in rivals}) > 1
            and any(
                name in other.settings and deviates(other, name)
                for other in rivals
                if other.method == config.method
            )
        ]
        return readable(" ".join([config.method, *details]))

    return [Group(label(members[0].config), members) for members in by_settings.values()]
