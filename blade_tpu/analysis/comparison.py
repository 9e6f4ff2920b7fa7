"""The tables that compare methods: by task, against each other, and seed by seed."""

import functools
from collections.abc import Sequence

import numpy as np

from blade_tpu.analysis import measures, statistics, tables, tasks
from blade_tpu.analysis.measures import Analysis
from blade_tpu.analysis.runs import Group
from blade_tpu.analysis.statistics import Estimate
from blade_tpu.analysis.tables import Table
from blade_tpu.analysis.tasks import Task

# All pairs would take time that grows with the square of the methods, and would fit no page.
MOST_RIVALS = 8
SPREADS = {
    "mean": "the mean over seeds, with the worst seed and the best",
    "iqm": "the interquartile mean over seeds, with a 95% bootstrap interval",
}


def _count(frames: float) -> str:
    return "never" if np.isinf(frames) else f"{frames:,.0f}"


def final_value(asked: Analysis) -> str:
    if asked.window:
        return f"A final value is the mean over a run's last {asked.window:,} frames."
    return "A final value is the last one, or for training episodes their mean over the last tenth."


class Comparison:
    def __init__(self, all_tasks: Sequence[Task], asked: Analysis) -> None:
        self._tasks, self._asked = all_tasks, asked
        self._groups = [group for task in all_tasks for group in task.groups]
        self._methods = list(dict.fromkeys(group.label for group in self._groups))
        self._finals = {
            group: np.array([measures.final(run, task.metric, asked.window) for run in group.runs])
            for task in all_tasks
            for group in task.groups
        }
        # For each task, the final values of each method that has any.
        self._scores = [
            {
                g.label: x[~np.isnan(x)]
                for g in task.groups
                if not np.isnan(x := self._finals[g]).all()
            }
            for task in all_tasks
        ]

    def tables(self) -> dict[str, Table]:
        """By the stem of their files' names."""
        found = {"table": self._by_task()}
        if len(self._methods) > 1:
            found["probability"] = self._probability()
        if self._asked.threshold is not None:
            found["steps"] = self._steps()
        return found | {"seeds": self._seeds()}

    def _caption(self, *sentences: str) -> str:
        metrics = {task.metric for task in self._tasks}
        subject = [*metrics] if len(metrics) == 1 else []
        shared = ", ".join(tasks.shared_words(self._groups))
        runs = [run for group in self._groups for run in group.runs]
        unfinished = sum(run.frames < run.config.frames for run in runs)
        return " ".join(
            [f"Metric: {metric}." for metric in subject]
            + [f"All tasks: {shared}."] * bool(shared)
            + [*sentences]
            + [f"Unfinished runs: {unfinished} of {len(runs)}."] * bool(unfinished)
        )

    def _task_names(self) -> list[str]:
        is_mixed = len({task.metric for task in self._tasks}) > 1
        return [task.name + f" ({task.metric})" * is_mixed for task in self._tasks]

    def _by_task(self) -> Table:
        aggregate = self._asked.aggregate
        header = ["Method", *self._task_names()]
        rows = [
            [method]
            + [
                statistics.over_seeds(aggregate, x[method]) if method in x else None
                for x in self._scores
            ]
            for method in self._methods
        ]
        sentences = [f"Each cell is {SPREADS[aggregate]}.", final_value(self._asked)]
        if len(scores := [task for task in self._scores if task]) > 1:
            header.append("All tasks")
            sentences.append("The last column has a 95% stratified bootstrap interval.")
            if self._asked.normalise == "range":
                scores = [statistics.normalised(task) for task in scores]
                sentences.append("There, each task's worst run is 0 and its best 1.")
            for method, row in zip(self._methods, rows, strict=True):
                samples = [task[method] for task in scores if method in task]
                is_whole = len(samples) == len(scores)
                statistic = statistics.AGGREGATES[aggregate]
                row.append(statistics.bootstrap(statistic, samples) if is_whole else None)
        return Table(header, rows, self._caption(*sentences))

    def _probability(self) -> Table:
        @functools.cache
        def chance(ours: str, theirs: str) -> Estimate | None:
            if ours > theirs:  # The same resamples, so that the two cells agree.
                mirror = chance(theirs, ours)
                return mirror and Estimate(
                    1 - mirror.value, 1 - mirror.high, 1 - mirror.low, mirror.seeds
                )
            shared = [task for task in self._scores if ours in task and theirs in task]
            if ours == theirs or not shared:
                return None
            samples = [task[method] for task in shared for method in (ours, theirs)]
            return statistics.bootstrap(statistics.win_chance, samples)

        scaled = [statistics.normalised(task) for task in self._scores if task]
        totals = {m: sum(task[m].mean() for task in scaled if m in task) for m in self._methods}
        best = sorted(totals, key=totals.__getitem__, reverse=True)[:MOST_RIVALS]
        rivals = [method for method in self._methods if method in best]
        caption = self._caption(
            "The probability that a run of the row's method ends above one of the column's, in a "
            "task that both ran, with a 95% stratified bootstrap interval. A tie counts half, and "
            "n counts the runs of both.",
            *[f"The columns are the {MOST_RIVALS} best methods."] * (len(totals) > MOST_RIVALS),
        )
        rows = [[ours, *(chance(ours, theirs) for theirs in rivals)] for ours in self._methods]
        return Table(["Method", *rivals], rows, caption)

    def _arrivals(self, group: Group, metric: str) -> list[float]:
        return [measures.frames_to_threshold(run, metric, self._asked) for run in group.runs]

    def _steps(self) -> Table:
        def cell(group: Group, metric: str) -> str:
            frames = self._arrivals(group, metric)
            return f"{_count(np.median(frames))} ({np.isfinite(frames).sum()} of {len(frames)})"

        asked = self._asked
        cells = [
            {g.label: cell(g, task.metric) for g in task.groups if g.having(task.metric)}
            for task in self._tasks
        ]
        window = f"window of {asked.window:,} frames" if asked.window else "row of metrics"
        caption = self._caption(
            f"The median frames until the end of the first {window} that reaches "
            f"{asked.threshold:g}, and how many runs get there. The others count as the slowest.",
            *[f"It needs {asked.min_episodes:,} episodes."] * bool(asked.min_episodes),
            *[f"The next {asked.hold:,} must average {measures.HELD_SHARE:.0%} of the threshold."]
            * bool(asked.hold),
        )
        rows = [[method, *(task.get(method) for task in cells)] for method in self._methods]
        return Table(["Method", *self._task_names()], rows, caption)

    def _seeds(self) -> Table:
        header, rows = ["Task", "Method", "Seeds", "Final values"], []
        for name, task in zip(self._task_names(), self._tasks, strict=True):
            for group in task.groups:
                lists = [
                    [str(run.config.seed) for run in group.runs],
                    [
                        "none" if np.isnan(x) else tables.three_digits(x)
                        for x in self._finals[group]
                    ],
                ]
                if self._asked.threshold is not None:
                    lists.append([_count(x) for x in self._arrivals(group, task.metric)])
                rows.append([name, group.label, *map("; ".join, lists)])
        if self._asked.threshold is not None:
            header.append(f"Frames to {self._asked.threshold:g}")
        return Table(header, rows, self._caption(final_value(self._asked)))
