"""Every family of environments, noise, torso and method, by the name that its flag takes.

A component is a class. It may have `Settings`, a dataclass of its own flags; `preset`, its defaults
for other settings; `fallbacks`, the same but yielding to every preset; and `check(config)`, which
raises `InputError`. Built-in ones are named as text, so that they import this package and not the
other way round.
"""

import dataclasses
import functools
import pathlib
import pkgutil
import re
import runpy
from collections.abc import Iterator
from typing import Any

from blade_tpu.config import core
from blade_tpu.config.settings import Field, fields_of, type_of
from blade_tpu.errors import InputError, suggestion

# Presets merge in this order.
BUILT_IN = {
    "env": {
        "maze": "envs.maze.doors:Maze",
        "gym": "envs.gym.family:Gym",
        "gymnax": "envs.gymnax.family:Gymnax",
        "atari": "envs.atari:Atari",
        "envpool": "envs.pools.family:Pool",
    },
    "noise": {
        "none": "envs.noises.none:Noise",
        "pixel": "envs.noises.pixel:Pixel",
        "actionable": "envs.noises.actionable:Actionable",
        "sticky": "envs.noises.sticky:Sticky",
        "gaussian": "envs.noises.gaussian:Gaussian",
        "boxes": "envs.noises.boxes:Boxes",
        "tv": "envs.noises.tv:Tv",
    },
    "torso": {
        "resnet": "networks.torsos.resnet:ResNet",
        "nature": "networks.torsos.nature:Nature",
        "small": "networks.torsos.small:Small",
        "cells": "networks.torsos.cells:Cells",
        "mlp": "networks.torsos.mlp:Mlp",
    },
    "method": {
        "blade": "explorers.blade:Blade",
        "blade_plus": "explorers.blade_plus:BladePlus",
        "byol_explore": "explorers.byol_explore:ByolExplore",
        "byol_hindsight": "explorers.byol_hindsight:ByolHindsight",
        "disagreement": "explorers.disagreement:Disagreement",
        "rnd": "explorers.rnd:Rnd",
        "icm": "explorers.icm:Icm",
        "e3b": "explorers.e3b:E3b",
        "noveld": "explorers.noveld:NovelD",
        "ngu": "explorers.ngu:Ngu",
        "deir": "explorers.deir:Deir",
        "etd": "explorers.etd:Etd",
        "none": "explorers.none:NoCuriosity",
    },
    "option": {"damping": "explorers.damping:Damped"},  # Part of every run.
}
# Commands' own flags, and Config's own attributes.
_RESERVED = {
    *("workdir", "flagfile", "help", "out", "jobs", "shard", "dry_run", "episodes", "video"),
    *("checkpoint", "sizes", "all", "learner_only", "seconds", "profile"),
    *("methods", "noises", "regimes", "seeds"),
    *("typed", "settings", "components", "family", "experiment", "unused", "replace", "part"),
}
_registered: dict[str, dict[str, Any]] = {role: {} for role in BUILT_IN}


def names(role: str) -> list[str]:
    return [*BUILT_IN[role], *_registered[role]]


def find(role: str, name: str) -> Any:
    """The component, or None. An environment is FAMILY, FAMILY:ID, EnvPool's ID, or a game."""
    if role == "env":
        prefix = name.partition(":")[0].lower()
        family = next((family for family in names(role) if family.lower() == prefix), None)
        if family is None and re.search(r"-v\d+$", name):
            return find(role, "envpool").family_of(name)
        name = family or "atari"
    if name in BUILT_IN[role]:
        return pkgutil.resolve_name(f"blade_tpu.{BUILT_IN[role][name]}")
    return _registered[role].get(name)


def unknown(role: str, name: str) -> InputError:
    return InputError(
        f"--{role}={name} is unknown. Use one of {', '.join(names(role))}, or add --plugin=FILE."
        + suggestion(name, names(role))
    )


def settings_of(component: Any) -> dict[str, Field]:
    return fields_of(getattr(component, "Settings", None))


def components() -> Iterator[tuple[str, str, Any]]:
    """Each one's role, name and class."""
    return ((role, name, find(role, name)) for role in BUILT_IN for name in names(role))


def core_fields() -> dict[str, Field]:
    return {name: field for part in core.SECTIONS for name, field in fields_of(part).items()}


def all_fields() -> dict[str, Field]:
    """Components may share a setting's name, and then share its flag."""
    fields = core_fields()
    for _, _, component in components():
        fields |= {name: x for name, x in settings_of(component).items() if name not in fields}
    return fields


def add(role: str, name: str, component: Any) -> None:
    if name.lower() in BUILT_IN[role]:
        raise InputError(f"{name} is a built-in {role}. Register yours under another name.")
    settings = getattr(component, "Settings", None)
    if settings and not dataclasses.is_dataclass(settings):
        raise InputError(f"{name}: Settings must be a dataclass.")
    _registered[role].pop(name, None)
    known, own = all_fields(), settings_of(component)
    for flag, field in own.items():
        if type_of(field) not in (bool, int, float, str, tuple):
            raise InputError(f"{name}: give {flag} a default: a bool, int, float, str or tuple.")
        is_taken = flag in core_fields() or flag in _RESERVED
        if is_taken or type_of(known.get(flag, field)) is not type_of(field):
            raise InputError(f"{name}: --{flag} already means something else. Rename yours.")
    for flag in getattr(component, "preset", {}).keys() - known.keys() - own.keys():
        raise InputError(f"{name}: its preset has {flag}, which is not a setting.")
    _registered[role][name] = component


# Each takes a name and a class.
register = functools.partial(add, "method")
register_noise = functools.partial(add, "noise")
register_torso = functools.partial(add, "torso")


@functools.cache
def _run(path: pathlib.Path) -> None:
    runpy.run_path(str(path))


def run_plugin(name: str) -> None:
    path = pathlib.Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"--plugin: there is no file {path}.")
    _run(path.resolve())
