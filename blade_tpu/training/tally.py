"""Turns the learner's reports into rows of metrics and maps of where the agent has been."""

import dataclasses
from typing import Any

import numpy as np

from blade_tpu.config import Config
from blade_tpu.learning.report import Report
from blade_tpu.storage import checkpoints
from blade_tpu.storage.metrics import Row
from blade_tpu.training.coverage import Coverage
from blade_tpu.types import EnvSpec


@dataclasses.dataclass
class Tally:
    """Sums of reports.

    Attributes:
        config: The run's.
        totals: Cover the whole run, and are in its checkpoints: `visits` and `reward_by_place`
            [P], and `first_visit` [R], the frames when each room was first entered, or -1.
        coverage: If the environment tells places apart.
        updates: Reports since the last row.
    """

    config: Config
    totals: dict[str, np.ndarray]
    coverage: Coverage | None
    _sums: dict[str, float] = dataclasses.field(default_factory=dict)
    _episodes: dict[str, float] = dataclasses.field(default_factory=dict)
    updates: int = 0

    @classmethod
    def start(cls, config: Config, spec: EnvSpec, saved: checkpoints.Arrays | None) -> "Tally":
        totals = {
            "visits": np.zeros(spec.num_places, np.int64),
            "reward_by_place": np.zeros(spec.num_places),
            "first_visit": np.full(spec.num_rooms, -1),
        }
        if saved is not None:
            totals = checkpoints.unflatten({"totals": totals}, saved)["totals"]
        coverage = Coverage((saved or {}).get("places")) if spec.counts_places else None
        return cls(config, totals, coverage)

    def add(self, report: Report, step: int) -> None:
        """`step` counts the updates up to and including the report's."""
        for sums, values in ((self._sums, report.means), (self._episodes, report.episodes)):
            for name, value in values.items():
                sums[name] = sums.get(name, 0.0) + float(value)
        self.updates += 1
        if self.coverage:
            self.coverage.add(report.trail)
        old = self.totals  # Never changed in place: a save in the background may hold it.
        is_new = (np.asarray(report.rooms) > 0) & (old["first_visit"] < 0)
        self.totals = {
            "visits": old["visits"] + np.asarray(report.visits, np.int64),
            "reward_by_place": old["reward_by_place"] + np.asarray(report.reward_by_place),
            "first_visit": np.where(
                is_new, step * self.config.frames_per_update, old["first_visit"]
            ),
        }

    def take_row(self, step: int, seconds: float, working_seconds: float) -> Row:
        """The row for the updates since the last one, which took `working_seconds`."""
        config, episodes = self.config, int(self._episodes["count"])
        row: Row = {
            "frames": step * config.frames_per_update,
            "agent_steps": step * config.steps_per_update,
            "learner_steps": step,
            "seconds": seconds,
            "agent_steps_per_second": self.updates * config.steps_per_update / working_seconds,
            "episodes": episodes,
        }
        per_episode = {"episode_return": "score"}
        if self.totals["first_visit"].size:
            row["rooms_total"] = int(np.sum(self.totals["first_visit"] >= 0))
            per_episode |= {"rooms_per_episode": "rooms", "all_rooms_rate": "all_rooms"}
        if episodes:
            row |= {name: self._episodes[part] / episodes for name, part in per_episode.items()}
        row |= self.coverage.take_metrics() if self.coverage else {}
        row |= {name: total / self.updates for name, total in self._sums.items()}
        self._sums, self._episodes, self.updates = {}, {}, 0
        return row

    def progress(self, step: int) -> dict[str, Any]:
        """The content of `progress.json`."""
        counts = {"learner_steps": step, "frames": step * self.config.frames_per_update}
        return counts | {name: array.tolist() for name, array in self.totals.items()}
