"""Drives `worker.py` on every worker of a ready VM. All text from users is shell-quoted."""

import json
import pathlib
import shlex
import tempfile
import uuid
from collections.abc import Iterable
from typing import Any

from blade_tpu.log import log
from launch import worker
from launch.gcloud import Gcloud
from launch.job import Hardware, Job

_SCRIPT = str(worker.CODE / "launch/worker.py")
_ARCHIVE = "blade_job.tar.gz"


def _verb(*arguments: str) -> str:
    return shlex.join(["python3", _SCRIPT, *arguments])


def statuses(gcloud: Gcloud) -> list[dict[str, Any]]:
    """One for each worker, in no particular order."""
    bare = shlex.quote(worker.STATUS_MARK + json.dumps({"state": "none", "exit": None}))
    output = gcloud.ssh(f"if test -f {_SCRIPT}; then {_verb('status')}; else echo {bare}; fi")
    marked = (line.partition(worker.STATUS_MARK) for line in output.splitlines())
    return [json.loads(status) for _, mark, status in marked if mark]


def folders_in(found: list[dict[str, Any]]) -> frozenset[str]:
    """The work folders that hold something, as the workers' statuses list them."""
    return frozenset(folder for status in found for folder in status.get("folders", []))


def install(gcloud: Gcloud, archive: bytes, python: str, hosts: int) -> None:
    log.info("Copying the code and installing its packages.")
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, _ARCHIVE)
        path.write_bytes(archive)
        for host in range(hosts):
            gcloud.scp(str(path), f"{gcloud.name}:{_ARCHIVE}", host)
    unpack = (
        f"rm -rf {worker.CODE} && mkdir -p {worker.CODE} && tar -xzf {_ARCHIVE} -C {worker.CODE}"
    )
    gcloud.ssh(f"{unpack} && {_verb('setup', python)}")


def check(gcloud: Gcloud, job: Job, machine: Hardware) -> None:
    gcloud.ssh(_verb("check", machine.platform, str(machine.cores_per_host), job.workdir))


def start(gcloud: Gcloud, job: Job, machine: Hardware, coordinator: str | None) -> None:
    command = ["start", uuid.uuid4().hex, job.workdir, *job.arguments]
    if not coordinator:  # A TPU pod's hosts find each other.
        gcloud.ssh(_verb(*command))
        return
    for host in range(machine.hosts):
        gcloud.ssh(_verb(*command, f"--coordinator={coordinator}", f"--host_index={host}"), host)


def stop(gcloud: Gcloud) -> None:
    gcloud.ssh(f"if test -f {_SCRIPT}; then {_verb('stop')}; fi")


def logs(gcloud: Gcloud, workers: Iterable[int], lines: int = 50) -> str:
    """The end of each log. Only process 0 reports progress, and it may be on any worker."""
    script = f"if test -f {worker.LOG}; then tail -n {lines} {worker.LOG}; fi"
    tails = {index: gcloud.ssh(script, index) for index in workers}
    # The longest comes last, so that the progress stays on the screen.
    in_order = sorted(tails, key=lambda index: len(tails[index]))
    return "".join(f"==> worker {index} <==\n{tails[index]}" for index in in_order)
