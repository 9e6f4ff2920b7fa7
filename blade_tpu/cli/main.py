"""Picks the command, and turns its end into an exit status.

Commands import JAX only when they are named, so the list of them comes at once.
"""

import errno
import importlib
import io
import logging
import os
import pathlib
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from absl import logging as absl_logging

from blade_tpu.cli import flags
from blade_tpu.errors import InputError, RunError, suggestion
from blade_tpu.log import log

COMMANDS = ("demo", "train", "sweep", "evaluate", "plot", "trap", "bench")
FAILED, BAD_INPUT = 1, 2


def _overview() -> str:
    summaries = (importlib.import_module(f"blade_tpu.cli.{name}").__doc__ for name in COMMANDS)
    lines = [f"  {name:10}{summary}" for name, summary in zip(COMMANDS, summaries, strict=True)]
    return "\n".join(["usage: blade COMMAND [--help] [--FLAG=VALUE ...]", "", *lines])


def _dispatch(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(_overview())
        return 0
    name, *rest = arguments
    if name not in COMMANDS:
        raise InputError(
            f"{name!r} is not a command. Use one of {', '.join(COMMANDS)}."
            + suggestion(name, COMMANDS)
        )
    command = importlib.import_module(f"blade_tpu.cli.{name}")
    options = command.options(rest)
    if {"-h", "--help"} & set(rest):
        print(flags.help_text(f"blade {name}", command.__doc__ or "", options))
        return 0
    return int(command.run(flags.parse(options, rest)))


def exit_status(work: Callable[[], int]) -> int:
    """Returns 0, 1 after a failure, 2 after bad input, or 128 plus an interrupting signal."""
    try:
        return work()
    except (InputError, RunError, OSError) as error:
        print(f"blade: {error}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception:
        traceback.print_exc()
        return FAILED


def run(arguments: Sequence[str]) -> int:
    return exit_status(lambda: _dispatch(arguments))


def _keep_compiled_code() -> None:
    cache = pathlib.Path(os.getenv("XDG_CACHE_HOME") or "~/.cache").expanduser()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache / "blade_tpu"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def _unless_abandoned_io(unraisable: "sys.UnraisableHookArgs") -> None:
    """After such a failure, each of Orbax's other reads or writes finds its event loop gone."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


class _Output(io.FileIO):
    """A reader that has gone, such as `head` or a closed terminal, must not end a run."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            return len(data)


def show_messages() -> None:
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            io.BufferedWriter(_Output(descriptor, "w", closefd=False)),
            errors="backslashreplace",
            line_buffering=True,
        )
        for descriptor in (1, 2)
    )
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    # Orbax logs a traceback for each failure that we then report in one line.
    absl_logging.get_absl_logger().setLevel(logging.CRITICAL)
    sys.unraisablehook = _unless_abandoned_io


def main() -> NoReturn:
    _keep_compiled_code()
    show_messages()
    status = run(sys.argv[1:])
    sys.stdout.flush()
    sys.stderr.flush()
    # A normal exit would wait for updates in flight, and for hosts that may be dead.
    os._exit(status)
