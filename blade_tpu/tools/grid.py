"""Turns lists of settings into the different runs that they describe."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from blade_tpu.config import Config
from blade_tpu.config.settings import Values
from blade_tpu.errors import InputError
from blade_tpu.log import log

_MOST_RUNS = 10_000


def configs(axes: Mapping[str, Sequence[Any]]) -> list[Config]:
    """Every combination, without those that differ only by a setting that they do not use.

    Seeds change slowest, so a whole comparison comes early.
    """
    for name, values in axes.items():
        if not values:
            raise InputError(f"--{name} has no value. Give one, or several as in a,b.")
    names = sorted(axes, key=lambda name: name != "seed")
    combinations = itertools.product(*(dict.fromkeys(axes[name]) for name in names))
    points = [
        dict(zip(names, values, strict=True))
        for values in itertools.islice(combinations, _MOST_RUNS + 1)
    ]
    if len(points) > _MOST_RUNS:
        raise InputError(f"This grid is over the limit of {_MOST_RUNS:,} runs. Split it.")
    useful = [point for point in points if not _learns_from_nothing(point)] or points
    if len(useful) < len(points):
        log.info("Leaving out --method=none in the intrinsic regime: it has no reward there.")
    distinct = list(dict.fromkeys(Config(**point) for point in useful))
    if unused := [name for name in axes if all(name in config.unused for config in distinct)]:
        log.warning("No effect on any of these runs: --%s.", ", --".join(unused))
    return distinct


def _learns_from_nothing(point: Values) -> bool:
    if point.get("method") != "none":
        return False
    world: Values = {name: point.get(name) for name in ("env", "regime", "plugin")}
    return bool(Config(**world).regime == "intrinsic")
