"""Runs on each TPU worker, from its home folder, on the system's Python 3.10 and no packages.

gcloud repeats a command whose connection broke, so every verb is safe to run twice.
"""

import contextlib
import fcntl
import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

BASE = pathlib.Path("blade_job")
CODE, VENV, LOG = BASE / "code", BASE / "venv", BASE / "log.txt"
STATUS_MARK = "BLADE_STATUS "
_RECORD, _PID, _EXIT, _STOPPED = (BASE / name for name in ("job.json", "pid", "exit", "stopped"))
_STOP_SECONDS = 600  # A last save may have to sit out a bucket's outage.


@contextlib.contextmanager
def _one_at_a_time() -> Iterator[None]:
    with open(BASE / "lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _is_running() -> bool:
    """The job holds this lock while it lives. A process id alone could have been reused."""
    with open(BASE / "running", "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _write(path: pathlib.Path, text: str) -> None:
    path.with_suffix(".partial").write_text(text)
    path.with_suffix(".partial").replace(path)


def _record() -> dict[str, Any]:
    return json.loads(_RECORD.read_text()) if _RECORD.exists() else {}


def _holds_something(workdir: str) -> bool:
    folder = os.path.expanduser(workdir)
    return os.path.isdir(folder) and bool(os.listdir(folder))


def _environment() -> dict[str, str]:
    paths = [str(CODE.resolve()), *filter(None, [os.getenv("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}


def setup(python: str) -> None:
    with _one_at_a_time():
        uv = shutil.which("uv") or str(BASE / "uv/bin/uv")
        if not os.path.exists(uv):
            subprocess.run(
                [sys.executable, "-m", "pip", "install", "--target", BASE / "uv", "uv"], check=True
            )
        if not (VENV / "bin/python").exists():
            subprocess.run([uv, "venv", "--quiet", "--clear", "--python", python, VENV], check=True)
        install = ["pip", "install", "--quiet", "--python", str(VENV / "bin/python")]
        subprocess.run([uv, *install, "--requirement", CODE / "requirements.txt"], check=True)


def check(platform: str, cores: str, workdir: str) -> None:
    """Fails unless JAX sees the expected cores, and the work folder can be written."""
    with _one_at_a_time():
        command = [
            str(VENV / "bin/python"),
            str(CODE / "launch/check.py"),
            platform,
            cores,
            workdir,
        ]
        sys.exit(int(subprocess.run(command, env=_environment()).returncode != 0))


def start(token: str, workdir: str, *arguments: str) -> None:
    """`token` names one launch, so that a repeated command never starts a second job."""
    with _one_at_a_time():
        if _record().get("token") == token:
            return
        if _is_running():
            sys.exit("Another job is running here. Stop it first.")
        for old in (_PID, _EXIT, _STOPPED):
            old.unlink(missing_ok=True)
        with open(BASE / "running", "w") as running, open(LOG, "a") as log:
            fcntl.flock(running, fcntl.LOCK_EX)
            workdirs = sorted({workdir, *_record().get("workdirs", [])})
            job = {"token": token, "workdir": workdir, "arguments": arguments}
            _write(_RECORD, json.dumps({**job, "workdirs": workdirs}))
            subprocess.Popen(
                [sys.executable, __file__, "supervise"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[running.fileno()],
                start_new_session=True,
            )


def supervise() -> None:
    command = [str(VENV / "bin/python"), "-m", "blade_tpu", *_record()["arguments"]]
    job = subprocess.Popen(command, env=_environment())
    _write(_PID, str(job.pid))
    _write(_EXIT, str(job.wait()))


def status() -> None:
    """`lost` means that the job vanished without an exit status, as in a reboot."""
    state, code = "running", None
    if not _is_running():
        code = int(_EXIT.read_text()) if _EXIT.exists() else None
        state = (
            "none"
            if not _record()
            else "lost"
            if code is None
            else "failed"
            if code
            else "finished"
        )
        state = "stopped" if _STOPPED.exists() and state != "finished" else state
    folders = list(filter(_holds_something, _record().get("workdirs", [])))
    report = {**_record(), "state": state, "exit": code, "folders": folders}
    sys.stdout.write(STATUS_MARK + json.dumps(report) + "\n")


def stop() -> None:
    """Asks the job to save and exit, and kills it only if it does not.

    A second signal would end the job unsaved, so only the stop that makes the mark sends one.
    """
    deadline = time.monotonic() + _STOP_SECONDS
    while _is_running():
        # The job may be starting, just gone, or asked already.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, FileExistsError):
            pid = int(_PID.read_text())
            if time.monotonic() > deadline:
                os.killpg(os.getpgid(pid), signal.SIGKILL)
            _STOPPED.touch(exist_ok=False)
            os.kill(pid, signal.SIGTERM)
        time.sleep(0.2)


if __name__ == "__main__":
    verbs: list[Callable[..., None]] = [setup, check, start, supervise, status, stop]
    {verb.__name__: verb for verb in verbs}[sys.argv[1]](*sys.argv[2:])
