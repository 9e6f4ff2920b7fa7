"""Writes a run's files in order, in the background."""

import collections
from collections.abc import Callable
from concurrent import futures
from typing import Any

from etils import epath

from blade_tpu.config import Config
from blade_tpu.errors import RunError
from blade_tpu.storage import checkpoints, files, metrics, run_folder
from blade_tpu.training.progress_bar import ProgressBar
from blade_tpu.types import Tree


class Recorder:
    """Only the first host has one. A row is on disk before the checkpoint that follows it."""

    def __init__(self, workdir: epath.Path, config: Config, progress: dict[str, Any]) -> None:
        self._workdir, self._config = workdir, config
        self._thread = futures.ThreadPoolExecutor(1, "recorder")
        self._jobs: collections.deque[futures.Future[None]] = collections.deque()
        step = progress["learner_steps"]
        run_folder.write_config(workdir, config)
        checkpoints.remove_unfinished(workdir)
        self._log = metrics.MetricsLog(workdir, step)
        if step:
            files.write_json(workdir / run_folder.PROGRESS, progress)
        self.bar = ProgressBar(config, progress["frames"])

    def write_row(self, row: metrics.Row) -> None:
        self.bar.show(row)
        self._submit(self._log.write, row)

    def write_evaluation(self, evaluation: dict[str, Any]) -> None:
        folder = self._workdir / "evaluations"
        self._submit(lambda: folder.mkdir(exist_ok=True))
        self._submit(files.write_json, folder / f"{evaluation['frames']}.json", evaluation)

    def save(self, snapshot: Tree, progress: dict[str, Any]) -> None:
        def write() -> None:
            step, keep = progress["learner_steps"], self._config.keep_checkpoints
            checkpoints.save(self._workdir, step, checkpoints.flatten(snapshot), keep)
            files.write_json(self._workdir / run_folder.PROGRESS, progress)

        self.raise_errors(wait=True)  # So that snapshots never pile up in memory.
        self._submit(write)

    def raise_errors(self, wait: bool = False) -> None:
        while self._jobs and (wait or self._jobs[0].done()):
            try:
                self._jobs.popleft().result()
            except OSError as error:
                raise RunError(
                    f"Could not write to {self._workdir}: {error}. Older checkpoints are kept."
                ) from error

    def close(self) -> None:
        """Gives a sound save in flight a moment to finish, even after an error."""
        self.bar.close()
        futures.wait(self._jobs, timeout=5)
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _submit(self, job: Callable[..., None], *arguments: Any) -> None:
        self._jobs.append(self._thread.submit(job, *arguments))
