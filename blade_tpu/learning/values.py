"""Lambda-returns, and the value head's PopArt layer (appendix D)."""

import jax
import jax.numpy as jnp
import rlax

from blade_tpu.config import Config
from blade_tpu.types import AXIS, Array, TimeStep, Tree

SCALE_BOUNDS = (1e-2, 1e6)


def lambda_returns(config: Config, reward: Array, value: Array, steps: TimeStep) -> Array:
    """V-trace targets with all ratios 1.

    A game over has discount 0. A time limit bootstraps from its last observation, and the trace
    stops there, so nothing leaks in from the next episode.

    Args:
        config: Gives gamma and lambda.
        reward: [T, B].
        value: Unnormalised, [T + 1, B].
        steps: [T + 1, B].

    Returns:
        Targets without gradient, [T, B].
    """
    discount = jnp.where(steps.terminal[1:], 0.0, config.discount)
    trace = jnp.where(steps.last[1:], 0.0, config.return_lambda)
    over_batch = jax.vmap(rlax.lambda_returns, in_axes=1, out_axes=1)
    return jax.lax.stop_gradient(over_batch(reward, discount, value[1:], trace))


def initial_layer(config: Config) -> Tree:
    return {"w": jnp.zeros((config.head_size, 1)), "b": jnp.zeros(1)}


def initial_popart() -> rlax.PopArtState:
    return rlax.PopArtState(shift=jnp.zeros(1), scale=jnp.ones(1), second_moment=jnp.ones(1))


def normalised_value(layer: Tree, hidden: Array) -> Array:
    """[..., H] -> [...]. Never rounded: advantages are small differences between values."""
    return (jnp.matmul(hidden, layer["w"], precision="highest") + layer["b"])[..., 0]


def normalise(popart: rlax.PopArtState, value: Array) -> Array:
    return jnp.asarray(rlax.normalize(popart, value, jnp.int32(0)))


def unnormalise(popart: rlax.PopArtState, value: Array) -> Array:
    return jnp.asarray(rlax.unnormalize(popart, value, jnp.int32(0)))


def updated_popart(
    config: Config, popart: rlax.PopArtState, returns: Array, valid: Array, step: Array
) -> rlax.PopArtState:
    """Moves the statistics towards those of all devices' valid returns."""
    # RLax sums over samples, and ignores those whose index names no output.
    count = jnp.maximum(jax.lax.psum(jnp.sum(valid), AXIS), 1)
    step_size = jnp.maximum(config.popart_step, 1 / (step + 1)) / count
    indices = jnp.where(valid, 0, -1)
    return rlax.art(popart, returns, indices, step_size, *SCALE_BOUNDS, axis_name=AXIS)
