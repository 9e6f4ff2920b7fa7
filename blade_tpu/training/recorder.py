"""Writes a run's files in order, in the background."""

import collections
import math
from collections.abc import Callable
from concurrent import futures
from typing import Any

from etils import epath

from blade_tpu.config import Config
from blade_tpu.errors import RunError
from blade_tpu.storage import checkpoints, evaluations, metrics, run_folder
from blade_tpu.storage.orbax_files import Label
from blade_tpu.storage.progress import write as write_progress
from blade_tpu.training.progress_bar import ProgressBar


class Recorder:
    """Only the first host has one. A row is on disk before the checkpoint that follows it."""

    def __init__(self, workdir: epath.Path, config: Config, progress: dict[str, Any]) -> None:
        self._workdir, self._config = workdir, config
        self._thread = futures.ThreadPoolExecutor(1, "recorder")
        self._jobs: collections.deque[futures.Future[None]] = collections.deque()
        self._saving: list[futures.Future[None]] = []
        self._failure: Exception | None = None
        self._rows: collections.deque[metrics.Row] = collections.deque()
        step = progress["learner_steps"]
        metrics.rows_until(workdir, step)  # A damaged log is refused before anything is written.
        run_folder.write_config(workdir, config)
        write_progress(workdir, progress)  # Before any result, so that a restart knows them.
        checkpoints.remove_unfinished(workdir)
        best = checkpoints.best(workdir)
        self._best_score = -math.inf if best is None or best.score is None else best.score
        self._log = metrics.MetricsLog(workdir, step)
        self.bar = ProgressBar(config, progress["frames"])

    def write_row(self, row: metrics.Row) -> None:
        self.bar.show(row)
        self._rows.append(row)
        self._submit(self._write_waiting_rows)

    def write_evaluation(self, evaluation: dict[str, Any]) -> None:
        self._submit(evaluations.write_from_training, self._workdir, evaluation)

    def is_best(self, score: float | None) -> bool:
        return score is not None and score >= self._best_score

    def save(self, arrays: checkpoints.Arrays, label: Label, progress: dict[str, Any]) -> None:
        def write() -> None:
            checkpoints.save(self._workdir, label, arrays, self._config.keep_checkpoints)
            write_progress(self._workdir, progress)

        if label.score is not None:
            self._best_score = max(self._best_score, label.score)
        futures.wait(self._saving)  # So that snapshots never pile up in memory.
        self.raise_errors()
        self._submit(write)
        self._saving = [self._jobs[-1]]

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

    def _write_waiting_rows(self) -> None:
        """After an outage, one upload catches up."""
        if rows := [self._rows.popleft() for _ in range(len(self._rows))]:
            self._log.write(*rows)

    def _submit(self, job: Callable[..., None], *arguments: Any) -> None:
        def unless_one_failed() -> None:
            if self._failure:  # It would leave a gap in the logs, or sit out the outage again.
                raise self._failure
            try:
                job(*arguments)
            except Exception as error:
                self._failure = error
                raise

        self._jobs.append(self._thread.submit(unless_one_failed))
