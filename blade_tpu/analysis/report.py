"""Writes the figures, the tables and the HTML report."""

import base64
import collections
import hashlib
import html
import re
from collections.abc import Collection, Sequence

import numpy as np
from etils import epath
from matplotlib.figure import Figure

from blade_tpu.analysis import comparison, curves, figures, measures, runs, tables, tasks
from blade_tpu.analysis.measures import Analysis
from blade_tpu.analysis.tables import Table
from blade_tpu.analysis.tasks import Task
from blade_tpu.config.core import REGIMES
from blade_tpu.storage import files

REPORT = "report.html"
_LONGEST_STEM = 160  # In bytes. A file's name may have 255.
_HEADINGS = {
    "table": "Methods by tasks",
    "probability": "Probability of improvement",
    "steps": "Frames to the threshold",
    "seeds": "Seeds",
}
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>blade report</title>
<style>
body {{ font: 15px system-ui, sans-serif; max-width: 75em; margin: 2em auto; padding: 0 1em }}
h2, p {{ overflow-wrap: anywhere }}
img {{ max-width: 100%; vertical-align: top }}
div {{ overflow-x: auto }}
table {{ border-collapse: collapse; margin-bottom: 1em }}
th, td {{ border-bottom: 1px solid #ccc; padding: .3em .8em; text-align: left }}
</style>
<h1>blade report</h1>
<p>A line and its band are {spread}. A thin line is a seed that has run further than the others.</p>
{body}
</html>
"""


def _stems(titles: Collection[str]) -> dict[str, str]:
    """Names for files. One that is too long or not unique ends in a digest of its title."""
    plain = {title: re.sub(r"\W+", "-", title).strip("-") for title in titles}
    uses = collections.Counter(stem.casefold() for stem in plain.values())

    def unique(title: str, stem: str) -> str:
        short = stem.encode()[:_LONGEST_STEM].decode(errors="ignore")
        if short == stem and uses[stem.casefold()] == 1:
            return stem
        return f"{short}-{hashlib.sha256(title.encode()).hexdigest()[:8]}"

    return {title: unique(title, stem) for title, stem in plain.items()}


def _final_values(all_tasks: Sequence[Task], asked: Analysis) -> Table:
    members = [(t, g, run) for t in all_tasks for g in t.groups for run in g.runs + g.copies]
    settings = ("env", "method", "noise", "regime", "seed")
    further = [x for x in (*runs.PLACES, asked.metric) if x and any(r.has(x) for *_, r in members)]
    metrics = [x for x in dict.fromkeys([*runs.RESULTS, *further]) if x != "frames"]
    header, rows = ["run", "figure", "curve", *settings, "frames", *metrics], []
    for task, group, run in members:
        row = [run.name, task.world, group.label, *(getattr(run.config, x) for x in settings)]
        row += [run.frames, *(measures.final(run, metric, asked.window) for metric in metrics)]
        if asked.threshold is not None:
            frames = measures.frames_to_threshold(run, task.metric, asked)
            row.append(int(frames) if np.isfinite(frames) else None)
        rows.append(row)
    return Table(header + ["frames_to_threshold"] * (asked.threshold is not None), rows)


def _save(figure: Figure, out: epath.Path, stem: str) -> str:
    """Returns the figure as HTML."""
    png = figures.encode(figure, "png")
    files.write_whole(out / f"{stem}.png", png)
    files.write_whole(out / f"{stem}.pdf", figures.encode(figure, "pdf"))
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="{stem}" width="{115 * figure.get_figwidth():.0f}" src="{source}">'


def write(found: Sequence[runs.Run], out: epath.Path, asked: Analysis) -> None:
    out.mkdir(parents=True, exist_ok=True)
    groups = runs.group(found)
    all_tasks, looks, body = tasks.sort(groups, asked.metric), curves.styles(groups), []
    for stem, table in comparison.Comparison(all_tasks, asked).tables().items():
        body += [f"<h2>{_HEADINGS[stem]}</h2>", tables.as_html(table)]
        for suffix, text_of in tables.FORMATS.items():
            files.write_whole(out / f"{stem}.{suffix}", text_of(table).encode())
    by_world = collections.defaultdict(list)
    for task in all_tasks:
        by_world[task.world].append(task)
    if len(by_world) > 1:
        title, panels = ", ".join(tasks.shared_words(groups)), {t.name: t for t in all_tasks}
        overview = figures.learning_curves(title, panels, looks, asked)
        body += ["<h2>All tasks</h2>", _save(overview, out, "tasks")]
    for world, stem in _stems(by_world).items():
        members = sorted(by_world[world], key=lambda task: REGIMES.index(task.regime))
        panels = {f"{task.regime.capitalize()} regime": task for task in members}
        body += [
            f"<h2>{html.escape(world)}</h2>",
            _save(figures.learning_curves(world, panels, looks, asked), out, f"{stem}-curves"),
        ]
        if figure := figures.exploration_maps(world, [g for task in members for g in task.groups]):
            body.append(_save(figure, out, f"{stem}-maps"))
    finals = _final_values(all_tasks, asked)
    files.write_whole(out / "final.csv", tables.as_csv(finals).encode())
    first = finals.header.index("frames")
    header, *rows = ([row[0], *row[first:]] for row in (finals.header, *finals.rows))
    body += ["<h2>Runs</h2>", tables.as_html(Table(header, rows))]
    page = _PAGE.format(spread=comparison.SPREADS[asked.aggregate], body="\n".join(body))
    files.write_whole(out / REPORT, page.encode())
