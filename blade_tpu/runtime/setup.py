"""Checks a config against the environments, methods and devices that exist."""

import dataclasses

import jax

from blade_tpu.config import Config, experiment_differences
from blade_tpu.devices import Devices
from blade_tpu.envs import background, catalog
from blade_tpu.errors import InputError
from blade_tpu.explorers import registry
from blade_tpu.learning.learner import Learner
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.torsos import check_torso
from blade_tpu.runtime import cpu, hosts
from blade_tpu.types import EnvSpec

_ACCELERATOR_ENVS = 384  # The multiple of 32 nearest below the paper's 400 actors.


def checked(config: Config) -> Config:
    """Resolves names and files, and makes every check that needs no device."""
    registry.find(config)
    config = catalog.resolve(config)
    spec = catalog.spec(config)
    check_torso(config, spec)
    if config.noise in ("pixel", "actionable") and len(spec.observation_shape) != 3:
        raise InputError(
            f"--noise={config.noise} needs images, but {config.env} gives vectors. "
            "Use --noise=sticky or none."
        )
    if config.learner_devices:
        _check_batch(config, config.learner_devices)
    return config


def build_learner(config: Config, platform: str, spec: EnvSpec | None = None) -> Learner:
    agent = Agent(config, spec or _measured_spec(config), platform)
    return Learner(agent, registry.build(agent))


def _measured_spec(config: Config) -> EnvSpec:
    spec = catalog.spec(config)
    if config.kind == "atari" and config.atari_pixels == "centred":
        return dataclasses.replace(spec, background=background.measure(config, spec))
    return spec


def start_devices(config: Config) -> Devices:
    """Joins the other hosts, and splits this host's devices into learners and actors."""
    cpu.provide_devices(config)
    hosts.join(config)
    if config.platform not in ("any", jax.default_backend()):
        raise InputError(
            f"--platform={config.platform}, but JAX found only {jax.default_backend()}. "
            "Install JAX for that platform (see BUILD.md)."
        )
    if jax.process_count() != config.num_hosts:
        raise InputError(f"--num_hosts must be {jax.process_count()}, the number that JAX found.")
    for other in hosts.gather(config):
        differing = [*experiment_differences(config, other)] + [
            name
            for name in ("frames", "log_frames", "eval_frames", "learner_devices", "actor_devices")
            if getattr(config, name) != getattr(other, name)
        ]
        if differing:
            raise InputError(f"--{differing[0]} differs between the hosts. Give all the same.")

    local = jax.local_devices()
    learners = learners_per_host(cpu.with_learners(config), len(local))
    all_learners = [
        device for host in range(config.num_hosts) for device in jax.local_devices(host)[:learners]
    ]
    actors = local[learners:][: config.actor_devices or None] or local[:1]
    return Devices(tuple(all_learners), tuple(actors))


def learners_per_host(config: Config, devices: int) -> int:
    """By default half of a host's devices act, as in the paper. The maze needs no actors."""
    actors = config.actor_devices or (0 if config.kind == "maze" else devices // 2)
    learners = config.learner_devices or devices - actors
    if learners < 1 or learners + config.actor_devices > devices:
        raise InputError(
            f"--learner_devices={config.learner_devices} and --actor_devices="
            f"{config.actor_devices} need more than the host's {devices} devices. Lower them."
        )
    _check_batch(config, learners)
    return learners


def with_num_envs(config: Config, devices: Devices) -> Config:
    """Replaces a `num_envs` of 0."""
    groups = 1 if config.kind == "maze" else len(devices.actors)
    if config.kind == "atari" and devices.platform != "cpu":
        groups = max(_ACCELERATOR_ENVS // config.batch_size, groups)
    return dataclasses.replace(config, num_envs=config.num_envs or groups * config.batch_size)


def _check_batch(config: Config, learners_per_host: int) -> None:
    count = learners_per_host * config.num_hosts
    if config.batch_size % count:
        raise InputError(
            f"--batch_size={config.batch_size} does not divide over {count} learner devices. "
            f"Use a multiple of {count}, or change --learner_devices."
        )
