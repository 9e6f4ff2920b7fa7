"""Gets a job running, and follows it through pre-emptions."""

import contextlib
import dataclasses
import itertools
import signal
from typing import Any

from blade_tpu.errors import InputError, RunError
from blade_tpu.log import log
from launch import remote, vm
from launch.gcloud import Gcloud, GcloudError
from launch.job import Hardware, Job
from launch.states import Phase, look

_MOST_FAILED_POLLS = 30
# A pre-empted job dies a little before its VM's state says why.
_GRACE_POLLS = 4
_SHUT_DOWN = {code for x in (signal.SIGTERM, signal.SIGHUP) for code in (128 + x, -x)}


class _Restarted(RunError):
    """The job is gone, but its VM and disk are sound."""


@dataclasses.dataclass
class Tenure:
    """What this command knows of the present VM, which decides whether it may be deleted.

    Attributes:
        is_ours: It is known to run no other job.
        is_new: This command created it.
        has_started: The job may have started on it.
        earlier_folders: The work folders that earlier jobs left on it.
    """

    is_ours: bool = False
    is_new: bool = False
    has_started: bool = False
    earlier_folders: frozenset[str] = frozenset()

    @property
    def is_unused(self) -> bool:
        return self.is_new and not (self.has_started or self.earlier_folders)


@dataclasses.dataclass
class Launch:
    gcloud: Gcloud
    request: vm.Request
    machine: Hardware
    job: Job
    archive: bytes
    python: str
    coordinator: str | None
    tenure: Tenure = dataclasses.field(default_factory=Tenure)

    def run(self, watch: bool, retries: int) -> str:
        """Returns the job's state: `running`, or if watched `finished`, `stopped` or `failed`."""
        needs_new_vm = self._needs_new_vm()
        for attempt in itertools.count(1):
            try:
                if needs_new_vm:
                    self._replace_vm()
                vm.await_ready(self.gcloud, self.request)
                self._start()
                return self._follow() if watch and not self.gcloud.dry_run else "running"
            except (vm.Lost, _Restarted) as loss:
                if not watch or attempt > retries:
                    hint = (
                        f"Gave up after --retries={retries}." if watch else "--watch keeps trying."
                    )
                    raise RunError(f"{loss} {hint}") from None
                log.info("%s Trying again (%d of %d).", loss, attempt, retries)
                needs_new_vm = isinstance(loss, vm.Lost)
                self.gcloud.pause()
        raise AssertionError

    def _needs_new_vm(self) -> bool:
        seen = look(self.gcloud)
        if not seen.may_hold_files and seen.phase is not Phase.COMING:
            return True
        if seen.phase is Phase.UNUSABLE:
            raise RunError(f"{self.gcloud.name} is {seen}, which cannot be used. Delete it first.")
        if seen.type != self.request.type:
            raise InputError(
                f"--type: {self.gcloud.name} exists as a {seen.type}. Delete it first."
            )
        self.tenure = Tenure(is_ours=seen.phase is Phase.COMING)
        return False

    def _replace_vm(self) -> None:
        if not self.gcloud.dry_run:
            vm.delete(self.gcloud)
        # First, for a request outlives an interrupted gcloud.
        self.tenure = Tenure(is_ours=True, is_new=True)
        try:
            vm.create(self.gcloud, self.request)
        except RunError as error:
            self.tenure.is_ours = "ALREADY_EXISTS" not in str(error)  # Another launch was faster.
            raise

    def _refuse_another_job(self, statuses: list[dict[str, Any]]) -> None:
        if any(x["arguments"][: len(self.job.arguments)] != self.job.arguments for x in statuses):
            self.tenure.is_ours = False
            raise InputError(f"--name: {self.gcloud.name} is running another job. Stop it first.")

    def _start(self) -> None:
        try:
            found = remote.statuses(self.gcloud)
            running = [status for status in found if status["state"] == "running"]
            self._refuse_another_job(running)
            self.tenure.has_started |= bool(running)
            self.tenure.earlier_folders = remote.folders_in(found)
            self.tenure.is_ours = True
            if len(found) != self.machine.hosts and not self.gcloud.dry_run:
                raise InputError(
                    f"--hosts: {self.gcloud.name} has {len(found)}, not {self.machine.hosts}."
                )
            if len(running) == self.machine.hosts:
                log.info("This job is already running.")
                return
            if running:  # Hosts can only start together.
                remote.stop(self.gcloud)
            remote.install(self.gcloud, self.archive, self.python, self.machine.hosts)
            remote.check(self.gcloud, self.job, self.machine)
            self._start_workers()
        except GcloudError:
            self._raise_if_preempted()
            raise
        log.info("The job is running on %d worker(s).", self.machine.hosts)

    def _start_workers(self) -> None:
        """A start may work and lose its answer, so it counts unless a worker denies it."""
        had_started, self.tenure.has_started = self.tenure.has_started, True
        try:
            remote.start(self.gcloud, self.job, self.machine, self.coordinator)
        except (GcloudError, KeyboardInterrupt):
            with contextlib.suppress(GcloudError):
                if any(x["state"] == "none" for x in remote.statuses(self.gcloud)):
                    self.tenure.has_started = had_started
            raise

    def _raise_if_preempted(self) -> None:
        for _ in range(_GRACE_POLLS):
            vm.await_ready(self.gcloud, self.request)
            self.gcloud.pause()

    def _poll(self) -> list[dict[str, Any]]:
        """Every worker's status. Rides out a broken connection for a while."""
        for _ in range(_MOST_FAILED_POLLS):
            self.gcloud.pause()
            vm.await_ready(self.gcloud, self.request)
            problem = "not all its workers answer"
            try:
                found = remote.statuses(self.gcloud)
            except GcloudError as error:
                found, problem = [], str(error)
            if len(found) == self.machine.hosts:
                return found
        raise RunError(f"Lost touch with {self.gcloud.name}: {problem}")

    def _follow(self) -> str:
        while True:
            found = self._poll()
            self._refuse_another_job([status for status in found if "arguments" in status])
            states = {status["state"] for status in found}
            if states == {"finished"}:
                return "finished"
            if not states <= {"running", "finished"}:
                break
        if "stopped" in states:
            remote.stop(self.gcloud)  # Waits for the other workers.
            return "stopped"
        self._raise_if_preempted()
        try:
            remote.stop(self.gcloud)
            if states & {"lost", "none"} or any(x["exit"] in _SHUT_DOWN for x in found):
                raise _Restarted("A worker was restarted.")
            logs = remote.logs(self.gcloud, range(self.machine.hosts))
        except GcloudError:
            self._raise_if_preempted()
            raise
        log.error("The job failed, and is not tried again:\n%s", logs)
        return "failed"
