"""A mixing weight that adapts (section 4): up while the score stalls, and down while it rises."""

import jax.numpy as jnp
from flax import struct

from blade_tpu.types import Array

_FAST_DECAY, _SLOW_DECAY = 0.95, 0.99
_MARGIN = 0.1  # The score rises if the fast average beats the slow one by this share.
_UP, _DOWN = 1.01, 0.98
_LEAST, _MOST = 0.1, 100


class Mixing(struct.PyTreeNode):
    """How the game's raw reward has gone, and what follows for lambda.

    Attributes:
        fast: A moving average of the reward for each step.
        slow: A slower one.
        factor: Lambda over --intrinsic_weight.
    """

    fast: Array
    slow: Array
    factor: Array

    @classmethod
    def initial(cls) -> "Mixing":
        return cls(jnp.float32(0), jnp.float32(0), jnp.float32(1))


def updated(mixing: Mixing, mean_reward: Array) -> Mixing:
    fast = _FAST_DECAY * mixing.fast + (1 - _FAST_DECAY) * mean_reward
    slow = _SLOW_DECAY * mixing.slow + (1 - _SLOW_DECAY) * mean_reward
    # Until the game pays, curiosity is all there is, and more of it would only drown a first find.
    change = jnp.select([slow == 0, fast > slow + _MARGIN * jnp.abs(slow)], [1.0, _DOWN], _UP)
    return Mixing(fast, slow, jnp.clip(mixing.factor * change, _LEAST, _MOST))
