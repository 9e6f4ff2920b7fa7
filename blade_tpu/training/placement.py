"""Decides which devices learn and which act, and how many environments feed them."""

import contextlib
import functools
import os

import jax

from blade_tpu.config import Config
from blade_tpu.devices import Devices, cores
from blade_tpu.errors import InputError
from blade_tpu.training import hosts

_CPU_COUNT = "jax_num_cpu_devices"
_SAME_ON_ALL_HOSTS = (
    *("frames", "log_frames", "eval_frames", "keep_frames"),
    *("learner_devices", "actor_devices"),
)


@functools.cache  # Asked before we set the count, which then holds for the whole process.
def _user_split_the_cpu() -> bool:
    return jax.config.values[_CPU_COUNT] > 0 or "device_count" in os.getenv("XLA_FLAGS", "")


def _cpu_learners(config: Config, available: int) -> int:
    """One device cannot spread a few frames at a time over cores. A device for each core can."""
    if getattr(config.components["torso"], "chunk_frames", None) is None or config.num_hosts > 1:
        return 1
    return max(n for n in range(1, max(available, 1) + 1) if config.batch_size % n == 0)


def split_cpu(config: Config) -> None:
    """Call it before JAX starts. Afterwards it does nothing."""
    if not _user_split_the_cpu():
        learners = config.learner_devices or _cpu_learners(config, len(cores()))
        actors = config.actor_devices or int(learners > 1 and not config.family.on_device)
        with contextlib.suppress(RuntimeError):
            jax.config.update(_CPU_COUNT, learners + actors)


def start_devices(config: Config) -> Devices:
    """Joins the other hosts, and splits this host's devices into learners and actors."""
    split_cpu(config)
    hosts.join(config)
    if config.platform not in ("any", jax.default_backend()):
        raise InputError(
            f"--platform={config.platform}, but JAX found only {jax.default_backend()}. "
            "Install JAX for that platform (see BUILD.md)."
        )
    if jax.process_count() != config.num_hosts:
        raise InputError(f"--num_hosts must be {jax.process_count()}, the number that JAX found.")
    mine = config.experiment | {name: getattr(config, name) for name in _SAME_ON_ALL_HOSTS}
    for theirs in hosts.gather(mine):
        if differing := [name for name in mine if mine[name] != theirs.get(name)]:
            raise InputError(f"--{differing[0]} differs between the hosts. Give all the same.")

    local = jax.local_devices()
    if not (config.learner_devices or _user_split_the_cpu()) and local[0].platform == "cpu":
        available = len(local) - max(config.actor_devices, not config.family.on_device)
        config = config.replace(learner_devices=_cpu_learners(config, available))
    learners = learners_per_host(config, len(local))
    all_learners = [
        device for host in range(config.num_hosts) for device in jax.local_devices(host)[:learners]
    ]
    actors = local[learners:][: config.actor_devices or None] or local[:1]
    return Devices(tuple(all_learners), tuple(actors))


def learners_per_host(config: Config, devices: int) -> int:
    """By default half of a host's devices act, as in the paper, if any need to."""
    actors = config.actor_devices or (0 if config.family.on_device else devices // 2)
    learners = config.learner_devices or devices - actors
    if learners < 1 or learners + config.actor_devices > devices:
        raise InputError(
            f"--learner_devices={config.learner_devices} and --actor_devices="
            f"{config.actor_devices} need more than the host's {devices} devices. Lower them."
        )
    check_batch(config, learners)
    return learners


def with_num_envs(config: Config, devices: Devices) -> Config:
    """Replaces a `num_envs` of 0."""
    groups = 1 if config.family.on_device else len(devices.actors)
    if devices.platform != "cpu":
        groups = max(config.family.accelerator_envs // config.batch_size, groups)
    return config.replace(num_envs=config.num_envs or groups * config.batch_size)


def check_batch(config: Config, learners_per_host: int) -> None:
    count = learners_per_host * config.num_hosts
    if config.batch_size % count:
        raise InputError(
            f"--batch_size={config.batch_size} does not divide over {count} learner devices. "
            f"Use a multiple of {count}, or change --learner_devices."
        )
