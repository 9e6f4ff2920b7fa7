"""Convolution and pooling, and the one place that picks a kernel for each back end.

Accelerators use XLA's own operations. On a CPU those reach a fraction of the matmul rate, so
the same functions are written as matrix products and run on a few frames at a time, which keeps
every intermediate array in the core's cache.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

Array = jax.Array


class Kernels(NamedTuple):
    """Interchangeable implementations. Images are [N, H, W, C] and weights [k, k, C, O].

    Attributes:
        conv_same: 3x3 convolution with stride 1 that keeps the image's size.
        conv_valid: Unpadded convolution; the third argument is the stride.
        max_pool: 3x3 maximum with stride 2.
        chunked: Whether to work through a batch in cache-sized pieces.
    """

    conv_same: Callable[[Array, Array], Array]
    conv_valid: Callable[[Array, Array, int], Array]
    max_pool: Callable[[Array], Array]
    chunked: bool


def for_platform(platform: str) -> Kernels:
    return CPU if platform == "cpu" else PLAIN


def _conv(images: Array, weights: Array, stride: int = 1, padding: str = "VALID") -> Array:
    return lax.conv_general_dilated(
        images, weights, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _max_pool(images: Array) -> Array:
    return lax.reduce_window(images, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def _pad(images: Array, axis: int, before: int, after: int, value: float = 0) -> Array:
    widths = [(before, after) if index == axis else (0, 0) for index in range(images.ndim)]
    return jnp.pad(images, widths, constant_values=value)


def _neighbours(images: Array, axis: int) -> Array:
    """Puts each pixel between its two neighbours on `axis`: [N, H, W, C] -> [N, H, W, 3C]."""
    size, padded = images.shape[axis], _pad(images, axis, 1, 1)
    shifted = [lax.slice_in_dim(padded, start, start + size, axis=axis) for start in range(3)]
    return jnp.concatenate(shifted, -1)


def _rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


def _conv_same_forward(images: Array, weights: Array) -> Array:
    count, height, width, _ = images.shape
    inputs, outputs = weights.shape[2:]
    if outputs >= 32:  # Wide enough for XLA's convolution to fill the vector registers.
        return _conv(images, weights, padding="SAME")
    # Three shifted copies in and three shifted sums out, instead of nine copies in.
    columns = _rows(_neighbours(_pad(images, 1, 1, 1), 2))
    by_row = columns @ weights.transpose(1, 2, 0, 3).reshape(3 * inputs, 3 * outputs)
    by_row = by_row.reshape(count, height + 2, width, 3, outputs)
    return by_row[:, :-2, :, 0] + by_row[:, 1:-1, :, 1] + by_row[:, 2:, :, 2]


def _conv_same_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    images, weights = saved
    inputs, outputs = weights.shape[2:]
    products = _rows(_neighbours(images, 2)).T @ _rows(_neighbours(cotangent, 1))
    weight_gradient = products.reshape(3, inputs, 3, outputs).transpose(2, 0, 1, 3)[::-1]
    return _conv_same_forward(cotangent, weights[::-1, ::-1].swapaxes(2, 3)), weight_gradient


_conv_same = jax.custom_vjp(_conv_same_forward)
_conv_same.defvjp(lambda *args: (_conv_same_forward(*args), args), _conv_same_backward)


def _conv_valid_by_blocks(images: Array, weights: Array, stride: int) -> Array:
    """A strided convolution as a stride-1 one over stride x stride blocks (space to depth)."""
    count, height, width, inputs = images.shape
    taps, outputs = weights.shape[0] // stride, weights.shape[-1]
    height, width = height // stride, width // stride
    blocks = images[:, : height * stride, : width * stride]
    blocks = blocks.reshape(count, height, stride, width, stride * inputs).swapaxes(2, 3)
    weights = weights.reshape(taps, stride, taps, stride * inputs, outputs).swapaxes(1, 2)
    return _conv_valid(
        blocks.reshape(count, height, width, -1), weights.reshape(taps, taps, -1, outputs)
    )


def _conv_valid_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    images, weights = saved
    taps, (height, width) = weights.shape[0], cotangent.shape[1:3]
    offsets = [(row, column) for row in range(taps) for column in range(taps)]
    patches = jnp.concatenate([images[:, i : i + height, j : j + width] for i, j in offsets], -1)
    weight_gradient = (_rows(patches).T @ _rows(cotangent)).reshape(weights.shape)
    padded = _pad(_pad(cotangent, 1, taps - 1, taps - 1), 2, taps - 1, taps - 1)
    return _conv(padded, weights[::-1, ::-1].swapaxes(2, 3)), weight_gradient


_conv_valid = jax.custom_vjp(lambda images, weights: _conv(images, weights))
_conv_valid.defvjp(lambda *args: (_conv(*args), args), _conv_valid_backward)


def _windows(images: Array, axis: int) -> list[Array]:
    """The first, second and third cell of every pooling window along one axis."""
    size = images.shape[axis]
    padded = _pad(images, axis, size % 2, 1, -jnp.inf)
    count = (size + 1) // 2
    return [lax.slice_in_dim(padded, i, i + 2 * count - 1, 2, axis) for i in range(3)]


def _pool_axis(images: Array, axis: int) -> Array:
    return functools.reduce(jnp.maximum, _windows(images, axis))


def _pool_axis_backward(images: Array, cotangent: Array, axis: int) -> Array:
    """Ties go to the earliest cell, as in XLA. Atari's flat backgrounds are full of them."""
    left, middle, right = _windows(images, axis)
    left_wins = left >= jnp.maximum(middle, right)
    middle_wins = ~left_wins & (middle >= right)
    to_left, to_middle, to_right = (
        jnp.where(wins, cotangent, 0)
        for wins in (left_wins, middle_wins, ~left_wins & ~middle_wins)
    )
    even = _pad(to_left, axis, 0, 1) + _pad(to_right, axis, 1, 0)
    pairs = jnp.stack([even, _pad(to_middle, axis, 0, 1)], axis + 1)
    size = images.shape[axis]
    merged = lax.collapse(pairs, axis, axis + 2)
    return lax.slice_in_dim(merged, size % 2, size % 2 + size, axis=axis)


def _separable_pool_forward(images: Array) -> tuple[Array, tuple[Array, Array]]:
    across = _pool_axis(images, 2)
    return _pool_axis(across, 1), (images, across)


def _separable_pool_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array]:
    images, across = saved
    return (_pool_axis_backward(images, _pool_axis_backward(across, cotangent, 1), 2),)


_separable_pool = jax.custom_vjp(lambda images: _separable_pool_forward(images)[0])
_separable_pool.defvjp(_separable_pool_forward, _separable_pool_backward)

PLAIN = Kernels(functools.partial(_conv, padding="SAME"), _conv, _max_pool, chunked=False)
CPU = Kernels(_conv_same, _conv_valid_by_blocks, _separable_pool, chunked=True)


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

    def add_chunk(total: Any, chunk: Any) -> tuple[Any, tuple[Array, Array, Array]]:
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
