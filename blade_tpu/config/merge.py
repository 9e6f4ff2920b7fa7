"""Merges defaults, presets and what the user typed into the settings of one run."""

import dataclasses
import functools
from typing import Any

from blade_tpu.config import core, registry
from blade_tpu.config.settings import Field, Values, checked, fields_of
from blade_tpu.errors import InputError, suggestion


@dataclasses.dataclass(init=False, eq=False, repr=False)
class Config:
    """The settings of one run, each an attribute. `replace` merges them afresh.

    Later ones win: the core's defaults, the presets of the family, noise, torso and method, and
    then what was typed.

    Attributes:
        typed: What the user gave.
        settings: All that have an effect on this run.
        components: The class in each role, or None for a name that is not registered yet.
    """

    typed: Values
    # False for a stored run whose plugin is not loaded. Its settings are then kept unchecked.
    _strict: bool

    def __init__(self, *, typed: Values | None = None, _strict: bool = True, **more: Any) -> None:
        typed = {name: x for name, x in ((typed or {}) | more).items() if x is not None}
        if typed.get("plugin"):
            registry.run_plugin(str(typed["plugin"]))
        components, fields, presets = _components(typed)
        values = {
            name: checked(field, typed.get(name, _default(field, presets)))
            for name, field in fields.items()
        }
        others = {name: value for name, value in typed.items() if name not in fields}
        if _strict and all(components.values()):
            others = {name: checked(_field(name), value) for name, value in others.items()}
        else:
            values |= {name: tuple(x) if isinstance(x, list) else x for name, x in others.items()}
        vars(self).update(others | values, typed=typed, _strict=_strict)
        vars(self).update(components=components, _fields=fields, _presets=presets)
        self._check()
        vars(self)["settings"] = {
            name: value
            for name, value in values.items()
            if self._about(name).get("only_if", bool)(self)
        }

    def __getattr__(self, name: str) -> Any:
        """A setting that this run does not use has its default."""
        if name.startswith("_") or name not in (fields := registry.all_fields()):
            raise AttributeError(f"{name} is not a setting")
        return _default(fields[name], self._presets)

    def __setattr__(self, name: str, value: Any) -> None:
        raise dataclasses.FrozenInstanceError(f"Use replace to change {name}.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and self.settings == other.settings

    def __hash__(self) -> int:
        return hash(frozenset(self.settings.items()))

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={value!r}' for name, value in self.typed.items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process must run the plugin for itself."""
        return functools.partial(Config, typed=self.typed, _strict=self._strict), ()

    @property
    def family(self) -> Any:
        return self.components["env"]

    @property
    def experiment(self) -> Values:
        """The settings that a resume must keep."""
        return {n: x for n, x in self.settings.items() if not self._about(n).get("may_change")}

    @property
    def unused(self) -> Values:
        """What was typed, but has no effect on this run."""
        return {name: getattr(self, name) for name in self.typed if name not in self.settings}

    @property
    def steps_per_update(self) -> int:
        return int(self.batch_size * self.sequence_length)

    @property
    def frames_per_update(self) -> int:
        return int(self.steps_per_update * self.family.frames_per_step)

    def replace(self, **changes: Any) -> "Config":
        return dataclasses.replace(self, **changes)

    def part(self, settings: Any) -> Any:
        """A component's `Settings`, with this run's values."""
        return settings(**{name: getattr(self, name) for name in fields_of(settings)})

    def outdated_by(self, typed: Values) -> set[str]:
        """The settings that must be read again once `typed` is given."""
        return {name for name in self.settings if self._about(name).get("made_from") in typed}

    def _about(self, name: str) -> Any:
        return self._fields[name].metadata if name in self._fields else {}

    def _check(self) -> None:
        for holds, message in core.joint_rules(self):
            if not holds:
                raise InputError(message)
        for component in self.components.values():
            try:
                if hasattr(component, "Settings"):
                    self.part(component.Settings)
                if hasattr(component, "check"):
                    component.check(self)
            except ValueError as error:
                raise InputError(str(error)) from None


def _components(typed: Values) -> tuple[dict[str, Any], dict[str, Field], Values]:
    """The class in each role, all their settings with the core's, and their merged presets."""
    fields, components = registry.core_fields(), {}
    presets: Values = {"option": "damping"}
    for role in registry.BUILT_IN:
        name = typed.get(role) if role in typed else presets.get(role) or fields[role].default
        component = components[role] = registry.find(role, str(name))
        fields |= registry.settings_of(component)
        presets = getattr(component, "fallbacks", {}) | presets | getattr(component, "preset", {})
    return components, fields, presets


def _default(field: Field, presets: Values) -> Any:
    """A user's setting keeps its own default, even if a preset has one of the same name."""
    return presets.get(field.name, field.default) if "built_in" in field.metadata else field.default


def _field(name: str) -> Field:
    fields = registry.all_fields()
    if name not in fields:
        raise InputError(f"{name} is not a setting.{suggestion(name, fields)}")
    return fields[name]


def differences(first: Config, second: Config) -> dict[str, tuple[Any, Any]]:
    """The settings that make two configs different experiments, with both values."""
    ours, theirs = first.experiment, second.experiment
    return {n: (ours[n], theirs[n]) for n in ours if n in theirs and ours[n] != theirs[n]}
