"""The state on the devices, and the updates that move it. It knows nothing of files."""

from collections.abc import Callable
from concurrent import futures
from typing import Any

import jax
import numpy as np

from blade_tpu.acting import maze_collector, seeds
from blade_tpu.acting.host_collector import HostCollector
from blade_tpu.devices import Devices, fetch_replica
from blade_tpu.errors import RunError
from blade_tpu.learning.learner import Learner, LearnerState
from blade_tpu.learning.report import Report
from blade_tpu.runtime import hosts
from blade_tpu.storage import checkpoints
from blade_tpu.types import Collector, Tree


def learner_state(learner: Learner, saved: checkpoints.Arrays | None) -> LearnerState:
    """The saved state, or else the first one, on the host."""
    key = seeds.learner_key(learner.config.seed)
    if saved is None:
        return jax.device_get(jax.jit(learner.init)(key))
    return checkpoints.unflatten({"learner": jax.eval_shape(learner.init, key)}, saved)["learner"]


class Trainer:
    def __init__(
        self, learner: Learner, devices: Devices, saved: checkpoints.Arrays | None = None
    ) -> None:
        self.learner, self.devices = learner, devices
        state = learner_state(learner, saved)
        self.step = int(state.step)
        self.state: LearnerState = devices.replicate(state)
        self.update = devices.pmap(learner.update, donate=0)
        self.collector = self._make_collector(saved)
        self._fetcher = futures.ThreadPoolExecutor(1, "fetch")

    def advance(self, count: int, raise_errors: Callable[[], None] = lambda: None) -> list[Report]:
        """Queues `count` updates, and only then waits for their reports.

        While it waits, it raises the errors of the actors, and calls `raise_errors`.
        """
        queued: list[Report] = []
        lags: list[Any] = []
        for _ in range(count):
            batch, lag = self.collector.collect(self.state.target_params, self.step)
            self.state, report = self.update(self.state, batch)
            self.step += 1
            queued.append(report)
            lags.append(lag)
        fetch = self._fetcher.submit(fetch_replica, queued)
        while not futures.wait([fetch], timeout=0.1).done:
            self.collector.raise_errors()
            raise_errors()
        reports: list[Report] = fetch.result()
        for index, (report, lag) in enumerate(zip(reports, lags, strict=True)):
            _check_finite(report, self.step - count + index + 1)
            report.means["policy_lag"] = lag
        return reports

    def snapshot(self) -> Tree:
        """The whole state on the host. Every host must call it."""
        mazes = jax.tree.map(
            lambda *parts: np.concatenate(parts), *hosts.gather(self.collector.state())
        )
        if mazes is not None:
            order = np.argsort(mazes.env_id)
            mazes = jax.tree.map(lambda rows: rows[order], mazes)
        return {"learner": fetch_replica(self.state), "mazes": mazes}

    def close(self) -> None:
        self.collector.close()
        self._fetcher.shutdown(wait=False)

    def _make_collector(self, saved: checkpoints.Arrays | None) -> Collector:
        agent = self.learner.agent
        if agent.config.kind != "maze":
            return HostCollector(agent, self.devices, self.step)
        walkers = maze_collector.initial_walkers(agent)
        if saved is not None:
            walkers = checkpoints.unflatten({"mazes": walkers}, saved)["mazes"]
        return maze_collector.MazeCollector(agent, self.devices, walkers)


def _check_finite(report: Report, step: int) -> None:
    if broken := [name for name, value in report.means.items() if not np.isfinite(value)]:
        raise RunError(
            f"Update {step} gave a non-finite {', '.join(broken)}. That state was not saved. "
            "A lower --learning_rate may help."
        )
