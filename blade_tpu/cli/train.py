"""Trains one run. The same command again resumes it."""

from collections.abc import Sequence
from typing import Any

from blade_tpu.cli import flags, settings


def options(arguments: Sequence[str]) -> list[flags.Option]:
    return [
        flags.workdir_option("The run's folder: a path or a gs:// URL."),
        *settings.options(arguments),
    ]


def run(values: dict[str, Any]) -> int:
    from blade_tpu.training import hosts, loop

    outcome = loop.train(settings.typed_in(values), values["workdir"])
    hosts.leave()
    return 0 if outcome.finished else 128 + outcome.signal_number
