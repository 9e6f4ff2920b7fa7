"""Makes a flag of each setting of the core and of every registered component."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from absl import flags as absl_flags

from blade_tpu.cli import flagfiles, flags
from blade_tpu.config import core, registry
from blade_tpu.config.settings import Field, Values, as_text, fields_of, type_of
from blade_tpu.errors import InputError

_PLURALS = ("method", "noise", "regime", "seed")
_PARSERS: dict[type, Any] = {int: flags.whole_number, float: flags.number, str: str, bool: bool}
_HEADINGS = {"env": "With --env={}", "option": "Episodic {}, for any method"}


def _run_plugins(arguments: Sequence[str]) -> None:
    """They bring flags, so they run before the others are read."""
    for argument, following in itertools.pairwise([*flagfiles.expand(arguments), ""]):
        name, has_value, value = argument.partition("=")
        if name in ("--plugin", "-plugin"):
            for path in filter(None, (value if has_value else following).split(";")):
                registry.run_plugin(path)


def _parser(field: Field) -> Callable[[str], Any]:
    if type_of(field) is tuple:
        return flags.list_of(_PARSERS[type(next(iter(field.default), 0))])  # type: ignore[arg-type]
    return _PARSERS[type_of(field)]


def _sections() -> dict[str, str]:
    """Each setting's heading. Components that share a setting share a heading."""
    sections = {name: part.__name__ for part in core.SECTIONS for name in fields_of(part)}
    owners: dict[str, dict[str, list[str]]] = collections.defaultdict(dict)
    for role, owner, component in registry.components():
        for name in registry.settings_of(component):
            owners[name].setdefault(role, []).append(owner)
    for name, by_role in owners.items():
        sections[name] = "; ".join(
            _HEADINGS.get(role, f"With --{role}={{}}").format(", ".join(names))
            for role, names in by_role.items()
        )
    return sections


def _help(field: Field, presets: dict[str, Values], own_defaults: Mapping[str, Any]) -> str:
    def shown(value: Any) -> str:
        return f"{value:_}" if type(value) is int else as_text(value) or "''"

    name, about = field.name, field.metadata
    defaults = [shown(field.default)]
    defaults += [f"{owner}: {shown(x[name])}" for owner, x in presets.items() if name in x]
    if name in own_defaults:
        defaults = [",".join(map(shown, own_defaults[name]))]
    is_role = name in registry.BUILT_IN and name != "env"
    choices = registry.names(name) if is_role else about.get("choices")
    one_of = f" One of {', '.join(map(str, choices))}." if choices else ""
    return f"{about.get('help', '')}{one_of} [{'; '.join(defaults)}]".lstrip()


def options(arguments: Sequence[str], own_defaults: Mapping[str, Any] = {}) -> list[flags.Option]:
    """One for each setting. Their default is None, so that the config can tell they are unset."""
    _run_plugins(arguments)
    sections = _sections()
    presets = {
        name: getattr(x, "fallbacks", {}) | getattr(x, "preset", {})
        for _, name, x in registry.components()
    }
    return [
        flags.Option(
            name, _help(field, presets, own_defaults), _parser(field), None, sections[name]
        )
        for name, field in registry.all_fields().items()
        if field.metadata.get("help") != ""
    ]


def grid_options(
    arguments: Sequence[str], own_defaults: Mapping[str, Any] = {}
) -> list[flags.Option]:
    """The settings again, each taking a list of values. Help shows a command's `own_defaults`."""
    single = {option.name: option for option in options(arguments, own_defaults)}
    fields = registry.all_fields()

    def several(name: str) -> Callable[[str], tuple[Any, ...]]:
        parse, field = single[name].parse, fields[name]
        if name == "plugin" or type_of(field) is tuple or "spelling" in field.metadata:
            # One value may hold commas.
            return lambda text: tuple(map(parse, text.split(";")))
        return flags.list_of(absl_flags.BooleanParser().parse if parse is bool else parse)

    plurals = [flags.Option(f"{x}s", f"Values of --{x}, as in a,b.", several(x)) for x in _PLURALS]
    return plurals + [dataclasses.replace(x, parse=several(x.name)) for x in single.values()]


def typed_in(values: Values) -> Values:
    fields = registry.all_fields()
    return {name: value for name, value in values.items() if name in fields and value is not None}


def axes_in(values: Values) -> dict[str, tuple[Any, ...]]:
    """The settings that `grid_options` gave, each with its values."""
    axes = typed_in(values)
    for name in _PLURALS:
        if values[f"{name}s"] is not None:
            if name in axes:
                raise InputError(f"--{name} and --{name}s are both given. Use only --{name}s.")
            axes[name] = values[f"{name}s"]
    return axes
