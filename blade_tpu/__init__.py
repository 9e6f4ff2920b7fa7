"""BLaDE: robust exploration via diffusion models. docs/python.md describes this API."""

import importlib
from typing import TYPE_CHECKING, Any

from blade_tpu.config import Config
from blade_tpu.errors import InputError, RunError

if TYPE_CHECKING:
    from blade_tpu.explorers.registry import register
    from blade_tpu.runtime.loop import train
    from blade_tpu.runtime.trained import load
    from blade_tpu.types import AXIS, Curiosity

__all__ = ["AXIS", "Config", "Curiosity", "InputError", "RunError", "load", "register", "train"]

# These need JAX, which `blade --help` should not wait for.
_MODULES = {
    "AXIS": "types",
    "Curiosity": "types",
    "load": "runtime.trained",
    "register": "explorers.registry",
    "train": "runtime.loop",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'blade_tpu' has no attribute {name!r}")
    return getattr(importlib.import_module(f"blade_tpu.{_MODULES[name]}"), name)
