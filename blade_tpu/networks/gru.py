"""A GRU whose input projection is separate, so that it can stay outside a scan."""

import haiku as hk
import jax
import jax.numpy as jnp

from blade_tpu.networks.dense import linear, matmul
from blade_tpu.types import Array


class GRU(hk.Module):
    """The equations of `hk.GRU`. With `layer_norm`, pre-activations are standardised."""

    def __init__(self, size: int, name: str, layer_norm: bool = False) -> None:
        super().__init__(name=name)
        self._size, self._layer_norm = size, layer_norm
        init = hk.initializers.VarianceScaling()
        self._gate_weights = hk.get_parameter("gate_w", (size, 2 * size), init=init)
        self._candidate_weights = hk.get_parameter("candidate_w", (size, size), init=init)

    def project(self, inputs: Array) -> Array:
        """[..., F] -> [..., 3M]."""
        return linear("input", inputs, 3 * self._size)

    def step(self, state: Array, projected: Array) -> Array:
        """[..., M], [..., 3M] -> [..., M]."""
        to_gates, to_candidate = jnp.split(projected, [2 * self._size], -1)
        gates = self._norm(to_gates + matmul(state, self._gate_weights))
        update, reset = jnp.split(jax.nn.sigmoid(gates), 2, -1)
        candidate = self._norm(to_candidate + matmul(reset * state, self._candidate_weights))
        return state + update * (jnp.tanh(candidate) - state)

    def _norm(self, x: Array) -> Array:
        return jax.nn.standardize(x) if self._layer_norm else x
