"""The state on the devices, and the updates that move it. It knows nothing of files."""

from collections.abc import Callable
from concurrent import futures
from typing import Any

import jax
import numpy as np

from blade_tpu.acting import device_collector
from blade_tpu.acting.actor import Actor
from blade_tpu.acting.host_collector import HostCollector
from blade_tpu.devices import Devices, fetch_replica
from blade_tpu.errors import RunError
from blade_tpu.learning.learner import Learner, LearnerState
from blade_tpu.learning.report import FAULTS, Report
from blade_tpu.storage import checkpoints
from blade_tpu.training import assembly, hosts
from blade_tpu.types import Collector, Tree


class Trainer:
    def __init__(
        self,
        learner: Learner,
        devices: Devices,
        saved: checkpoints.Arrays | None = None,
        first: checkpoints.Arrays | None = None,
    ) -> None:
        """Goes on from `saved`. Without that, `first` may give the learner's state alone."""
        self.learner, self.devices, self.actor = learner, devices, Actor(learner.agent)
        config, state = learner.config, assembly.learner_state(learner, saved or first)
        self.step = int(state.step)
        self.state: LearnerState = devices.replicate(state)
        # Made on the host: at the paper's size, all the rows together are 200 MB.
        one = jax.device_get(learner.initial_memories(1))
        rows = jax.tree.map(lambda x: np.broadcast_to(x, (config.num_envs, *x.shape[1:])), one)
        rows = _restored("memories", rows, saved)
        self.memories = devices.by_group(rows, config.batch_size, config.num_envs)
        self.update = devices.pmap(learner.update, donate=(0, 2))
        self.collector: Collector
        if config.family.on_device:
            walkers = _restored("envs", device_collector.initial_walkers(self.actor), saved)
            self.collector = device_collector.DeviceCollector(self.actor, devices, walkers)
        else:
            self.collector = HostCollector(self.actor, devices, self.step)
        self._fetcher = futures.ThreadPoolExecutor(1, "fetch")

    def advance(self, count: int, raise_errors: Callable[[], None] = lambda: None) -> list[Report]:
        """Queues `count` updates, and only then waits for their reports.

        While it waits, it raises the errors of the actors, and calls `raise_errors`.
        """
        queued: list[Report] = []
        lags: list[Any] = []
        for _ in range(count):
            batch, lag = self.collector.collect(self.state.target_params, self.step)
            turn = self.step % len(self.memories)
            self.state, self.memories[turn], report = self.update(
                self.state, batch, self.memories[turn]
            )
            self.step += 1
            queued.append(report)
            lags.append(lag)
        fetch = self._fetcher.submit(fetch_replica, queued)
        while not futures.wait([fetch], timeout=0.1).done:
            self.collector.raise_errors()
            raise_errors()
        reports: list[Report] = fetch.result()
        for index, (report, lag) in enumerate(zip(reports, lags, strict=True)):
            _check(report, self.step - count + index + 1)
            report.means["policy_lag"] = lag
        return reports

    def snapshot(self) -> Tree:
        """The whole state on the host. Every host must call it."""
        return {
            "learner": fetch_replica(self.state),
            "memories": _in_order(self.memories),
            "envs": _in_order(self.collector.state()),
        }

    def close(self) -> None:
        self.collector.close()
        self._fetcher.shutdown(wait=False)


def _restored(name: str, fresh: Tree, saved: checkpoints.Arrays | None) -> Tree:
    return fresh if saved is None else checkpoints.unflatten({name: fresh}, saved)[name]


def _in_order(groups: list[Tree]) -> Tree:
    """Undoes `Devices.by_group`, over all hosts."""
    own = (jax.tree.map(lambda x: np.concatenate(np.asarray(x)), group) for group in groups)
    parts = [part for rows in own for part in hosts.gather(rows)]
    return jax.tree.map(lambda *rows: np.concatenate(rows), *parts) if parts else None


def _check(report: Report, step: int) -> None:
    for name, fault in FAULTS.items():
        if report.faults[name]:
            raise RunError(f"{fault}. Update {step} was not saved.")
    if broken := [name for name, value in report.means.items() if not np.isfinite(value)]:
        raise RunError(
            f"Update {step} gave a non-finite {', '.join(broken)}. That state was not saved. "
            "A lower --learning_rate may help, in a new --workdir if this run has a checkpoint."
        )
