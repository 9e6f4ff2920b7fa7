"""A kappa for each state (section 4): leak more where the future is hard to predict.

A small network learns the training error to expect from each context. It never sees the outcome,
so a surprise in a calm place keeps its high kappa, and its reward.
"""

import jax
import jax.numpy as jnp

from blade_tpu.networks.dense import linear
from blade_tpu.networks.transform import network
from blade_tpu.types import Array, Tree

_HIDDEN_SIZE = 64
_EPSILON = 1e-8


def level(highest: int, expected: Array, typical: Array) -> Array:
    """kappa^(u_mean / (u + u_mean)): kappa where no error u is expected, and 1 where much is."""
    exponent = (typical + _EPSILON) / (jnp.maximum(expected, 0) + typical + _EPSILON)
    return jnp.round(highest**exponent).astype(jnp.int32)


@network
def _expected_error(context: Array) -> Array:
    return linear("expected", jax.nn.relu(linear("hidden", context, _HIDDEN_SIZE)), 1)[..., 0]


def init(key: Array, history_size: int) -> Tree:
    params: Tree = _expected_error.init(key, jnp.zeros((1, history_size)))
    return params["~"]


def expectation(params: Tree, context: Array, error: Array) -> tuple[Array, Array]:
    """Returns u, and `error` with a gradient that also moves u towards it."""
    expected = _expected_error.apply({"~": params}, jax.lax.stop_gradient(context))
    misfit = jnp.square(expected - jax.lax.stop_gradient(error))
    # The misfit adds its gradient but not its value, so that the loss stays the mean error.
    return expected, error + misfit - jax.lax.stop_gradient(misfit)
