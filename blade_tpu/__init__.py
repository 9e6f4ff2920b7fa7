"""BLaDE: robust exploration via diffusion models. docs/python.md describes this API."""

import importlib
from typing import TYPE_CHECKING, Any

from blade_tpu.config import Config as Config
from blade_tpu.config.registry import register as register
from blade_tpu.config.registry import register_noise as register_noise
from blade_tpu.config.registry import register_torso as register_torso
from blade_tpu.errors import InputError as InputError
from blade_tpu.errors import RunError as RunError

if TYPE_CHECKING:
    from blade_tpu.analysis.tidy import read as read
    from blade_tpu.api import load as load
    from blade_tpu.api import train as train
    from blade_tpu.types import AXIS as AXIS
    from blade_tpu.types import Curiosity as Curiosity

# These need JAX, which `blade --help` should not wait for.
_MODULES = {
    "AXIS": "types",
    "Continuous": "spaces.actions",
    "Curiosity": "types",
    "DeviceEnv": "envs.device",
    "Discrete": "spaces.actions",
    "EnvSpec": "types",
    "HostEnvs": "envs.host",
    "Method": "explorers.method",
    "Noise": "envs.noises.none",
    "Part": "spaces.observations",
    "Sight": "envs.device",
    "Torso": "networks.torsos.torso",
    "load": "api",
    "register_env": "envs.catalog",
    "read": "analysis.tidy",
    "train": "api",
}
__all__ = ["Config", "InputError", "RunError", "register", "register_noise"]
__all__ += ["register_torso", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'blade_tpu' has no attribute {name!r}")
    return getattr(importlib.import_module(f"blade_tpu.{_MODULES[name]}"), name)
