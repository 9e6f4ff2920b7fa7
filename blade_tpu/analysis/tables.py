"""Writes a table as CSV, Markdown, LaTeX or HTML. In each, names stay text."""

import csv
import dataclasses
import decimal
import html
import io
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from blade_tpu.analysis.runs import readable
from blade_tpu.analysis.statistics import Estimate

_LATEX = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    # In braces they form no ligature, and are no option of the line break before them.
    **{mark: f"{{{mark}}}" for mark in "[]*-'"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}
# An underscore inside a word is plain. Addresses would become links.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


@dataclasses.dataclass(frozen=True)
class Table:
    """A cell is text, a number, an `Estimate`, or None for a value that is missing."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""


def _rounded(number: float, place: int) -> str:
    return f"{decimal.Decimal(float(number)).quantize(decimal.Decimal(1).scaleb(place)):zf}"


def _leading_place(number: float) -> int:
    return decimal.Decimal(f"{number:.6g}").adjusted()


def three_digits(number: float) -> str:
    return _rounded(number, _leading_place(number) - 2) if number else "0"


def digits(estimate: Estimate) -> list[str]:
    """The value and both ends, to the second digit of the interval's width. Else three digits."""
    value, low, high, _ = estimate
    if math.isnan(low):
        return [three_digits(value), "", ""]
    if math.isclose(low, high, rel_tol=1e-6):
        return [three_digits(value)] * 3
    return [_rounded(x, _leading_place(high - low) - 1) for x in (value, low, high)]


def _text(cell: Any) -> str:
    if isinstance(cell, Estimate):
        value, low, high = digits(cell)
        return f"{value}{f' ({low} to {high})' if low else ''}, n={cell.seeds}"
    if isinstance(cell, float):
        return "" if math.isnan(cell) else f"{cell:.6g}"
    return "" if cell is None else readable(str(cell))


def _one_line(cell: Any) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", _text(cell))


def as_csv(table: Table) -> str:
    """A column of estimates becomes four columns of numbers."""
    is_wide = [
        any(isinstance(x, Estimate) for x in column) for column in zip(*table.rows, strict=True)
    ]

    def field(cell: Any) -> str:
        is_formula = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell)
        return "'" * bool(is_formula) + _text(cell)  # A spreadsheet would run it.

    def fields(cell: Any, wide: bool) -> list[str]:
        if isinstance(cell, Estimate):
            return [*digits(cell), str(cell.seeds)]
        if wide and isinstance(cell, str):
            return [field(cell + part) for part in ("", ": low", ": high", ": n")]
        return [field(cell)] * (4 if wide else 1)

    text = io.StringIO()
    for row in (table.header, *table.rows):
        csv.writer(text).writerow(x for cell in map(fields, row, is_wide) for x in cell)
    return "\ufeff" + text.getvalue()  # The mark by which Excel knows UTF-8.


def as_markdown(table: Table) -> str:
    def escaped(cell: Any) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", _one_line(cell))

    head, *body = (f"| {' | '.join(map(escaped, row))} |" for row in (table.header, *table.rows))
    return "\n".join(
        [head, "|" + "---|" * len(table.header), *body, "", escaped(table.caption), ""]
    )


def as_latex(table: Table) -> str:
    """A `tabular` that needs no package. The caption is a comment above it."""

    def escaped(cell: Any) -> str:
        if isinstance(cell, Estimate):
            return _text(cell).replace("-", "$-$")
        return _one_line(cell).translate(str.maketrans(_LATEX))

    head, *body = (" & ".join(map(escaped, row)) + r" \\" for row in (table.header, *table.rows))
    begin = rf"\begin{{tabular}}{{{'l' * len(table.header)}}}"
    lines = [begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
    return "\n".join([f"% {escaped(table.caption)}", *lines])


def as_html(table: Table) -> str:
    def line(tag: str, cells: Iterable[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(_text(x))}</{tag}>" for x in cells) + "</tr>"

    lines = [line("th", table.header), *(line("td", row) for row in table.rows)]
    caption = f"<p>{html.escape(_text(table.caption))}</p>" if table.caption else ""
    return "\n".join([caption, "<div><table>", *lines, "</table></div>"])


FORMATS = {"csv": as_csv, "md": as_markdown, "tex": as_latex}
