"""Drives `worker.py` on every worker of a ready VM. All text from users is shell-quoted."""

import json
import pathlib
import shlex
import shutil
import tempfile
import uuid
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


def install(gcloud: Gcloud, archive: bytes, python: str) -> None:
    log.info("Copying the code and installing its packages.")
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, _ARCHIVE)
        path.write_bytes(archive)
        gcloud.tpus("tpu-vm", "scp", str(path), f"{gcloud.name}:{_ARCHIVE}", "--worker=all")
    unpack = (
        f"rm -rf {worker.CODE} && mkdir -p {worker.CODE} && tar -xzf {_ARCHIVE} -C {worker.CODE}"
    )
    gcloud.ssh(f"{unpack} && {_verb('setup', python)}")


def start(gcloud: Gcloud, job: Job, machine: Hardware, coordinator: str | None) -> None:
    gcloud.ssh(_verb("check", machine.platform, str(machine.cores_per_host), job.workdir))
    command = ["start", uuid.uuid4().hex, job.workdir, *job.arguments]
    if not coordinator:  # A TPU pod's hosts find each other.
        gcloud.ssh(_verb(*command))
        return
    for host in range(machine.hosts):
        gcloud.ssh(_verb(*command, f"--coordinator={coordinator}", f"--host_index={host}"), host)


def stop(gcloud: Gcloud) -> None:
    gcloud.ssh(f"if test -f {_SCRIPT}; then {_verb('stop')}; fi")


def logs(gcloud: Gcloud, which: int | str, lines: int) -> str:
    return gcloud.ssh(f"tail -n {lines} {worker.LOG}", which)


def fetch(gcloud: Gcloud, workdir: str, is_shared: bool, out: pathlib.Path) -> None:
    """Copies the contents of `workdir` into `out`."""
    if workdir.startswith("gs://"):
        if not gcloud.dry_run:
            out.mkdir(parents=True, exist_ok=True)
        gcloud.call("storage", "rsync", "--recursive", workdir, str(out))
    elif is_shared and not gcloud.dry_run:
        shutil.copytree(workdir, out, dirs_exist_ok=True)
    elif not is_shared:
        # Through an archive, because scp would let the remote shell parse the folder's name.
        packed = worker.BASE / "results.tar"
        folder = shlex.quote(workdir.removeprefix("~/"))
        gcloud.ssh(f"tar -cf {packed} -C {folder} . || test $? = 1", 0)  # 1: a file grew meanwhile.
        with tempfile.TemporaryDirectory() as scratch:
            local = pathlib.Path(scratch, packed.name)
            gcloud.tpus("tpu-vm", "scp", f"{gcloud.name}:{packed}", str(local), "--worker=0")
            if not gcloud.dry_run:
                shutil.unpack_archive(local, out, filter="data")
    log.info("The results are in %s.", out)
