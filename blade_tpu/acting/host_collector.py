"""Collects from host environments in threads, while the learner works."""

import collections
import functools
import threading
from concurrent import futures
from typing import Any

import jax
import jax.numpy as jnp

from blade_tpu.acting import seeds
from blade_tpu.acting.actor import Actor
from blade_tpu.acting.host_actor import HostActor, Inference
from blade_tpu.devices import Devices, first_shard
from blade_tpu.types import Array, Batch, Tree

# While one group is on a device, the others step their emulators.
_GROUPS_PER_DEVICE = 3
_CLOSING_SECONDS = 30


@functools.partial(jax.jit, static_argnums=1)
def split_batch(batch: Batch, parts: int) -> Batch:
    """Splits the sequences into equal parts on a new first axis."""

    def split(axis: int, x: Array) -> Array:
        return jnp.moveaxis(x.reshape(*x.shape[:axis], parts, -1, *x.shape[axis + 1 :]), axis, 0)

    steps, previous_action, logits = jax.tree.map(
        functools.partial(split, 1), (batch.steps, batch.previous_action, batch.logits)
    )
    return Batch(steps, previous_action, logits, split(0, batch.history), split(0, batch.env_id))


@jax.jit
def _own_copy(shard: Tree) -> Tree:
    """The learner's buffers are donated to its next update, so actors cannot share them."""
    return jax.tree.map(lambda x: jnp.copy(x[0]), shard)


class HostCollector:
    """Groups take turns in a fixed order with a fixed lag, so timing never changes a run."""

    def __init__(self, actor: Actor, devices: Devices, step: int) -> None:
        self._config, self._devices = actor.config, devices
        groups = devices.env_ids(actor.config.batch_size, actor.config.num_envs)
        self._in_flight = min(len(groups), _GROUPS_PER_DEVICE * len(devices.actors))
        # An environment may belong to the thread that made it, so each group has its own.
        self._threads = [futures.ThreadPoolExecutor(1, "actor") for _ in groups]
        inference, self._made = Inference(actor), list[futures.Future[HostActor]]()
        self._pending: collections.deque[tuple[futures.Future[Batch], int]] = collections.deque()
        self._stop = threading.Event()
        self._params: dict[Any, Tree] = {}
        self._params_version = -1
        for index, (thread, ids) in enumerate(zip(self._threads, groups, strict=True)):
            device = devices.actors[index % len(devices.actors)]
            purpose = seeds.Purpose.TRAINING
            self._made.append(thread.submit(HostActor, inference, device, ids, purpose, step))
        try:
            self.actors = [made.result() for made in self._made]
        except BaseException:
            self.close()
            raise

    def collect(self, target_params: Tree, step: int) -> tuple[Batch, int]:
        version = step // self._config.target_period
        if version != self._params_version:
            copy = _own_copy(first_shard(target_params))
            self._params = {device: jax.device_put(copy, device) for device in self._devices.actors}
            self._params_version = version
        while len(self._pending) < self._in_flight:
            self._start(step + len(self._pending), step)
        sequence, started = self._pending[0]
        while not futures.wait([sequence], timeout=0.1).done:
            self.raise_errors()
        batch = self._pending.popleft()[0].result()
        self._start(step + self._in_flight, step)
        return batch, step - started

    def raise_errors(self) -> None:
        for sequence, _ in self._pending:
            if sequence.done():
                sequence.result()

    def state(self) -> list[Tree]:
        return []  # An emulator's state cannot be saved.

    def close(self) -> None:
        self._stop.set()
        pairs = zip(self._threads, self._made, strict=True)
        closing = [thread.submit(lambda x: x.result().close(), made) for thread, made in pairs]
        futures.wait(closing, timeout=_CLOSING_SECONDS)
        for thread in self._threads:
            thread.shutdown(wait=False)

    def _start(self, for_step: int, now: int) -> None:
        turn = for_step % len(self.actors)
        actor = self.actors[turn]
        sequence = self._threads[turn].submit(self._sequence, actor, self._params[actor.device])
        self._pending.append((sequence, now))

    def _sequence(self, actor: HostActor, params: Tree) -> Batch:
        batch = actor.unroll(params, self._config.sequence_length, self._stop)
        return self._devices.put(split_batch(batch, len(self._devices.learners)))
