"""Trains one run. The same command again resumes it."""

from typing import Any

from blade_tpu.cli import flags

OPTIONS = [
    flags.workdir_option("The run's folder: a path or a gs:// URL."),
    *flags.config_options(),
]


def run(values: dict[str, Any]) -> int:
    config = flags.config_from(values)
    from blade_tpu.runtime import hosts, loop

    outcome = loop.train(config, values["workdir"])
    hosts.leave()
    return 0 if outcome.finished else 128 + outcome.signal_number
