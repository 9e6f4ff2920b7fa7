"""Measures whether a reward favours noise over a new room. Any setting takes a list."""

import json
import math
import pathlib
from collections.abc import Sequence
from typing import Any

from blade_tpu.cli import flags, settings
from blade_tpu.config import Config
from blade_tpu.config.settings import as_text
from blade_tpu.errors import InputError

# Small enough for a laptop. Everything else is as in `blade train`.
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "env": ("MontezumaRevenge",),
    "noise": ("none", "pixel", "actionable", "sticky"),
    "regime": ("intrinsic",),
    "frames": (200_000,),
    "torso": ("nature",),
    "batch_size": (8,),
    "sequence_length": (16,),
    "learning_rate": (3e-4,),
}


def options(arguments: Sequence[str]) -> list[flags.Option]:
    return [
        flags.Option("out", "Also write the results to this JSON file.", pathlib.Path),
        *settings.grid_options(arguments, _DEFAULTS),
    ]


def _shown(value: float, error: float) -> str:
    return "-" if math.isnan(value + error) else f"{value:.2f} +- {error:.2f}"


def run(values: dict[str, Any]) -> int:
    from blade_tpu.tools import grid, trap

    axes, out = _DEFAULTS | settings.axes_in(values), values["out"]
    configs = [trap.checked(config) for config in grid.configs(axes)]
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise InputError(f"--out: cannot write {out}. Name a file in a folder that exists.")
    named = ["method", "noise"]
    named += [name for name in axes if len(set(axes[name])) > 1 and name not in named]

    def label(config: Config) -> str:
        words = [
            f"{name}={as_text(getattr(config, name))}"
            for name in named[2:]
            if name in config.settings
        ]
        return " ".join([config.method, config.noise, *words])

    width, results = max(len(label(config)) for config in configs), []
    print(f"{'case':{width}}{'no-op / other actions':>24}{'unseen / first room':>24}", flush=True)
    for config, verdict in trap.measure(configs):
        cells = "".join(_shown(*ratio).rjust(24) for ratio in verdict)
        print(label(config).ljust(width) + cells, flush=True)
        results.append({name: config.settings.get(name) for name in named})
        for name, ratio in verdict._asdict().items():
            numbers = [None if math.isnan(number) else number for number in ratio]
            results[-1] |= dict(zip((name, f"{name}_error"), numbers, strict=True))
        if out:
            out.write_text(json.dumps(results, indent=1) + "\n")
    return 0
