"""Sorts groups into tasks, and picks the metric that each task is judged by."""

import collections
import dataclasses
from collections.abc import Sequence

from blade_tpu.analysis.runs import Group


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """One world in one regime. `name` leaves out the words that all tasks share."""

    name: str
    metric: str
    groups: list[Group]

    @property
    def world(self) -> str:
        return self.groups[0].runs[0].world

    @property
    def regime(self) -> str:
        return str(self.groups[0].config.regime)


def key_metric(groups: Sequence[Group]) -> str:
    """The paper's measure for a task. Until every group has been evaluated, training scores."""
    config = groups[0].config
    if metric := config.family.coverage_metric(config):
        return str(metric)
    if config.regime == "intrinsic" and any(g.having("places_per_episode") for g in groups):
        return "places_per_episode"
    return "eval_score" if all(group.having("eval_score") for group in groups) else "episode_return"


def shared_words(groups: Sequence[Group]) -> list[str]:
    return [word for word in groups[0].task if all(word in group.task for group in groups)]


def sort(groups: Sequence[Group], metric: str | None = None) -> list[Task]:
    by_task, shared = collections.defaultdict(list), shared_words(groups)
    for group in groups:
        by_task[group.task].append(group)
    return [
        Task(
            ", ".join(word for word in words if word not in shared) or words[0],
            metric or key_metric(members),
            members,
        )
        for words, members in by_task.items()
    ]
