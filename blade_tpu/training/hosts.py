"""Lets hosts agree. With one host, nothing here communicates."""

import pickle
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from blade_tpu.config import Config
from blade_tpu.errors import InputError, RunError

T = TypeVar("T")

_HEARTBEAT_SECONDS = 30  # A host exits this long after another falls silent, at the latest.


def join(config: Config) -> None:
    """Connects to the other hosts. It must come before any JAX computation."""
    if config.num_hosts == 1 or jax.distributed.is_initialized():
        return
    jax.config.update("jax_enable_preemption_service", False)  # It would take over SIGTERM.
    if not config.coordinator:
        jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)
        return
    jax.distributed.initialize(
        config.coordinator,
        config.num_hosts,
        config.host_index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=config.coordinator,
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
    )


def leave() -> None:
    """Waits for the other hosts, so that an orderly exit does not look like a crash to them."""
    if jax.distributed.is_initialized():
        jax.distributed.shutdown()


def is_leader() -> bool:
    """Alone, it answers without starting JAX, whose CPU devices are then still open."""
    return not jax.distributed.is_initialized() or jax.process_index() == 0


def gather(value: T) -> list[T]:
    """Returns every host's value, in the order of the hosts."""
    if jax.process_count() == 1:
        return [value]
    payload = np.frombuffer(pickle.dumps(value), np.uint8)
    longest = int(multihost_utils.process_allgather(np.int32(len(payload))).max())
    size = 2 ** longest.bit_length()  # Few shapes to compile.
    padded = np.pad(payload, (0, size - len(payload)))
    return [pickle.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def from_leader(work: Callable[[], T]) -> T:
    """Runs `work` on the first host. Every host gets its result, or its error."""
    outcome: T | InputError | RunError | None = None
    try:
        outcome = work() if is_leader() else None
    except (InputError, RunError) as error:
        outcome = error
    # Not `gather`: a checkpoint times the hosts would fill a device.
    if jax.distributed.is_initialized():
        payload = np.frombuffer(pickle.dumps(outcome), np.uint8)
        size = int(multihost_utils.broadcast_one_to_all(np.int32(len(payload))))
        shared = multihost_utils.broadcast_one_to_all(np.pad(payload, (0, size))[:size])
        outcome = pickle.loads(shared.astype(np.uint8).tobytes())
    if isinstance(outcome, InputError | RunError):
        raise outcome
    return outcome  # type: ignore[return-value]
