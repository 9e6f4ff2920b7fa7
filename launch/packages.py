"""What the workers install, and whether they can."""

import pathlib
import re
import subprocess
import sys
import tempfile

from blade_tpu import typed_files
from blade_tpu.errors import InputError, RunError

PINNED = pathlib.Path(__file__).with_name("requirements-tpu.txt")
PYTHON = "3.11"
_WORKER_PLATFORM = "x86_64-manylinux_2_35"  # Ubuntu 22.04.
_RESOLVE_SECONDS = 600


def _read(path: pathlib.Path, parents: tuple[str, ...] = ()) -> list[str]:
    numbered = typed_files.read_lines(path, "--requirements")
    identity = str(path.expanduser().resolve())
    if identity in parents:
        raise InputError(f"--requirements: {path} includes itself.")
    lines = []
    for _, typed in numbered:
        line = re.sub(r"(^|\s)#.*", "", typed).strip()
        if include := re.fullmatch(r"(?:-r\s*|--requirement[=\s]\s*)(.+)", line):
            lines += _read(path.parent / include[1], (*parents, identity))
        elif line:
            lines.append(line)
    return lines


def requirements(path: pathlib.Path, jax_version: str | None) -> list[str]:
    """The file's lines with its includes. `jax[...]` brings a jaxlib of its own version."""
    lines = _read(path)
    with_extra = next((line for line in lines if line.startswith("jax[")), None)
    if with_extra is None:
        if jax_version:
            raise InputError(f"--jax_version needs a line such as jax[tpu] in {path}.")
        return lines
    jax = f"{with_extra.split(']')[0]}]=={jax_version}" if jax_version else with_extra
    return [jax, *(line for line in lines if not re.match(r"jax(lib)?\b(?![-_])", line))]


def checked(path: pathlib.Path | None, jax_version: str | None, python: str) -> list[str]:
    """The requirements. Any but the pinned ones are first resolved as a worker would."""
    lines = requirements(path or PINNED, jax_version)
    if (lines, python) == (requirements(PINNED, None), PYTHON):
        return lines
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--color=never"]
    command += [f"--python={python}", f"--python-platform={_WORKER_PLATFORM}", "requirements.txt"]
    with tempfile.TemporaryDirectory() as folder:  # A worker has none of the user's files either.
        pathlib.Path(folder, "requirements.txt").write_text("\n".join(lines))
        try:
            done = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, timeout=_RESOLVE_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise RunError(f"The packages were not resolved in {_RESOLVE_SECONDS} s.") from None
    if done.returncode:
        typed = {"jax_version": jax_version, "requirements": path, "python": python}
        choice = " ".join(f"--{name}={value}" for name, value in typed.items() if value)
        cause = " ".join(done.stderr.split()).removeprefix("error: ")
        raise InputError(f"The workers cannot install with {choice}: {cause}")
    return lines
