"""No noise. Each other noise is a subclass, drawn on the device."""

import jax.numpy as jnp

from blade_tpu.config import Config
from blade_tpu.types import Array, EnvSpec


class Noise:
    """Pure functions for one environment.

    Attributes:
        clean: The environment's spec.
        spec: What the agent is given.
    """

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        """Raises `InputError` if the noise does not suit the spec."""
        self.config, self.clean, self.spec = config, spec, spec

    def executed(self, chosen: Array, last_executed: Array, uniform: Array) -> Array:
        """The action that takes effect. `uniform` is drawn from [0, 1) at each step."""
        return chosen

    def redraws(self, executed: Array) -> Array:
        """Whether `observation` gets a new key after this action. It does in each new episode."""
        return jnp.bool_(True)

    def observation(self, observation: Array, key: Array) -> Array:
        return observation
