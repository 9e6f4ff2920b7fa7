"""Writes that are safe against kills, on a disk and in a bucket."""

import json
import os
from typing import Any

from etils import epath

PARTIAL = ".partial"


def folder_path(name: str | os.PathLike[str]) -> epath.Path:
    """Orbax needs absolute paths."""
    path = epath.Path(name)
    return path if is_remote(path) else path.expanduser().resolve()


def is_remote(path: epath.Path) -> bool:
    return "://" in str(path)


def write_whole(path: epath.Path, content: bytes) -> None:
    """A reader sees the old content or the new, never a part."""
    if is_remote(path):
        path.write_bytes(content)  # An object appears only when its upload is complete.
        return
    partial = path.with_name(path.name + PARTIAL)
    _write_durably(partial, content, "wb")
    partial.replace(path)


def write_json(path: epath.Path, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=1, allow_nan=False).encode() + b"\n")


def _write_durably(path: epath.Path, content: bytes, mode: str) -> None:
    with open(path, mode) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


class GrowingFile:
    """A log. A bucket's objects cannot be appended to, so there it is uploaded whole."""

    def __init__(self, path: epath.Path, content: bytes) -> None:
        self._path = path
        self._uploaded = bytearray(content) if is_remote(path) else None
        write_whole(path, content)

    def append(self, content: bytes) -> None:
        if self._uploaded is None:
            _write_durably(self._path, content, "ab")
        else:
            self._uploaded += content
            write_whole(self._path, bytes(self._uploaded))
