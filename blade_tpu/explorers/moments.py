"""Moving averages over all devices."""

import jax
import jax.numpy as jnp
import rlax
from flax import struct

from blade_tpu.types import AXIS, Array

EPSILON = 1e-8


class Moments(struct.PyTreeNode):
    """Moving averages of a reward and its square, and alpha^n after n batches."""

    mean: Array
    mean_square: Array
    decay_product: Array

    @classmethod
    def initial(cls) -> "Moments":
        return cls(jnp.float32(0), jnp.float32(0), jnp.float32(1))

    @property
    def debiased(self) -> rlax.EmaMoments:
        state = rlax.EmaState(mu=self.mean, nu=self.mean_square, decay_product=self.decay_product)
        return state.debiased_moments()

    @property
    def average(self) -> Array:
        """0 before the first batch."""
        return self.mean / jnp.maximum(1 - self.decay_product, EPSILON)

    @property
    def deviation(self) -> Array:
        return jnp.sqrt(self.debiased.variance + EPSILON)


def valid_mean(values: Array, valid: Array) -> Array:
    """The mean over the valid transitions of all devices, or 0 if there are none."""
    total, count = jax.lax.psum((jnp.sum(values, where=valid), jnp.sum(valid)), AXIS)
    return total / jnp.maximum(count, 1)


def updated(moments: Moments, rewards: Array, valid: Array, decay: float) -> Moments:
    """Adds a batch, [T, B]. Resets are left out: their zeros would inflate the deviation."""
    decay_now = jnp.where(jax.lax.psum(jnp.sum(valid), AXIS) > 0, decay, 1)
    return Moments(
        decay_now * moments.mean + (1 - decay_now) * valid_mean(rewards, valid),
        decay_now * moments.mean_square + (1 - decay_now) * valid_mean(rewards**2, valid),
        decay_now * moments.decay_product,
    )
