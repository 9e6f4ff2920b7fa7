"""Turns one part of an observation into the numbers that a torso is given."""

import jax
import jax.numpy as jnp
import numpy as np

from blade_tpu.spaces.observations import GRID, IMAGE, Part
from blade_tpu.types import AXIS, Array, Statistics

_LIMIT = 10  # In deviations.
_SMALLEST_DEVIATION = 1e-20


def shape_of(part: Part) -> tuple[int, ...]:
    return (*part.shape[:-1], part.shape[-1] * max(part.codes, 1))


def numbers(part: Part, x: Array) -> Array:
    """A grid's codes become one-hot. Values between codes, and past the last, lose nothing."""
    x = x.astype(jnp.float32)
    if part.kind != GRID:
        return x
    codes, x = np.arange(part.codes), x[..., None]
    within = jnp.clip(x, 0, codes[-1])
    beyond = jnp.log1p(jnp.abs(x - within))
    hats = jnp.maximum(1 - jnp.abs(within - codes), 0) * (1 + beyond)
    return jax.lax.collapse(hats, -2)


def prepared(part: Part, statistics: Statistics | None, x: Array, dtype: jnp.dtype) -> Array:
    """[N, *part.shape] -> [N, *shape_of(part)]. Without statistics, bytes are divided by 255."""
    if statistics is None:
        is_bytes = part.kind == IMAGE and x.dtype == jnp.uint8
        return x.astype(dtype) / 255 if is_bytes else numbers(part, x).astype(dtype)
    deviation = jnp.maximum(statistics.deviation, _SMALLEST_DEVIATION)
    standard = (numbers(part, x) - statistics.mean) / deviation
    return jnp.clip(standard, -_LIMIT, _LIMIT).astype(dtype)


def initial(part: Part) -> Statistics:
    is_vector = len(part.shape) == 1 and not part.is_one_hot
    return Statistics(
        jnp.zeros(shape_of(part)), jnp.ones(part.shape if is_vector else ()), jnp.float32(0)
    )


def updated(part: Part, old: Statistics, x: Array) -> Statistics:
    """Adds the observations [T, B, ...] of all devices, with the weight of each earlier batch.

    Codes are only centred: standardising would make the rarest the loudest. An image has one
    deviation, large enough that nothing seen so far is clipped.
    """
    x, share = numbers(part, x), 1 / (old.batches + 1)
    if part.kind == GRID or part.is_one_hot:
        # A CPU takes this product many times faster than a mean over the leading axes.
        even = jnp.full(x.shape[:2], 1 / (len(x) * x.shape[1]))
        now = jax.lax.pmean(jnp.tensordot(even, x, precision="highest"), AXIS)
        return Statistics(old.mean + share * (now - old.mean), old.deviation, old.batches + 1)
    mean = old.mean + share * jax.lax.pmean((x - old.mean).mean((0, 1)), AXIS)
    variance = jax.lax.pmean(jnp.square(x - mean).mean((0, 1)), AXIS)
    if part.kind == IMAGE:
        peak = jax.lax.pmax(jnp.abs(x - mean).max(), AXIS)
        needed = jnp.maximum(jnp.sqrt(variance.mean()), peak / _LIMIT)
        return Statistics(mean, jnp.maximum(needed, old.deviation * (share < 1)), old.batches + 1)
    before = jnp.where(share < 1, jnp.square(old.deviation) + jnp.square(mean - old.mean), 0)
    # Less than the rounding of the values themselves is no spread.
    deviation = jnp.maximum(jnp.sqrt((1 - share) * before + share * variance), 1e-6 * jnp.abs(mean))
    return Statistics(mean, deviation, old.batches + 1)
