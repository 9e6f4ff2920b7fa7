"""Runs as one DataFrame, for a user's own analysis."""

import os

import pandas as pd

from blade_tpu.analysis import runs
from blade_tpu.config.settings import as_text
from blade_tpu.storage import files


def _rows(run: runs.Run) -> pd.DataFrame:
    settings = {
        name + "_setting" * run.has(name): as_text(value) if isinstance(value, tuple) else value
        for name, value in run.config.settings.items()
    }
    names = {"run": run.name, "task": ", ".join(run.task)}
    return pd.DataFrame(names | run.columns | settings | names).astype({"frames": int})


def read(workdir: str | os.PathLike[str]) -> pd.DataFrame:
    """Every row of every run in or below `workdir`.

    The columns are `run`, `task`, the metrics and the settings, with NaN where one does not apply.
    A setting with the name of one of its run's metrics gets a suffix, as in `frames_setting`.
    """
    found = runs.find(files.folder_path(workdir), wanted=None)
    return pd.concat(map(_rows, found), ignore_index=True)
