"""Keeps a second process out of a run's folder."""

import contextlib
import fcntl
import os
import threading
import time
import uuid
from collections.abc import Iterator

from etils import epath

from blade_tpu.errors import InputError
from blade_tpu.log import log
from blade_tpu.storage import files

LEASE = "lease"
RENEWAL_SECONDS = 15.0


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
    """Buckets have no locks. The owner keeps rewriting an object, and a newcomer watches it."""
    path = folder / LEASE

    def stays_unchanged(content: str, seconds: float) -> bool:
        time.sleep(seconds)
        return not path.exists() or path.read_text() == content

    def renew() -> str:
        token = uuid.uuid4().hex
        files.write_whole(path, token.encode())
        return token

    if path.exists():
        log.info("Waiting %g s to see whether %s is in use.", 3 * RENEWAL_SECONDS, folder)
        if not stays_unchanged(path.read_text(), 3 * RENEWAL_SECONDS):
            raise _in_use(folder)
    if not stays_unchanged(renew(), RENEWAL_SECONDS / 5):  # Two processes started together.
        raise _in_use(folder)
    released = threading.Event()

    def keep_renewing() -> None:
        while not released.wait(RENEWAL_SECONDS):
            with contextlib.suppress(OSError):  # The next renewal is still in time.
                renew()

    thread = threading.Thread(target=keep_renewing, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()
        path.unlink(missing_ok=True)
