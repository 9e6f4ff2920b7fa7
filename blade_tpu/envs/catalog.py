"""Finds the environment and the noise that a config names."""

import functools
from typing import Any

from blade_tpu.config import Config, registry
from blade_tpu.envs.family import Family
from blade_tpu.envs.noises.none import Noise
from blade_tpu.types import EnvSpec


def register_env(name: str, family: Any) -> None:
    """Takes a subclass of `HostEnvs` or `DeviceEnv`, or what makes a Gymnasium environment."""
    if not (isinstance(family, type) and issubclass(family, Family)):
        family = registry.find("env", "gym").of(family)
    registry.add("env", name, family)


def resolve(config: Config) -> Config:
    """Checks that every component exists, gives `env` its one spelling, and reads its files."""
    config = config.replace()  # A component may have been registered since.
    for role, component in config.components.items():
        if component is None:
            raise registry.unknown(role, getattr(config, role))
    family = config.family
    config = config.replace(env=family.spelling(config.env))
    return config.replace(**family.resolved(config))


@functools.lru_cache(64)
def _spec(family: Any, config: Config) -> EnvSpec:
    """Some families must make an environment to answer."""
    return family.spec(config)


def noise(config: Config) -> Noise:
    return config.components["noise"](config, _spec(config.family, config))


def spec(config: Config) -> EnvSpec:
    """As the agent sees it, noise included."""
    return noise(config).spec
