"""The one training loop."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable
from concurrent import futures
from typing import NamedTuple

import numpy as np
from etils import epath

from blade_tpu.acting.evaluation import Evaluator
from blade_tpu.config import Config, core, merge
from blade_tpu.config.settings import Values, fields_of
from blade_tpu.devices import Devices, fetch_replica
from blade_tpu.errors import InputError
from blade_tpu.learning.learner import Learner
from blade_tpu.log import log
from blade_tpu.storage import checkpoints, files, migrations, run_folder
from blade_tpu.storage.metrics import Row
from blade_tpu.storage.orbax_files import Label
from blade_tpu.training import assembly, fine_tuning, hosts, placement, resume, signals
from blade_tpu.training.recorder import Recorder
from blade_tpu.training.stopwatch import Stopwatch
from blade_tpu.training.tally import Tally
from blade_tpu.training.trainer import Trainer
from blade_tpu.types import EnvSpec

Callback = Callable[[Row], bool]  # Whether to stop.

_SYNC_SECONDS = 0.5  # The host waits for the devices about this often.
_MOST_QUEUED_UPDATES = 100


@dataclasses.dataclass(frozen=True)
class Outcome:
    """How a call to `train` ended.

    Attributes:
        learner: The run's.
        saved: Its newest checkpoint.
        signal_number: The signal that interrupted the run, or 0.
    """

    learner: Learner
    saved: checkpoints.Arrays
    signal_number: int = 0

    @property
    def frames(self) -> int:
        return checkpoints.step_of(self.saved) * self.learner.config.frames_per_update

    @property
    def finished(self) -> bool:
        return bool(self.frames >= self.learner.config.frames)


class _Vote(NamedTuple):
    """One host's view at a sync. Any host can stop the run, and the first one's clock counts."""

    signal_number: int
    log: bool
    save: bool
    stride: int


def train(
    typed: Values, workdir: str | os.PathLike[str], callback: Callback | None = None
) -> Outcome:
    """Trains until `frames`. If `workdir` holds a run already, it resumes."""
    began, folder = time.monotonic(), files.folder_path(workdir)
    config = _agreed(folder, typed)
    devices = placement.start_devices(config)
    config = placement.with_num_envs(config, devices)
    learner = assembly.build_learner(config, devices.platform)
    assembly.check_size(learner)
    with contextlib.ExitStack() as stack:
        stack.enter_context(signals.second_signal_kills())
        stop = stack.enter_context(signals.stop_requests())
        saved, start = hosts.from_leader(lambda: _open(stack, folder, learner))
        step = checkpoints.step_of(saved) if saved else 0
        frames = step * config.frames_per_update
        if saved and frames >= config.frames:
            log.info("The run in %s is already finished, at %s frames.", folder, f"{frames:,}")
            return Outcome(learner, saved)
        tally, recorder = Tally.start(config, learner.agent.spec, saved), None
        if hosts.is_leader():
            log.info(_opening_line(config, learner.agent.spec, devices, frames))
            if start:
                config = config.replace(init_checkpoint=start.checkpoint)
                log.info("Starting from %s: %s.", start.checkpoint, ", ".join(config.init_parts))
            resume.explain(config, typed, is_new=not saved)
            recorder = Recorder(folder, config, tally.progress(step))
            stack.callback(recorder.close)
        trainer = Trainer(learner, devices, saved, start.arrays if start else None)
        stack.callback(trainer.close)
        watch = stack.enter_context(Stopwatch().listening())
        began -= float(saved["seconds"]) if saved else 0
        loop = _Loop(trainer, tally, recorder, stop, watch, began, callback)
        if start:
            loop.save(Label(0))  # From here on, a resume does not need the source.
        del saved, start
        outcome = loop.run()
    ending = "Finished" if outcome.finished else "Interrupted. The same command resumes. Saved"
    log.info("%s at %s frames in %s.", ending, f"{outcome.frames:,}", folder)
    return outcome


def _agreed(folder: epath.Path, typed: Values) -> Config:
    """Only the first host can read the stored settings, so the hosts must meet before that."""
    if typed.get("num_hosts", 1) == 1:
        return resume.continued(folder, typed)
    machine = Config(**{name: typed[name] for name in typed.keys() & fields_of(core.Devices)})
    placement.split_cpu(machine)
    hosts.join(machine)
    known = hosts.from_leader(lambda: resume.continued(folder, typed).typed)
    given = {name: value for name, value in typed.items() if name != "num_envs"}
    return assembly.checked(Config(**known | given))


def _open(
    stack: contextlib.ExitStack, folder: epath.Path, learner: Learner
) -> tuple[checkpoints.Arrays | None, fine_tuning.Start | None]:
    """The newest checkpoint, or else what another run gives."""
    # A source that does not fit is refused before the folder is made.
    start = None if checkpoints.has_saved(folder) else fine_tuning.start(learner)
    stack.enter_context(run_folder.claim(folder))
    saved = checkpoints.restore(folder, set_aside=True)
    if saved and merge.differences(run_folder.read_config(folder), learner.config):
        raise InputError(f"--workdir: another process has just trained another run in {folder}.")
    return (saved, None) if saved else (None, start or fine_tuning.start(learner))


def _opening_line(config: Config, spec: EnvSpec, devices: Devices, frames: int) -> str:
    return (
        f"{f'Resuming at {frames:,} frames:' if frames else 'Training'} {config.method} on "
        f"{config.env} ({config.regime}, noise {config.noise}), {config.num_envs} environments, "
        f"{len(devices.all_learners)} {devices.platform} learner device(s). "
        f"The {config.torso} torso reads {', '.join(map(str, spec.parts))}"
        + "".join(f"; {name} is left out" for name in spec.left_out)
        + "."
    )


@dataclasses.dataclass
class _Loop:
    trainer: Trainer
    tally: Tally
    recorder: Recorder | None
    stop: signals.StopRequest
    watch: Stopwatch
    began: float
    callback: Callback | None

    def run(self) -> Outcome:
        trainer, config = self.trainer, self.trainer.learner.config
        evaluator = Evaluator(trainer.actor, trainer.devices.actors[0])
        logged = saved = time.monotonic()
        stride, working_seconds = 1, 0.0
        while True:
            last_step = self._next_multiple(config.frames, after=0)
            log_step = self._next_multiple(config.log_frames, trainer.step)
            eval_step = self._next_multiple(config.eval_frames, trainer.step)
            keep_step = self._next_multiple(config.keep_frames, trainer.step)
            count = int(min(stride, min(last_step, log_step, eval_step, keep_step) - trainer.step))
            self._advance(count)
            lap, now = self.watch.lap(), time.monotonic()
            working_seconds += lap
            span = min(_SYNC_SECONDS, config.log_seconds, config.checkpoint_seconds)
            votes = hosts.gather(
                _Vote(
                    self.stop.signal_number,
                    log=now - logged >= config.log_seconds,
                    save=now - saved >= config.checkpoint_seconds,
                    stride=max(1, min(int(span * count / lap), 2 * stride, _MOST_QUEUED_UPDATES)),
                )
            )
            stride, finished = votes[0].stride, trainer.step == last_step
            signal_number = 0 if finished else max(vote.signal_number for vote in votes)
            label = Label(trainer.step, permanent=trainer.step == keep_step)
            ends = finished or bool(signal_number)
            save = votes[0].save or ends or label.permanent
            if save or votes[0].log or trainer.step in (log_step, eval_step):
                scores = self._evaluate(evaluator) if trainer.step == eval_step else {}
                row = self.tally.take_row(trainer.step, self._seconds(), working_seconds)
                label = label._replace(score=scores.get("eval_score"))
                is_best, is_stopped = self._report(row | scores)
                save, ends = save or is_best, ends or is_stopped
                logged, working_seconds = now, 0.0
            if ends:
                return self._end(label, signal_number)
            if save:
                self.save(label)
                saved = time.monotonic()

    def _report(self, row: Row) -> tuple[bool, bool]:
        """Whether the row has the best evaluation yet, and whether any host's callback stops."""
        if self.recorder:
            self.recorder.write_row(row)
        is_best = bool(self.recorder and self.recorder.is_best(row.get("eval_score")))
        stops = False
        if self.callback:
            stops = self.callback(dict(row))
            self.watch.lap()  # Not training time.
        answers = hosts.gather((is_best, stops))
        return answers[0][0], any(stops for _, stops in answers)

    def _end(self, label: Label, signal_number: int) -> Outcome:
        saved = self.save(label)
        hosts.from_leader(functools.partial(self._raise_errors, wait=True))
        return Outcome(self.trainer.learner, saved, signal_number)

    def _seconds(self) -> float:
        return time.monotonic() - self.began

    def _next_multiple(self, interval: int, after: int) -> float:
        """The first update at or past the next multiple of `interval` frames."""
        if not interval:
            return np.inf
        per_update = self.tally.config.frames_per_update
        return -(-(after * per_update // interval + 1) * interval // per_update)

    def _raise_errors(self, wait: bool = False) -> None:
        if self.recorder:
            self.recorder.raise_errors(wait)

    def _advance(self, count: int) -> None:
        first = self.trainer.step + 1
        for step, report in enumerate(self.trainer.advance(count, self._raise_errors), start=first):
            self.tally.add(report, step)
        self._raise_errors()
        if self.recorder:
            self.recorder.bar.move_to(self.trainer.step * self.tally.config.frames_per_update)

    def _evaluate(self, evaluator: Evaluator) -> dict[str, float]:
        """Every host plays the same episodes, so that none waits long for another."""
        params, step = fetch_replica(self.trainer.state.target_params), self.trainer.step
        try:
            evaluation = evaluator.run(params, self.tally.config.eval_episodes, step, self.stop)
        except futures.CancelledError:
            return {}
        finally:
            self.watch.lap()  # Not training time.
        if self.recorder:
            self.recorder.write_evaluation(evaluation)
        return {"eval_score": evaluation["mean_score"]}

    def save(self, label: Label) -> checkpoints.Arrays:
        snapshot = self.trainer.snapshot() | {
            "totals": self.tally.totals,
            "places": self.tally.coverage and self.tally.coverage.state(),
            "seconds": self._seconds(),
            migrations.MARK: run_folder.FORMAT_VERSION,
        }
        arrays = checkpoints.flatten(snapshot)
        if self.recorder:
            self.recorder.save(arrays, label, self.tally.progress(label.step))
        return arrays
