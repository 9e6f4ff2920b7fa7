"""Builds absl flags from the config, and reads command lines and flagfiles."""

import dataclasses
import decimal
import pathlib
import re
import shutil
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from absl import flags

from blade_tpu import typed_files
from blade_tpu.config import FIELDS, Config, as_text
from blade_tpu.errors import InputError, suggestion

_PLURALS = {
    "method": "blade,rnd",
    "noise": "none,sticky",
    "regime": "mixed,intrinsic",
    "seed": "0,1,2",
}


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
        raise ValueError("a number, such as 0.1 or 1e-4") from None


def list_of(parse: Callable[[str], Any]) -> Callable[[str], tuple[Any, ...]]:
    return lambda text: tuple(parse(part.strip()) for part in text.split(",") if part.strip())


def parser_of(field: dataclasses.Field[Any]) -> Callable[[str], Any]:
    by_type: dict[Any, Callable[[str], Any]] = {int: whole_number, float: number, str: str}
    return by_type.get(field.type, list_of(whole_number))


@dataclasses.dataclass(frozen=True)
class Option:
    """A flag. With `parse=bool` it is a switch."""

    name: str
    help: str
    parse: Callable[[str], Any] = str
    default: Any = None
    section: str = "Options"
    required: bool = False
    repeated: bool = False


def workdir_option(text: str) -> Option:
    return Option("workdir", text, required=True)


def config_options(own_defaults: Mapping[str, tuple[Any, ...]] = {}) -> list[Option]:
    """One for each setting. Their default is None, so that the config can tell they are unset."""

    def shown(value: Any) -> str:
        return f"{value:_}" if isinstance(value, int) else as_text(value) or "''"

    options = []
    for name, field in FIELDS.items():
        about = field.metadata
        defaults = [shown(about["default"])]
        defaults += [f"{case}: {shown(value)}" for case, value in about["by_case"].items()]
        if name in own_defaults:
            defaults = [",".join(map(shown, own_defaults[name]))]
        choices = f" One of {', '.join(about['choices'])}." if about["choices"] else ""
        text = f"{about['help']}{choices} [{'; '.join(defaults)}]"
        if about["section"]:
            options.append(Option(name, text, parser_of(field), section=about["section"]))
    return options


def grid_options(own_defaults: Mapping[str, tuple[Any, ...]] = {}) -> list[Option]:
    """The settings again, each taking a list of values. Help shows a command's `own_defaults`."""
    plurals = [
        Option(
            f"{name}s", f"Values of --{name}, as in {example}.", list_of(parser_of(FIELDS[name]))
        )
        for name, example in _PLURALS.items()
    ]

    def several(option: Option) -> Callable[[str], tuple[Any, ...]]:
        if option.name in ("random_doors", "plugin"):  # Their one value may hold commas.
            return lambda text: tuple(map(option.parse, text.split(";")))
        return list_of(option.parse)

    return plurals + [
        dataclasses.replace(x, parse=several(x)) for x in config_options(own_defaults)
    ]


def axes_in(values: dict[str, Any]) -> dict[str, tuple[Any, ...]]:
    """The settings that `grid_options` gave, each with its values."""
    axes = settings_in(values)
    for name in _PLURALS:
        if values[f"{name}s"] is not None:
            if name in axes:
                raise InputError(f"--{name} and --{name}s are both given. Use only --{name}s.")
            axes[name] = values[f"{name}s"]
    return axes


def settings_in(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in FIELDS and value is not None}


def config_from(values: dict[str, Any]) -> Config:
    return Config(**settings_in(values))


def help_text(command: str, summary: str, options: Sequence[Option]) -> str:
    width = min(shutil.get_terminal_size((100, 24)).columns, 100)
    required = "".join(
        f" --{option.name}={option.name.upper()}" for option in options if option.required
    )
    lines = [f"usage: {command}{required} [--flagfile=FILE] [--FLAG=VALUE ...]", "", summary]
    if any(option.name == "kappa" for option in options):
        lines.append("Defaults are in brackets: Atari's first, then those that differ.")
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


def _flagfile_arguments(path: pathlib.Path, parents: tuple[pathlib.Path, ...]) -> list[str]:
    """One flag a line. Absl's own reader trips on a byte-order mark, quotes and comments."""
    if path.resolve() in parents:
        raise InputError(f"--flagfile: {path} includes itself.")
    arguments = []
    for line_number, line in typed_files.read_lines(path, "--flagfile"):
        if line.lstrip().startswith(("#", "//")):
            continue
        flag = re.fullmatch(
            r"""\s*(--?\w[\w-]*)(?:(?:\s*=|\s)\s*(?:"(.*?)"|'(.*?)'|(?!#)(.*?)))??(?:\s+#.*)?""",
            line,
        )
        if not flag or re.search(r"(^|\s)--\w", flag[4] or ""):
            raise InputError(
                f"--flagfile: {path}, line {line_number}: write one --name=value a line, "
                f"not {line.strip()[:60]!r}."
            )
        value = next((group for group in flag.groups()[1:] if group is not None), None)
        arguments.append(flag[1] if value is None else f"{flag[1]}={value}")
    if not arguments:
        raise InputError(f"--flagfile: {path} holds no flags.")
    return expand_flagfiles(arguments, path.parent, (*parents, path.resolve()))


def expand_flagfiles(
    arguments: Sequence[str],
    folder: pathlib.Path = pathlib.Path(),
    parents: tuple[pathlib.Path, ...] = (),
) -> list[str]:
    """A flagfile inside another is found from that one's folder."""
    expanded, remaining = [], iter(arguments)
    for argument in remaining:
        name, has_value, value = argument.partition("=")
        if name in ("--flagfile", "-flagfile"):
            path = pathlib.Path(value if has_value else next(remaining, "")).expanduser()
            expanded += _flagfile_arguments(folder / path, parents)
        else:
            expanded.append(argument)
    return expanded


def parse(options: Sequence[Option], arguments: Sequence[str]) -> dict[str, Any]:
    """Returns each option's value. The last one given wins."""
    values = flags.FlagValues()
    for option in options:
        define: Any = flags.DEFINE_multi_string if option.repeated else flags.DEFINE_string
        define = flags.DEFINE_bool if option.parse is bool else define
        define(option.name, None, option.help, flag_values=values)
    try:
        extra = values(["blade", *expand_flagfiles(arguments)])[1:]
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
