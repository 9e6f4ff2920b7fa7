"""Writes the figures, the table of final values and the HTML report."""

import base64
import collections
import csv
import html
import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from blade_tpu.analysis import curves, figures, runs
from blade_tpu.storage import files

REPORT = "report.html"
TABLE = "final.csv"
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>blade report</title>
<style>
body {{ font: 15px system-ui, sans-serif; max-width: 75em; margin: 2em auto; padding: 0 1em }}
img {{ max-width: 100% }}
table {{ border-collapse: collapse; margin: 1em 0 }}
th, td {{ border-bottom: 1px solid #ccc; padding: .3em .8em; text-align: left }}
</style>
<h1>blade report</h1>
<p>Lines are means over seeds, and bands reach from the worst seed to the best. A thin line is a
seed that has run further than the others. A final value is the last one, or for training
episodes their mean over the last tenth of the run.</p>
{body}
</html>
"""


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.6g}"
    return str(value)


def _csv(rows: Sequence[dict[str, Any]]) -> bytes:
    def cell(value: Any) -> str:
        is_formula = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
        return "'" * bool(is_formula) + _shown(value)  # A spreadsheet would run it.

    text = io.StringIO()
    csv.writer(text).writerows([rows[0].keys(), *(map(cell, row.values()) for row in rows)])
    return text.getvalue().encode("utf-8-sig")


def _html_table(rows: Sequence[dict[str, Any]]) -> str:
    def line(tag: str, cells: Any) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(_shown(x))}</{tag}>" for x in cells) + "</tr>"

    lines = [line("th", rows[0]), *(line("td", row.values()) for row in rows)]
    return "\n".join(["<table>", *lines, "</table>"])


def _run_row(title: str, group: runs.Group, run: runs.Run) -> dict[str, Any]:
    settings = {
        name: getattr(run.config, name) for name in ("env", "method", "noise", "regime", "seed")
    }
    finals = {metric: run.final(metric) for metric in runs.RESULTS}
    return {
        "run": run.name,
        "figure": title,
        "curve": group.label,
        **settings,
        "frames": run.frames,
        **finals,
    }


def _group_row(group: runs.Group, groups: Sequence[runs.Group]) -> dict[str, Any]:
    metric = curves.key_metric([g for g in groups if g.config.regime == group.config.regime])
    finals = [run.final(metric) for run in group.runs if run.has(metric)]
    lengths = sorted({run.frames for run in group.runs})
    return {
        "Method": group.label,
        "Regime": group.config.regime,
        "Measure": curves.LABELS[metric],
        "Mean": float(np.mean(finals or np.nan)),
        "Worst": min(finals, default=np.nan),
        "Best": max(finals, default=np.nan),
        "Seeds": len(finals),
        "Frames": f"{lengths[0]:,}" + (f" to {lengths[-1]:,}" if len(lengths) > 1 else ""),
    }


def write(found: Sequence[runs.Run], out: epath.Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    by_world = collections.defaultdict(list)
    for run in found:
        by_world[runs.world(run.config)].append(run)
    body, rows = [], []
    for title, members in by_world.items():
        groups = runs.group(members)
        rows += [_run_row(title, group, run) for group in groups for run in group.runs]
        body += [
            f"<h2>{html.escape(title)}</h2>",
            _html_table([_group_row(g, groups) for g in groups]),
        ]
        drawn = {
            "curves": figures.learning_curves(title, groups),
            "maps": figures.exploration_maps(title, groups),
        }
        for name, figure in drawn.items():
            if figure is None:
                continue
            stem, png = re.sub(r"\W+", "-", f"{title} {name}"), figures.encode(figure, "png")
            figure.set_layout_engine("none")  # The first drawing has placed everything.
            files.write_whole(out / f"{stem}.png", png)
            files.write_whole(out / f"{stem}.pdf", figures.encode(figure, "pdf"))
            body.append(
                f'<img alt="{name}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
            )
    body += [
        "<h2>Runs</h2>",
        _html_table([{k: row[k] for k in ("run", "frames", *runs.RESULTS)} for row in rows]),
    ]
    files.write_whole(out / TABLE, _csv(rows))
    files.write_whole(out / REPORT, _PAGE.format(body="\n".join(body)).encode())
