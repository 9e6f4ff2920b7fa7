"""A run's settings and progress, and the rules for reusing its folder."""

import contextlib
import dataclasses
import importlib.metadata
import itertools
import json
from collections.abc import Iterator
from typing import Any

from etils import epath

from blade_tpu.config import FIELDS, Config, as_text, experiment_differences
from blade_tpu.errors import InputError
from blade_tpu.storage import files, lock, progress

FORMAT_VERSION = 2
CONFIG = "config.json"
_LIBRARIES = ("jax", "jaxlib", "dm-haiku", "rlax", "optax", "orbax-checkpoint", "envpool", "numpy")


def is_run(folder: epath.Path) -> bool:
    return (folder / CONFIG).exists()


def read_config(folder: epath.Path) -> Config:
    path = folder / CONFIG
    if not is_run(folder):
        raise InputError(f"--workdir: {folder} is not a run: it has no {CONFIG}.")
    try:
        stored = json.loads(path.read_bytes())
        version, _ = int(stored.pop("format_version")), stored.pop("library_versions")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"--workdir: {path} is damaged, or is not a blade run's.") from None
    if version > FORMAT_VERSION or stored.keys() - FIELDS.keys():
        raise InputError(f"--workdir: a newer release wrote {path}. Upgrade blade_tpu.")
    # A run that is older than a setting behaved as its plain default does, whatever its method.
    return Config(**{name: field.metadata["default"] for name, field in FIELDS.items()} | stored)


def write_config(folder: epath.Path, config: Config) -> None:
    versions = {d.name.replace("_", "-"): d.version for d in _installed(_LIBRARIES)}
    header = {"format_version": FORMAT_VERSION, "library_versions": versions}
    files.write_json(folder / CONFIG, header | {name: getattr(config, name) for name in FIELDS})


def _installed(names: tuple[str, ...]) -> Iterator[importlib.metadata.Distribution]:
    return itertools.chain(*(importlib.metadata.distributions(name=name) for name in names))


def read_progress(folder: epath.Path) -> dict[str, Any] | None:
    """What the newest checkpoint holds, or None before the first one."""
    return progress.read(folder)


def continued(folder: epath.Path, config: Config) -> Config:
    """Checks that `config` may train in `folder`. A stored run fixes an automatic `num_envs`."""
    if not folder.exists():
        return config
    if not folder.is_dir():
        raise InputError(f"--workdir: {folder} is a file. Name a folder.")
    if not is_run(folder):
        others = {path.name for path in folder.iterdir()} - {CONFIG + files.PARTIAL, lock.LEASE}
        if others:
            raise InputError(
                f"--workdir: {folder} holds {min(others)} and is not a run. Name an empty folder."
            )
        return config
    stored = read_config(folder)
    config = dataclasses.replace(config, num_envs=config.num_envs or _envs_of(stored, config))
    if changes := experiment_differences(stored, config):
        raise InputError(
            f"The run in {folder} has {_describe(changes)}. Restore that, or use a new --workdir."
        )
    return config


def _envs_of(stored: Config, config: Config) -> int:
    return stored.num_envs if stored.batch_size == config.batch_size else 0


def _describe(changes: dict[str, tuple[Any, Any]]) -> str:
    # Another environment changes many defaults, and another batch size changes num_envs.
    names = (
        ["env"]
        if "env" in changes
        else [n for n, (_, new) in changes.items() if (n, new) != ("num_envs", 0)]
    )
    return "; ".join(
        "another layout than --maze_file holds now (see maze_layout in its config.json)"
        if name == "maze_layout"
        else f"--{name}={as_text(changes[name][0])}, not --{name}={as_text(changes[name][1])}"
        for name in names
    )


@contextlib.contextmanager
def claim(folder: epath.Path) -> Iterator[None]:
    """Creates the folder if need be, and holds it for this process."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--workdir: cannot create {folder}: {error.strerror}.") from None
    with lock.hold(folder):
        yield
