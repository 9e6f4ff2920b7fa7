"""Measures speed and memory. Any setting takes a list, as in --torso=resnet,nature."""

import json
import multiprocessing
import pathlib
from collections.abc import Sequence
from concurrent import futures
from typing import Any

from blade_tpu.cli import flags, settings
from blade_tpu.config import Config, registry

_SIZES: dict[str, dict[str, Any]] = {
    "small": {"batch_size": (8,), "sequence_length": (16,)},
    "large": {},
}
_COLUMNS = {
    "steps/s": ("steps_per_second", ",.0f"),
    "frames/s": ("frames_per_second", ",.0f"),
    "env ms": ("env_ms_per_step", ".3f"),
    "infer ms": ("inference_ms_per_step", ".3f"),
    "learn ms": ("learner_ms_per_step", ".3f"),
    "compile s": ("compile_seconds", ".1f"),
    "peak GiB": ("peak_host_gib", ".2f"),
    "of matmul": ("matmul_share", ".0%"),
}
_EVERYTHING = {"torso": ("resnet", "nature"), "env": ("MontezumaRevenge",)}


def _size(text: str) -> str:
    if text not in _SIZES:
        raise ValueError("small, large or both")
    return text


def options(arguments: Sequence[str]) -> list[flags.Option]:
    return [
        flags.Option(
            "sizes", "small is a batch of 8 x 16, and large the default one.", flags.list_of(_size)
        ),
        flags.Option("all", "Every method, torso, noise and size on Montezuma's Revenge.", bool),
        flags.Option(
            "learner_only", "Time the learner on synthetic batches, without EnvPool.", bool
        ),
        flags.Option(
            "seconds", "Time each case for about this long, or one update.", flags.number, 10
        ),
        flags.Option("profile", "Write a JAX trace of one update to this folder."),
        flags.Option("out", "Also write the results to this JSON file.", pathlib.Path),
        *settings.grid_options(arguments),
    ]


def _cases(values: dict[str, Any]) -> list[Config]:
    from blade_tpu.tools import benchmark, grid
    from blade_tpu.training import assembly

    everything = {x: tuple(registry.BUILT_IN[x]) for x in ("method", "noise")} | _EVERYTHING
    axes = (everything if values["all"] else {}) | settings.axes_in(values)
    sizes = values["sizes"] or (_SIZES if values["all"] else ["large"])
    configs = [config for size in sizes for config in grid.configs(_SIZES[size] | axes)]
    return [
        c if benchmark.synthetic_spec(c, values["learner_only"]) else assembly.checked(c)
        for c in configs
    ]


def run(values: dict[str, Any]) -> int:
    from blade_tpu.tools import benchmark, sweep

    sweep.leave_accelerators_alone()
    cases, results = _cases(values), []
    shown = ("env", "method", "torso", "noise", "batch_size", "sequence_length")
    names = [
        f"{c.env} {c.method} {c.torso} {c.noise} {c.batch_size}x{c.sequence_length}" for c in cases
    ]
    width = max(map(len, names))
    print("Times in ms are for one agent step, with each part running alone.")
    print("case".ljust(width) + "".join(heading.rjust(11) for heading in _COLUMNS), flush=True)
    for name, config in zip(names, cases, strict=True):
        # A process for each case, so that its peak memory and its devices are its own.
        with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            options = values["seconds"], bool(values["learner_only"]), values["profile"]
            result = process.submit(benchmark.measure, config, *options).result()
        cells = (
            format(result[key], style) if key in result else "-" for key, style in _COLUMNS.values()
        )
        print(name.ljust(width) + "".join(cell.rjust(11) for cell in cells), flush=True)
        results.append({setting: getattr(config, setting) for setting in shown} | result)
        if values["out"]:
            values["out"].write_text(json.dumps(results, indent=1) + "\n")
    return 0
