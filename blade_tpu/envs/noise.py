"""The paper's three noises (section 3), drawn on the device, for one environment at a time."""

import jax
import jax.numpy as jnp

from blade_tpu.config import Config
from blade_tpu.types import NOOP, Array, EnvSpec


def executed_action(config: Config, chosen: Array, last_executed: Array, uniform: Array) -> Array:
    """Sticky actions: with probability p, the action executed last is executed again."""
    if config.noise != "sticky":
        return chosen
    return jnp.where(uniform < config.sticky_probability, last_executed, chosen)


def pattern_step(config: Config, drawn: Array, now: Array, first: Array, executed: Array) -> Array:
    """The step whose pixel noise shows now, given the step of the last draw."""
    if config.noise != "actionable":
        return now
    return jnp.where(first | (executed == NOOP), now, drawn)


def noisy_observation(config: Config, spec: EnvSpec, observation: Array, key: Array) -> Array:
    """Adds -1, 0 or 1 to each byte with wrap-around, or fills the spec's noise channels."""
    if config.noise not in ("pixel", "actionable"):
        return observation
    if spec.noise_channels:
        shape = (*observation.shape[:-1], spec.noise_channels)
        lit = jax.random.bernoulli(key, shape=shape) * jnp.uint8(255)
        return observation.at[..., -spec.noise_channels :].set(lit)
    # 2**32 is not a multiple of 3, but the bias is 1 in 4 billion.
    shift = (jax.random.bits(key, observation.shape) % 3).astype(jnp.uint8)
    return observation + shift - jnp.uint8(1)
