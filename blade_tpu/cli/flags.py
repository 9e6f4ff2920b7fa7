"""Reads a command line into values, with absl, and writes its help."""

import dataclasses
import decimal
import re
import shutil
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from absl import flags

from blade_tpu.cli import flagfiles
from blade_tpu.config.settings import as_text
from blade_tpu.errors import InputError, suggestion

MAIN = "Main"
# Commas that may be inside a number: 0,001 and 1,000; and where fractions fit, 0,5 and 2,5e-4.
_IN_ANY_NUMBER = r"\d,0\d"
_IN_A_FRACTION = r"(^|,)-?(0,\d+(,|$)|[1-9],\d+e-)"


def whole_number(text: str) -> int:
    """Takes 2000000, 2e6 and 2_000_000."""
    try:
        number = decimal.Decimal(text)
        if number == number.to_integral_value() and abs(number) < 2**63:
            return int(number)
    except decimal.DecimalException:
        pass
    raise ValueError("a whole number, such as 32, 2e6 or 2_000_000")


def count(text: str) -> int:
    if whole_number(text) < 1:
        raise ValueError("1 or more")
    return whole_number(text)


def number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError("a number, such as 0.1 or 1e-4, with no decimal comma") from None


def list_of(parse: Callable[[str], Any]) -> Callable[[str], tuple[Any, ...]]:
    def parse_all(text: str) -> tuple[Any, ...]:
        unclear = {number: f"{_IN_ANY_NUMBER}|{_IN_A_FRACTION}", whole_number: _IN_ANY_NUMBER}
        if parse in unclear and re.search(unclear[parse], text):
            raise ValueError(
                "no decimal comma or thousands separator: write 0.5 or 1000 for one value, and "
                "0.0,5 for two"
            )
        return tuple(parse(part.strip()) for part in text.split(",") if part.strip())

    return parse_all


@dataclasses.dataclass(frozen=True)
class Option:
    """A flag. With `parse=bool` it is a switch."""

    name: str
    help: str
    parse: Callable[[str], Any] = str
    default: Any = None
    section: str = MAIN
    required: bool = False
    repeated: bool = False


def workdir_option(text: str) -> Option:
    return Option("workdir", text, required=True)


def help_text(command: str, summary: str, options: Sequence[Option]) -> str:
    width = min(shutil.get_terminal_size((100, 24)).columns, 100)
    required = "".join(
        f" --{option.name}={option.name.upper()}" for option in options if option.required
    )
    lines = [f"usage: {command}{required} [--flagfile=FILE] [--FLAG=VALUE ...]", "", summary]
    for section in dict.fromkeys(option.section for option in options):
        lines += ["", f"{section}:"]
        for option in (option for option in options if option.section == section):
            default = f" [{as_text(option.default)}]" if option.default else ""
            lines += textwrap.wrap(
                option.help + default,
                max(width, 60),
                initial_indent=f"  --{option.name} ".ljust(27),
                subsequent_indent=" " * 27,
            )
    return "\n".join(lines)


def parse(options: Sequence[Option], arguments: Sequence[str]) -> dict[str, Any]:
    """Returns each option's value. The last one given wins."""
    values = flags.FlagValues()
    for option in options:
        define: Any = flags.DEFINE_multi_string if option.repeated else flags.DEFINE_string
        define = flags.DEFINE_bool if option.parse is bool else define
        define(option.name, None, option.help, flag_values=values)
    try:
        extra = values(["blade", *flagfiles.expand(arguments)])[1:]
    except flags.UnrecognizedFlagError as error:
        hint = suggestion(f"--{error.flagname}", [f"--{option.name}" for option in options])
        raise InputError(f"--{error.flagname} is not a flag.{hint or ' See --help.'}") from None
    except flags.Error as error:
        raise InputError(f"{error}.") from None
    if extra:
        raise InputError(f"{extra[0]!r} is not a flag. Write flags as --name=value.")
    return {option.name: _value(option, values[option.name].value) for option in options}


def _value(option: Option, typed: Any) -> Any:
    if option.required and not typed:
        raise InputError(f"--{option.name} is required. {option.help}")
    if typed is None:
        return option.default
    try:
        return [*map(option.parse, typed)] if option.repeated else option.parse(typed)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"--{option.name}={typed} is not valid. Use {error}.") from None
