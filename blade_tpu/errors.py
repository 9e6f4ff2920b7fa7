"""Errors whose message is all that a user needs. Anything else keeps its traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A setting, file or folder cannot be used. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run cannot go on safely."""


def suggestion(typed: str, choices: Iterable[str]) -> str:
    """Returns " Did you mean X?" for a near miss, and otherwise nothing."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(typed.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]}?" if close else ""
