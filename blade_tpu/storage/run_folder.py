"""A run's settings and progress, and the rules for reusing its folder."""

import contextlib
import importlib.metadata
import itertools
import json
from collections.abc import Iterator

from etils import epath

from blade_tpu.config import Config, registry
from blade_tpu.errors import InputError
from blade_tpu.storage import files, lock, migrations

FORMAT_VERSION = 4
CONFIG = "config.json"
_LIBRARIES = ("jax", "jaxlib", "dm-haiku", "rlax", "optax", "orbax-checkpoint", "envpool", "numpy")


def is_run(folder: epath.Path) -> bool:
    return (folder / CONFIG).exists()


def read_config(folder: epath.Path) -> Config:
    """Never runs the plugin that the run names, and does not need it."""
    path = folder / CONFIG
    if not is_run(folder):
        raise InputError(f"--workdir: {folder} is not a run: it has no {CONFIG}.")
    try:
        stored = json.loads(path.read_bytes())
        version, _ = int(stored.pop("format_version")), stored.pop("library_versions")
        if version <= FORMAT_VERSION:
            settings = migrations.current_settings(stored | {"plugin": ""}, version)
            return Config(**settings, _strict=False)
    except InputError as error:
        raise InputError(f"--workdir: {path} is damaged: {error}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"--workdir: {path} is damaged, or is not a blade run's.") from None
    raise InputError(f"--workdir: a newer release wrote {path}. Upgrade blade_tpu.")


def write_config(folder: epath.Path, config: Config) -> None:
    versions = {d.name.replace("_", "-"): d.version for d in _installed(_LIBRARIES)}
    header = {"format_version": FORMAT_VERSION, "library_versions": versions}
    # A user's method may read a setting that it does not declare.
    undeclared = {} if config.method in registry.BUILT_IN["method"] else config.unused
    files.write_json(folder / CONFIG, header | config.settings | undeclared)


def _installed(names: tuple[str, ...]) -> Iterator[importlib.metadata.Distribution]:
    return itertools.chain(*(importlib.metadata.distributions(name=name) for name in names))


def holds_run(folder: epath.Path) -> bool:
    """False if the folder is free for a new run. One that holds anything else is refused."""
    if not folder.exists():
        return False
    if not folder.is_dir():
        raise InputError(f"--workdir: {folder} is a file. Name a folder.")
    if is_run(folder):
        return True
    if others := {path.name for path in folder.iterdir()} - {CONFIG + files.PARTIAL, lock.LEASE}:
        raise InputError(
            f"--workdir: {folder} holds {min(others)} and is not a run. Name an empty folder."
        )
    return False


@contextlib.contextmanager
def claim(folder: epath.Path) -> Iterator[None]:
    """Creates the folder if need be, and holds it for this process."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--workdir: cannot create {folder}: {error.strerror}.") from None
    with lock.hold(folder):
        yield
