"""No noise. Each other noise is a subclass, drawn on the device."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from blade_tpu.config import Config
from blade_tpu.errors import InputError
from blade_tpu.spaces.observations import Part, joined, map_parts
from blade_tpu.types import Array, EnvSpec, Tree


class Noise:
    """Pure functions for one environment.

    Attributes:
        clean: The environment's spec.
        spec: What the agent is given.
    """

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        """Raises `InputError` if the noise does not suit the spec."""
        self.config, self.clean, self.spec = config, spec, spec

    def measure(self) -> None:
        """Runs once before any acting. Unlike `__init__`, it may compute, and so start JAX."""

    def executed(self, chosen: Array, last_executed: Array, uniform: Array) -> Array:
        """The action that takes effect. `uniform` is drawn from [0, 1) at each step."""
        return chosen

    def redraws(self, chosen: Array, executed: Array) -> Array:
        """Whether `observation` gets a new key after this action. It does in each new episode."""
        return jnp.bool_(True)

    def observation(self, observation: Tree, key: Array) -> Tree:
        """Gives each part to `noisy`, with a key of its own."""
        parts = self.clean.parts
        keys = jax.random.split(key, len(parts)) if len(parts) > 1 else [key]
        return map_parts(self.noisy, parts, observation, joined(parts, list(keys)))

    def noisy(self, part: Part, array: Array, key: Array) -> Array:
        return array

    def change(self, part: Part, **changes: Any) -> None:
        """Says that the agent gets this part in another shape or type."""
        parts = [replace(x, **changes) if x.name == part.name else x for x in self.spec.parts]
        self.spec = replace(self.spec, parts=tuple(parts))

    def require(self, holds: object, needs: str) -> None:
        if not holds:
            raise InputError(
                f"--noise={self.config.noise} needs {needs}, which {self.config.env} does not have."
            )
