"""Plays whole episodes apart from training, as in section 3."""

import functools
import threading
from collections.abc import Iterator
from concurrent import futures
from typing import Any

import jax
import numpy as np

from blade_tpu.acting import maze_collector, seeds
from blade_tpu.acting.host_actor import HostActor, Inference
from blade_tpu.envs.maze import Maze
from blade_tpu.networks.agent import Agent
from blade_tpu.types import Batch, Tree


class Evaluator:
    """Has environments and seeds of its own, under the run's noise."""

    def __init__(self, agent: Agent, device: Any) -> None:
        self._agent, self._device = agent, device
        self._inference = Inference(agent)
        if agent.config.kind == "maze":
            self._maze = Maze(agent.config)
            length = agent.config.sequence_length
            self._roll_out = jax.jit(
                functools.partial(maze_collector.roll_out, agent, self._maze, length)
            )

    def sequences(
        self,
        params: Tree,
        count: int,
        step: int,
        stop: threading.Event | None = None,
        screens: list[np.ndarray] | None = None,
    ) -> Iterator[Batch]:
        """Consecutive sequences of `count` environments, without end.

        `screens` gets the first environment's colour frame before each step.
        """
        config, purpose = self._agent.config, seeds.Purpose.EVALUATION
        params, ids = jax.device_put(params, self._device), np.arange(count, dtype=np.int32)
        if config.kind != "maze":
            actor = HostActor(
                self._inference, self._device, ids, purpose, step, screens is not None
            )
            while True:
                yield actor.unroll(params, config.sequence_length, stop, screens)
        keys, limits = (
            seeds.keys(config.seed, purpose, step, ids),
            np.full(count, config.episode_steps),
        )
        walkers = maze_collector.start(self._agent, self._maze, ids, keys, limits)
        while stop is None or not stop.is_set():
            walkers, batch, mazes = self._roll_out(params, walkers)
            if screens is not None:
                agents, doors = np.asarray(mazes.agent[:, 0]), np.asarray(mazes.door_column[:, 0])
                screens += map(self._maze.render, agents, doors)
            yield batch
        raise futures.CancelledError

    def run(
        self, params: Tree, episodes: int, step: int, stop: threading.Event | None = None
    ) -> dict[str, Any]:
        """Takes exactly the first episode of each environment, so short ones are not favoured."""
        config = self._agent.config
        ended: dict[int, dict[str, float]] = {}
        for index, batch in enumerate(self.sequences(params, episodes, step, stop)):
            steps = jax.device_get(batch.steps.replace(observation=None))
            for time, env in np.argwhere(steps.last).tolist():
                episode = {
                    "score": float(steps.score[time, env]),
                    "steps": index * config.sequence_length + time,
                    "rooms": int(steps.rooms[time, env]).bit_count(),
                }
                ended.setdefault(env, episode)
            if len(ended) == episodes:
                break
        columns = {name: [ended[env][name] for env in range(episodes)] for name in ended[0]}
        result = {
            "frames": step * config.frames_per_update,
            "learner_steps": step,
            "mean_score": float(np.mean(columns["score"])),
            "scores": columns["score"],
            "episode_steps": columns["steps"],
        }
        return result | ({"rooms": columns["rooms"]} if self._agent.spec.num_rooms else {})
