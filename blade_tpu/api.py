"""Training and opening runs from Python."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd

from blade_tpu.config import Config, registry
from blade_tpu.envs import catalog
from blade_tpu.errors import InputError
from blade_tpu.storage import choice, files, metrics, run_folder
from blade_tpu.trained.run import Policy, TrainedRun
from blade_tpu.training import assembly, fit, hosts, loop


class Result:
    """A run as `train` left it. Later training in its folder changes nothing here.

    Attributes:
        finished: False if a signal or the callback stopped the run early.
        frames: Of its newest checkpoint.
        signal_number: The signal that stopped it, or 0.
        metrics: Every row of the run, also from before a resume.
    """

    def __init__(self, outcome: loop.Outcome, rows: list[metrics.Row]) -> None:
        self.finished, self.frames = outcome.finished, outcome.frames
        self.signal_number, self.metrics = outcome.signal_number, pd.DataFrame(rows)
        self._outcome = outcome

    def __repr__(self) -> str:
        return f"Result(finished={self.finished}, frames={self.frames:_})"

    @functools.cached_property
    def run(self) -> TrainedRun:
        learner = self._outcome.learner
        return TrainedRun(learner, assembly.learner_state(learner, self._outcome.saved))

    def policy(self, count: int = 1, seed: int = 0) -> Policy:
        return self.run.policy(count, seed)


def train(
    config: Config,
    workdir: str | os.PathLike[str],
    callback: Callable[[metrics.Row], object] | None = None,
) -> Result:
    """Trains until `frames`. A run in `workdir` resumes, with its own values for what is unset.

    `callback` gets each row of metrics. If it returns True or raises, the run is saved and stops.
    """
    if not (callback is None or callable(callback)):
        raise InputError(f"callback must be a function of one row, got {callback!r}.")
    errors: list[Exception] = []

    def stops(row: metrics.Row) -> bool:
        try:
            answer = callback(row) if callback else None
        except Exception as error:
            errors.append(error)
            return True
        # Only a truth value stops, so that a callback may return what it has plotted or logged.
        return isinstance(answer, bool | np.bool_) and bool(answer)

    outcome = loop.train(config.typed, workdir, stops)
    rows = hosts.from_leader(lambda: metrics.read_rows(files.folder_path(workdir)))
    if errors:  # Only now, when no other host waits for this one.
        raise errors[0]
    return Result(outcome, rows)


def load(
    workdir: str | os.PathLike[str],
    plugin: str = "",
    checkpoint: str | int = choice.LATEST,
    **conditions: Any,
) -> TrainedRun:
    """Opens one of a run's checkpoints.

    Args:
        workdir: The run's folder.
        plugin: A folder never chooses code to run, so a component of your own needs this again.
        checkpoint: "latest", the newest sound one; "best", by evaluation; or a learner step.
        **conditions: Another `seed`, `noise` or setting of the noise, to evaluate under.
    """
    folder = files.folder_path(workdir)
    stored = run_folder.read_config(folder).replace(plugin=plugin, _strict=True)
    config = _under(assembly.checked(stored), conditions)
    saved = choice.read(folder, checkpoint)
    learner = assembly.build_learner(config, jax.default_backend())
    return TrainedRun(learner, assembly.learner_state(learner, saved))


def _under(trained: Config, conditions: dict[str, Any]) -> Config:
    given = {name: value for name, value in conditions.items() if value is not None}
    config = catalog.resolve(trained.replace(**given))
    allowed = ["seed", "noise", *registry.settings_of(config.components["noise"])]
    if others := given.keys() - allowed:
        raise InputError(
            f"--{min(others)} is not a setting of --noise={config.noise}. "
            f"An evaluation can change --{', --'.join(allowed)}."
        )
    if change := fit.difference(trained, config):
        raise InputError(
            f"--noise={config.noise} changes the agent's {change}. "
            f"Choose a noise that keeps them, or train with this one."
        )
    return config
