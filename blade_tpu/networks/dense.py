"""Dense layers."""

import math

import haiku as hk
import jax
import jax.numpy as jnp

from blade_tpu.types import Array


def _matmul_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    # Autodiff computes the weights' gradient transposed, and XLA then copies the whole cotangent.
    inputs, weights = saved
    rows, cotangent_rows = inputs.reshape(-1, len(weights)), cotangent.reshape(-1, weights.shape[1])
    by_weights = jax.lax.dot_general(rows, cotangent_rows, (((0,), (0,)), ((), ())))
    return cotangent @ weights.T, by_weights


matmul = jax.custom_vjp(lambda inputs, weights: inputs @ weights)
matmul.defvjp(lambda inputs, weights: (inputs @ weights, (inputs, weights)), _matmul_backward)


def linear(
    name: str, inputs: Array, size: int, scale: float | None = None, bias: bool = True
) -> Array:
    """`hk.Linear` on `matmul`: [..., F] -> [..., size]. `scale` defaults to 1 / sqrt(F)."""
    features = inputs.shape[-1]
    init = hk.initializers.TruncatedNormal(1 / math.sqrt(features) if scale is None else scale)
    outputs = matmul(inputs, hk.get_parameter(f"{name}_w", (features, size), init=init))
    return outputs + hk.get_parameter(f"{name}_b", (size,), init=jnp.zeros) if bias else outputs
