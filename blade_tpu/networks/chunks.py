"""Works through a batch in pieces whose activations stay in a CPU core's cache."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from blade_tpu.types import Array


def map_chunks(function: Callable[[Array], Array], frames: Array, size: int | None) -> Array:
    """Maps over chunks. The backward pass recomputes each, so no activation is stored."""
    if size is None:
        return function(frames)
    count = len(frames)
    padded = jnp.pad(frames, [(0, -count % size)] + [(0, 0)] * (frames.ndim - 1))
    chunks = padded.reshape(-1, size, *frames.shape[1:])
    outputs = jax.lax.map(jax.checkpoint(function, prevent_cse=False), chunks)
    return jax.lax.collapse(outputs, 0, 2)[:count]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def mean_over_chunks(
    loss: Callable[[Any, Array, Any], tuple[Array, Array]],
    size: int,
    params: Any,
    inputs: Array,
    data: Any,
) -> tuple[Array, Array]:
    """Computes `loss(params, inputs, data)` on `size` sequences at a time.

    The loss is a scalar, so each chunk's gradient can be taken during the forward pass. Then no
    activation is stored or recomputed.

    Args:
        loss: Returns a mean over sequences, and an array [T, B] that gets no gradient.
        size: Divides B.
        params: Get a gradient.
        inputs: [T, B, ...]. Get a gradient.
        data: Arrays whose second axis is B. Get none.
    """
    return _chunks_forward(loss, size, params, inputs, data)[0]


def _chunks_forward(
    loss: Callable[..., tuple[Array, Array]], size: int, params: Any, inputs: Array, data: Any
) -> tuple[tuple[Array, Array], Any]:
    def split(array: Array) -> Array:
        return array.reshape(len(array), -1, size, *array.shape[2:]).swapaxes(0, 1)

    def join(array: Array) -> Array:
        return lax.collapse(array.swapaxes(0, 1), 1, 3)

    def add_chunk(total: Any, chunk: Any) -> tuple[Any, Any]:
        (value, extra), gradients = jax.value_and_grad(loss, (0, 1), has_aux=True)(params, *chunk)
        return jax.tree.map(jnp.add, total, gradients[0]), (value, extra, gradients[1])

    zeros = jax.tree.map(jnp.zeros_like, params)
    total, (values, extras, by_input) = lax.scan(
        add_chunk, zeros, jax.tree.map(split, (inputs, data))
    )
    gradients = jax.tree.map(lambda x: x / len(values), (total, join(by_input)))
    return (values.mean(), join(extras)), gradients


def _chunks_backward(_loss: Any, _size: int, gradients: Any, cotangents: Any) -> Any:
    return (*jax.tree.map(lambda x: x * cotangents[0], gradients), None)


mean_over_chunks.defvjp(_chunks_forward, _chunks_backward)
