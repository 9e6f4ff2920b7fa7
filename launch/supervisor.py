"""Gets a job running, and follows it through pre-emptions."""

import dataclasses
import itertools
import signal
from typing import Any

from blade_tpu.errors import InputError, RunError
from blade_tpu.log import log
from launch import remote, vm
from launch.gcloud import Gcloud, GcloudError
from launch.job import Hardware, Job

_MOST_FAILED_POLLS = 30
# A pre-empted job dies a little before its VM's state says why.
_GRACE_POLLS = 4
_TERMINATED = (128 + signal.SIGTERM, -signal.SIGTERM)


@dataclasses.dataclass(frozen=True)
class Launch:
    gcloud: Gcloud
    request: vm.Request
    machine: Hardware
    job: Job
    archive: bytes
    python: str
    coordinator: str | None

    def run(self, watch: bool, retries: int) -> str:
        """Returns the job's state: `running`, or if watched `finished`, `stopped` or `failed`."""
        for attempt in itertools.count(1):
            try:
                self._start()
                return self._follow() if watch and not self.gcloud.dry_run else "running"
            except vm.Lost as loss:
                if not watch or attempt > retries:
                    hint = (
                        f"Gave up after --retries={retries}." if watch else "--watch keeps trying."
                    )
                    raise RunError(f"{loss} {hint}") from None
                log.info("%s Trying again (%d of %d).", loss, attempt, retries)
                self.gcloud.pause()
        raise AssertionError

    def _start(self) -> None:
        vm.provide(self.gcloud, self.request)
        try:
            running = [x for x in remote.statuses(self.gcloud) if x["state"] == "running"]
            if any(
                x["arguments"][: len(self.job.arguments)] != self.job.arguments for x in running
            ):
                raise InputError(
                    f"--name: {self.gcloud.name} is running another job. Stop it first."
                )
            if len(running) == self.machine.hosts:
                log.info("This job is already running.")
                return
            if running:  # Hosts can only start together.
                remote.stop(self.gcloud)
            remote.install(self.gcloud, self.archive, self.python)
            remote.start(self.gcloud, self.job, self.machine, self.coordinator)
        except GcloudError:
            self._raise_if_preempted()
            raise
        log.info("The job is running on %d worker(s).", self.machine.hosts)

    def _is_ready(self) -> bool:
        phase, state = vm.look(self.gcloud, self.request.queued)
        if phase is vm.Phase.LOST:
            raise vm.Lost(f"{self.gcloud.name} is {state}.")
        if phase in (vm.Phase.ABSENT, vm.Phase.UNUSABLE):
            raise RunError(
                f"{self.gcloud.name} is {state}. That is no pre-emption, so it stays so."
            )
        return phase is vm.Phase.READY

    def _raise_if_preempted(self) -> None:
        for _ in range(_GRACE_POLLS):
            self._is_ready()
            self.gcloud.pause()

    def _poll(self) -> list[dict[str, Any]]:
        """Every worker's status. Rides out a repair or a broken network for a while."""
        for _ in range(_MOST_FAILED_POLLS):
            self.gcloud.pause()
            problem = "it is not ready, or not all its workers answer"
            try:
                found = remote.statuses(self.gcloud) if self._is_ready() else []
            except GcloudError as error:
                found, problem = [], str(error)
            if len(found) == self.machine.hosts:
                return found
        raise RunError(f"Lost touch with {self.gcloud.name}, where the job may go on: {problem}")

    def _follow(self) -> str:
        while True:
            found = self._poll()
            states = {status["state"] for status in found}
            if states == {"finished"}:
                return "finished"
            if not states <= {"running", "finished"}:
                break
        if "stopped" not in states:
            self._raise_if_preempted()
        remote.stop(self.gcloud)
        if "stopped" in states:
            return "stopped"
        if states & {"lost", "none"} or any(status["exit"] in _TERMINATED for status in found):
            raise vm.Lost("A worker was restarted.")
        log.error(
            "The job failed, and is not tried again:\n%s", remote.logs(self.gcloud, "all", 20)
        )
        return "failed"
