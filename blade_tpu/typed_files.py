"""Reads the small text files that people type: flagfiles and maze layouts."""

import os
import pathlib

from blade_tpu.errors import InputError

MAX_CHARACTERS = 100_000


def read_lines(path: pathlib.Path, flag: str) -> list[tuple[int, str]]:
    """Returns the lines that hold something, without trailing spaces, and their numbers."""
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"{flag}: cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{flag}: {path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{flag}: {path} is over the limit of {MAX_CHARACTERS:,} characters.")
    numbered = enumerate((line.rstrip() for line in text.splitlines()), start=1)
    return [(number, line) for number, line in numbered if line]
