"""Keeps a second process out of a run's folder."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from etils import epath

from blade_tpu.errors import InputError
from blade_tpu.storage import files

LEASE = "lease"


def hold(folder: epath.Path) -> contextlib.AbstractContextManager[None]:
    return _lease(folder) if files.is_remote(folder) else _flock(folder)


def _in_use(folder: epath.Path) -> InputError:
    return InputError(f"--workdir: another process is using {folder}. Stop it or pick another.")


@contextlib.contextmanager
def _flock(folder: epath.Path) -> Iterator[None]:
    """The kernel drops this lock when its process dies, so it is never stale."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _in_use(folder) from None
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _lease(folder: epath.Path) -> Iterator[None]:
    from blade_tpu.storage.lease import Lease  # A run on a disk need not wait for gcsfs to load.

    lease = Lease(folder / LEASE)
    if not lease.acquire():
        raise _in_use(folder)
    try:
        yield
    finally:
        lease.release()
