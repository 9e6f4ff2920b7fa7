"""Reads flagfiles."""

import os
import pathlib
import re
from collections.abc import Sequence

from blade_tpu import typed_files
from blade_tpu.errors import InputError

_DEEPEST = 20


def _flagfile_arguments(path: pathlib.Path, parents: tuple[str, ...]) -> list[str]:
    """One flag a line. Absl's own reader trips on a byte-order mark, quotes and comments."""
    if os.path.realpath(path) in parents:
        raise InputError(f"--flagfile: {path} includes itself.")
    if len(parents) > _DEEPEST:
        raise InputError(f"--flagfile: {path} is over {_DEEPEST} files deep.")
    arguments = []
    for line_number, line in typed_files.read_lines(path, "--flagfile"):
        if line.lstrip().startswith(("#", "//")):
            continue
        flag = re.fullmatch(
            r"""\s*(--?\w[\w-]*)(?:(?:\s*=|\s)\s*(?:"(.*?)"|'(.*?)'|(?!#)(.*?)))??(?:\s+#.*)?""",
            line,
        )
        if not flag or re.search(r"(^|\s)--\w", flag[4] or ""):
            raise InputError(
                f"--flagfile: {path}, line {line_number}: write one --name=value a line, "
                f"not {line.strip()[:60]!r}."
            )
        value = next((group for group in flag.groups()[1:] if group is not None), None)
        arguments.append(flag[1] if value is None else f"{flag[1]}={value}")
    if not arguments:
        raise InputError(f"--flagfile: {path} holds no flags.")
    return expand(arguments, path.parent, (*parents, os.path.realpath(path)))


def expand(
    arguments: Sequence[str],
    folder: pathlib.Path = pathlib.Path(),
    parents: tuple[str, ...] = (),
) -> list[str]:
    """A flagfile inside another is found from that one's folder."""
    expanded, remaining = [], iter(arguments)
    for argument in remaining:
        name, has_value, value = argument.partition("=")
        if name in ("--flagfile", "-flagfile"):
            path = os.path.expanduser(value if has_value else next(remaining, ""))
            expanded += _flagfile_arguments(folder / path, parents)
        else:
            expanded.append(argument)
    return expanded
