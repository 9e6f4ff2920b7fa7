"""Paths in a bucket, which sit out an outage."""

import fnmatch
import time
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

from etils.epath import gpath

from blade_tpu.errors import RunError
from blade_tpu.log import log
from blade_tpu.storage import bucket_client

T = TypeVar("T")

PATIENCE_SECONDS = 600.0
LONGEST_PAUSE_SECONDS = 8.0

# By folder: what is called before each try to change it, and raises if that is not allowed.
guards: dict["BucketPath", Callable[[], None]] = {}


def patiently(request: Callable[[], T]) -> T:
    """Repeats a request until the outage ends, or has lasted PATIENCE_SECONDS."""
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, LONGEST_PAUSE_SECONDS / 32
    patience, announced = f"{PATIENCE_SECONDS:g} s", False
    while True:
        try:
            return request()
        except bucket_client.Outage as outage:
            if time.monotonic() > deadline:
                raise RunError(
                    f"{outage} Gave up after {patience}. Run the same command when it is back."
                ) from outage
            if pause == LONGEST_PAUSE_SECONDS and not announced:
                log.warning("%s Trying again for up to %s.", outage, patience)
                announced = True
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


class BucketPath(gpath.PosixGPath):
    """epath's own methods read names as patterns, look the bucket up and cache listings."""

    def _entries(self) -> list[dict[str, Any]] | None:
        try:
            return patiently(lambda: bucket_client.entries(str(self)))
        except FileNotFoundError:
            return None

    def _is(self, entry: dict[str, Any]) -> bool:
        return f"gs://{entry['name']}" == str(self)

    def _change(self, request: Callable[[], None]) -> None:
        checks = [check for folder, check in guards.copy().items() if folder in self.parents]

        def guarded() -> None:
            for check in checks:
                check()
            request()

        patiently(guarded)

    def exists(self) -> bool:
        return self._entries() is not None

    def is_dir(self) -> bool:
        entries = self._entries()
        return entries is not None and not any(self._is(e) and e["type"] == "file" for e in entries)

    def is_symlink(self) -> bool:
        return False

    def iterdir(self) -> Iterator[Self]:
        names = {e["name"].rpartition("/")[2] for e in self._entries() or [] if not self._is(e)}
        return (self / name for name in sorted(names - {""}))

    def glob(self, pattern: str) -> Iterator[Self]:
        first, _, rest = pattern.partition("/")
        for child in self.iterdir():
            if fnmatch.fnmatchcase(child.name, first):
                yield from child.glob(rest) if rest else [child]

    def names_below(self) -> list[str]:
        return patiently(lambda: bucket_client.names_below(str(self)))

    def mkdir(self, mode: int | None = None, parents: bool = False, exist_ok: bool = False) -> None:
        """A bucket has no folders to make."""

    def read_bytes(self) -> bytes:
        return patiently(lambda: bucket_client.read(str(self)))

    def read_text(self, encoding: str | None = None) -> str:
        return self.read_bytes().decode(encoding or "utf-8")

    def write_bytes(self, data: bytes) -> int:
        self._change(lambda: bucket_client.write(str(self), data))
        return len(data)

    def unlink(self, missing_ok: bool = True) -> None:
        self._change(lambda: bucket_client.delete(str(self)))
