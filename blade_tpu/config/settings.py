"""Declares one setting, and checks its value.

A setting is a field of a dataclass, and has the type of its default. `metadata` is optional.
"""

import dataclasses
import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from blade_tpu.errors import InputError, suggestion

Field = dataclasses.Field[Any]
Values = dict[str, Any]

# Devices count in int32, and compute in float32.
_LARGEST = {int: 2**31 - 1, float: 1e38}


class Rule(NamedTuple):
    holds: Callable[[Any], bool]
    wording: str


def within(low: int, high: int) -> Rule:
    return Rule(lambda value: low <= value <= high, f"from {low:,} to {high:,}")


POSITIVE = Rule(lambda value: value > 0, "above 0")
NOT_NEGATIVE = Rule(lambda value: value >= 0, "0 or more")
FRACTION = within(0, 1)
BELOW_ONE = Rule(lambda value: 0 <= value < 1, "at least 0 and below 1")
UP_TO_ONE = Rule(lambda value: 0 < value <= 1, "above 0 and at most 1")
SIZE, SIZE_OR_ZERO = within(1, 2**20), within(0, 2**20)


def setting(text: str, default: Any, rule: Rule | None = None, **metadata: Any) -> Any:
    """Declares a built-in setting, whose default the presets of other components may replace.

    Args:
        text: Its help text. Without one it gets no flag.
        default: Its value unless a preset or the user gives another.
        rule: What a number must satisfy.
        **metadata: `choices`, what a word may be. `largest`, a number's limit in place of its
            type's. `may_change`, whether it leaves the experiment the same. `only_if`, a test of
            the config, without which it has no effect. `made_from`, the setting that it is read
            from. `spelling`, which gives a text its one form. Such a text may hold commas.
    """
    about = {"help": text, "rule": rule, "built_in": True}
    return dataclasses.field(default=default, metadata=about | metadata)


def fields_of(settings: Any) -> dict[str, Field]:
    return {field.name: field for field in dataclasses.fields(settings)} if settings else {}


def type_of(field: Field) -> type:
    """`rate: float = 1` is a float."""
    return float if field.type in (float, "float") else type(field.default)


def checked(field: Field, value: Any) -> Any:
    """Returns `value` in the field's type, or says why it is not allowed."""
    flag, kind = f"--{field.name}", type_of(field)
    rule, choices = field.metadata.get("rule"), field.metadata.get("choices")
    if choices and value not in choices:
        raise InputError(
            f"{flag} must be one of {', '.join(map(str, choices))}, got {value!r}."
            + suggestion(str(value), map(str, choices))
        )
    if kind is str:
        return field.metadata.get("spelling", str)(value)
    if kind is tuple:
        if isinstance(value, str) or not isinstance(value, Iterable):
            raise InputError(f"{flag} must be a list, got {value!r}.")
        return tuple(value)
    if kind is bool:
        if value not in (True, False):
            raise InputError(f"{flag} must be true or false, got {value!r}.")
        return bool(value)
    largest = field.metadata.get("largest", _LARGEST[kind])
    if not isinstance(value, numbers.Real) or value != value:
        raise InputError(f"{flag} must be a number, got {value!r}.")
    if rule and not rule.holds(value):
        raise InputError(f"{flag} must be {rule.wording}, got {value}.")
    if not -largest <= value <= largest:
        raise InputError(f"{flag} must be at most {largest:,}, got {value}.")
    if kind is int and value % 1:
        raise InputError(f"{flag} must be a whole number, got {value}.")
    return kind(value)


def as_text(value: Any) -> str:
    """A setting's value as its flag takes it."""
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def as_flags(values: Values) -> list[str]:
    return [f"--{name}={as_text(value)}" for name, value in values.items()]
