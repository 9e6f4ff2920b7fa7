"""Plays whole episodes apart from training, as in section 3."""

import contextlib
import functools
import operator
import threading
from collections.abc import Generator
from concurrent import futures
from typing import Any

import jax
import numpy as np

from blade_tpu.acting import device_collector, seeds
from blade_tpu.acting.actor import Actor
from blade_tpu.acting.host_actor import HostActor, Inference
from blade_tpu.config import registry
from blade_tpu.types import Batch, Tree


class Evaluator:
    """Has environments and seeds of its own, under the run's noise."""

    def __init__(self, actor: Actor, device: Any) -> None:
        self._actor, self._device, self._inference = actor, device, Inference(actor)
        self._start = jax.jit(functools.partial(device_collector.start, actor))
        self._roll_out = jax.jit(functools.partial(device_collector.roll_out, actor))

    def sequences(
        self,
        params: Tree,
        count: int,
        step: int,
        stop: threading.Event | None = None,
        screens: list[np.ndarray] | None = None,
    ) -> Generator[Batch, None, None]:
        """Consecutive sequences of `count` environments, without end.

        `screens` gets the first environment's colour frame before each step.
        """
        config, purpose = self._actor.config, seeds.Purpose.EVALUATION
        params, ids = jax.device_put(params, self._device), np.arange(count, dtype=np.int32)
        if not config.family.on_device:
            render = screens is not None
            group = HostActor(self._inference, self._device, ids, purpose, step, render)
            with contextlib.closing(group):
                while True:
                    yield group.unroll(params, config.sequence_length, stop, screens)
        keys = seeds.keys(config.seed, purpose, step, ids)
        walkers = self._start(ids, keys, np.full(count, config.family(config).episode_steps))
        while stop is None or not stop.is_set():
            walkers, batch, states = self._roll_out(params, walkers)
            if screens is not None:
                env, states = config.family(config), jax.device_get(states)
                for time in range(config.sequence_length):
                    screens.append(env.render(jax.tree.map(operator.itemgetter((time, 0)), states)))
            yield batch
        raise futures.CancelledError

    def run(
        self, params: Tree, episodes: int, step: int, stop: threading.Event | None = None
    ) -> dict[str, Any]:
        """Takes exactly the first episode of each environment, so short ones are not favoured."""
        config = self._actor.config
        ended: dict[int, dict[str, float]] = {}
        sequences = self.sequences(params, episodes, step, stop)
        for index, batch in enumerate(sequences):
            steps = jax.device_get(batch.steps.replace(observation=None))
            for time, env in np.argwhere(steps.last).tolist():
                episode = {
                    "score": float(steps.score[time, env]),
                    "steps": index * config.sequence_length + time,
                    "rooms": int(steps.rooms[time, env]).bit_count(),
                }
                ended.setdefault(env, episode)
            if len(ended) == episodes:
                sequences.close()
        columns = {name: [ended[env][name] for env in range(episodes)] for name in ended[0]}
        noise_settings = registry.settings_of(config.components["noise"])
        result = {
            "frames": step * config.frames_per_update,
            "learner_steps": step,
            "noise": config.noise,
            "noise_settings": {name: getattr(config, name) for name in noise_settings},
            "seed": config.seed,
            "mean_score": float(np.mean(columns["score"])),
            "scores": columns["score"],
            "episode_steps": columns["steps"],
        }
        return result | ({"rooms": columns["rooms"]} if self._actor.agent.spec.num_rooms else {})
