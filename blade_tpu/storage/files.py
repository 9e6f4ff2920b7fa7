"""Paths, and writes that are safe against kills, on a disk and in a bucket."""

import contextlib
import json
import os
import pathlib
import re
import shutil
from collections.abc import Iterable, Mapping
from typing import Any

from etils import epath

from blade_tpu.errors import InputError

PARTIAL = ".partial"
_BUCKET_URL = re.compile(r"gs://[a-z0-9][-\w.]*(/[^\r\n\ud800-\udfff]*)?")


class _DiskPath(pathlib.PosixPath, epath.Path):
    """Acts as pathlib does.

    epath reads a folder's name as a pattern, hides names that end in `~`, takes /gs for a bucket,
    and calls a file that it may not see absent.
    """


def folder_path(name: str | os.PathLike[str]) -> epath.Path:
    """An absolute path or a gs:// URL, whose every character is taken literally."""
    text = os.fspath(name)
    if not re.match(r"\w+://", text):
        return _DiskPath(os.path.abspath(os.path.expanduser(text)))
    if not _BUCKET_URL.fullmatch(text):
        raise InputError(
            f"{text!r} is neither a path nor gs://BUCKET/FOLDER, in one line of UTF-8."
        )
    from blade_tpu.storage.bucket import BucketPath  # gcsfs is slow to load.

    return BucketPath(text)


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


def as_json(value: Any) -> bytes:
    return json.dumps(value, indent=1, allow_nan=False).encode() + b"\n"


def write_json(path: epath.Path, value: Any) -> None:
    write_whole(path, as_json(value))


def _write_durably(path: epath.Path, content: bytes, mode: str) -> None:
    with open(path, mode) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def names_below(folder: epath.Path) -> list[str]:
    """Every file in a folder and its subfolders, relative to it. Linked folders count as files."""
    if is_remote(folder):
        return folder.names_below()
    names = []
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            names += [f"{path.name}/{name}" for name in names_below(path)]
        else:
            names.append(path.name)
    return names


def write_all(folder: epath.Path, contents: Mapping[str, bytes]) -> None:
    """Fills a new folder, in order."""
    for name, content in contents.items():
        path = folder / name
        if is_remote(path):
            path.write_bytes(content)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            _write_durably(path, content, "wb")


def remove(folder: epath.Path, names: Iterable[str]) -> None:
    """Removes these files in order, and the folders that this leaves empty."""
    for name in names:
        (folder / name).unlink()
    if not is_remote(folder):
        for inner, _, _ in os.walk(folder, topdown=False):
            with contextlib.suppress(OSError):  # It holds something else.
                os.rmdir(inner)


def move(path: epath.Path, target: epath.Path) -> None:
    """A bucket cannot rename, so there nothing is removed until everything is copied."""
    if not is_remote(path):
        target.parent.mkdir(exist_ok=True)
        shutil.move(path, target)
        return
    names = names_below(path) or [""]
    for name in names:
        (target / name).write_bytes((path / name).read_bytes())
    remove(path, names)


def is_taken(path: epath.Path) -> bool:
    return path.is_symlink() or path.exists()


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
