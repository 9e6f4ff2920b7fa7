"""Splits a CPU into JAX devices, unless the user has set their number.

The convolutional torsos work on a few frames at a time, which one device cannot spread well over
cores. A device for each core, each with its share of the batch, can.
"""

import contextlib
import dataclasses
import os

import jax

from blade_tpu.config import Config
from blade_tpu.devices import cores

_COUNT = "jax_num_cpu_devices"
_count_is_ours = False  # JAX fixes the count for the whole process, and so for later runs too.


def _learners(config: Config, available: int) -> int:
    if config.torso == "mlp" or config.num_hosts > 1:
        return 1
    return max(n for n in range(1, max(available, 1) + 1) if config.batch_size % n == 0)


def provide_devices(config: Config) -> None:
    """Call it before JAX starts. Afterwards it does nothing."""
    global _count_is_ours
    if jax.config.values[_COUNT] > 0 or "device_count" in os.getenv("XLA_FLAGS", ""):
        return
    learners = config.learner_devices or _learners(config, len(cores()))
    actors = config.actor_devices or int(learners > 1 and config.kind != "maze")
    with contextlib.suppress(RuntimeError):
        jax.config.update(_COUNT, learners + actors)
        _count_is_ours = True


def with_learners(config: Config) -> Config:
    """Replaces a `learner_devices` of 0, where the devices are those of `provide_devices`."""
    if config.learner_devices or not _count_is_ours or jax.default_backend() != "cpu":
        return config
    available = jax.local_device_count() - max(config.actor_devices, 1)
    return dataclasses.replace(config, learner_devices=_learners(config, available))
