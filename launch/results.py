"""Brings a job's results to this machine."""

import itertools
import os
import pathlib
import shlex
import shutil
import tarfile
import tempfile

from blade_tpu.errors import InputError, RunError
from blade_tpu.log import log
from launch import worker
from launch.gcloud import Gcloud


def unused_folder(path: pathlib.Path) -> pathlib.Path:
    """`path`, or else `path-2` and so on, so that no earlier results are overwritten."""
    numbered = (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))
    return next(x for x in itertools.chain([path], numbered) if not os.path.lexists(x))


def require_writable(out: pathlib.Path) -> None:
    nearest = next(path for path in (out, *out.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"--out: {nearest} is not a folder that can be written.")


def outlive_vm(workdir: str, is_shared: bool) -> bool:
    """A folder counts as shared only if it can be seen from here."""
    return workdir.startswith("gs://") or (is_shared and os.path.isdir(workdir))


def fetch(gcloud: Gcloud, workdir: str, is_shared: bool, out: pathlib.Path) -> None:
    """Copies the contents of `workdir` into `out`."""
    if workdir.startswith("gs://"):
        if not gcloud.dry_run:
            out.mkdir(parents=True, exist_ok=True)
        gcloud.call("storage", "rsync", "--recursive", workdir, str(out))
    elif not outlive_vm(workdir, is_shared):
        _fetch_from_disk(gcloud, workdir, out)
    elif not gcloud.dry_run and pathlib.Path(workdir).resolve() != out.resolve():
        shutil.copytree(workdir, out, dirs_exist_ok=True)
    log.info("The results are in %s.", out)


def _fetch_from_disk(gcloud: Gcloud, workdir: str, out: pathlib.Path) -> None:
    """Through an archive, because scp would let the remote shell parse the folder's name."""
    packed = worker.BASE / "results.tar"
    folder = shlex.quote(os.path.join(".", workdir.removeprefix("~/")))
    # Status 1 says that a file grew meanwhile.
    gcloud.ssh(f"(cd {folder} || exit 2; tar -cf - .) > {packed} || test $? = 1", 0)
    with tempfile.TemporaryDirectory() as scratch:
        local = pathlib.Path(scratch, packed.name)
        gcloud.scp(f"{gcloud.name}:{packed}", str(local), 0)
        if gcloud.dry_run:
            return
        try:
            with tarfile.open(local) as archive:
                archive.extractall(out, filter="data")
        except tarfile.TarError as error:
            raise RunError(f"The copy of {workdir} cannot be unpacked: {error}") from None
