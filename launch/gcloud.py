"""The only place that runs gcloud."""

import dataclasses
import shlex
import subprocess
import time
from collections.abc import Callable

from blade_tpu.errors import InputError, RunError

_SSH_FAILED = 255
_ATTEMPTS = 3
_TIMEOUT_SECONDS = 3600


class GcloudError(RunError):
    def __init__(self, command: list[str], status: int, output: str) -> None:
        super().__init__(f"gcloud {' '.join(command[1:5])} failed ({status}): {output.strip()}")
        self.status, self.output = status, output


@dataclasses.dataclass(frozen=True)
class Gcloud:
    """Commands about one VM. A dry run prints each of them, and returns no output."""

    program: str
    project: str | None
    zone: str
    name: str
    dry_run: bool
    poll_seconds: float
    wait_seconds: float

    def call(self, *arguments: str) -> str:
        command = [
            self.program,
            *arguments,
            *([f"--project={self.project}"] if self.project else []),
        ]
        if self.dry_run:
            print(shlex.join(command))
            return ""
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
            )
        except FileNotFoundError:
            raise InputError(
                f"--gcloud: {self.program} was not found. Install the Cloud CLI."
            ) from None
        except subprocess.TimeoutExpired:
            raise GcloudError(command, -1, f"no answer in {_TIMEOUT_SECONDS} s") from None
        if done.returncode:
            raise GcloudError(command, done.returncode, done.stdout + done.stderr)
        return done.stdout

    def tpus(self, *arguments: str) -> str:
        return self.call("compute", "tpus", *arguments, f"--zone={self.zone}")

    def ssh(self, script: str, worker: int | str = "all") -> str:
        """A broken connection runs `script` again, so it must be safe to repeat."""
        arguments = ("tpu-vm", "ssh", self.name, f"--worker={worker}", f"--command={script}")
        return self._repeated(arguments, lambda status: status == _SSH_FAILED)

    def scp(self, source: str, target: str, worker: int) -> None:
        """One worker at a time, because gcloud needs an ssh-agent to copy to several."""
        self._repeated(("tpu-vm", "scp", source, target, f"--worker={worker}"), lambda _: True)

    def _repeated(self, arguments: tuple[str, ...], may_pass: Callable[[int], bool]) -> str:
        for _ in range(_ATTEMPTS - 1):
            try:
                return self.tpus(*arguments)
            except GcloudError as error:
                if not may_pass(error.status):
                    raise
            self.pause()
        return self.tpus(*arguments)

    def pause(self) -> None:
        time.sleep(self.poll_seconds)
