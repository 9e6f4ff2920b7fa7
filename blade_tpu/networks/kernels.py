"""The torsos' kernels, for accelerators and for a CPU.

Accelerators use XLA's own operations. On a CPU those reach a fraction of the matmul rate, so
the same functions are rearranged and run on a few frames at a time, which keeps
every intermediate array in the core's cache.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array = jax.Array

_IMAGE_AXES = (1, 2, 3)
_WIDE = 32  # Channels that fill the registers of XLA's CPU convolution.


class Kernels(NamedTuple):
    """Interchangeable implementations. Images are [N, H, W, C] and weights [k, k, C, O].

    Attributes:
        conv_same: 3x3 convolution with stride 1 that keeps the image's size.
        conv_valid: Unpadded convolution; the third argument is the stride.
        max_pool: 3x3 maximum with stride 2.
        standardise: Gives each image mean 0 and variance 1: GroupNorm with one group.
        chunked: Whether to work through a batch in cache-sized pieces.
    """

    conv_same: Callable[[Array, Array], Array]
    conv_valid: Callable[[Array, Array, int], Array]
    max_pool: Callable[[Array], Array]
    standardise: Callable[[Array], Array]
    chunked: bool


def _conv(
    images: Array, weights: Array, strides: tuple[int, int] = (1, 1), padding: Any = "VALID"
) -> Array:
    return lax.conv_general_dilated(
        images, weights, strides, padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _conv_strided(images: Array, weights: Array, stride: int) -> Array:
    return _conv(images, weights, (stride, stride))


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
    """A thin layer would leave vector registers half empty, so it makes several pixels at once."""
    count, height, width, inputs = images.shape
    outputs = weights.shape[-1]

    def side_by_side(pixels: int, taps: int) -> Array:
        return jnp.concatenate([_pad(weights, 1, i, taps - 3 - i) for i in range(pixels)], -1)

    if inputs == 1 and width % 4 == 0:
        blocks = _pad(images, 2, 1, 3).reshape(count, height, -1, 4)
        result = _conv(blocks, side_by_side(4, 8).reshape(3, 2, 4, -1), padding=((1, 1), (0, 0)))
    elif outputs < _WIDE and width % 2 == 0:
        result = _conv(images, side_by_side(2, 4), (1, 2), ((1, 1), (1, 1)))
    else:
        result = _conv(images, weights, padding="SAME")
    return result.reshape(count, height, width, outputs)


def _conv_same_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    images, weights = saved
    inputs, outputs = weights.shape[2:]
    if inputs == 1 and images.shape[2] % 4 == 0:  # Four pixels at once, as in the forward pass.
        count, height = images.shape[:2]
        blocks = _pad(_pad(images, 1, 1, 1), 2, 1, 3).reshape(count, height + 2, -1, 4)
        wide = _valid_weight_gradient(blocks, cotangent.reshape(count, height, -1, 4 * outputs))
        wide = wide.reshape(3, 8, 1, 4, outputs)
        weight_gradient = jnp.stack([wide[:, i : i + 3, :, i] for i in range(4)]).sum(0)
    else:  # One product of three shifted copies with three gives all nine taps.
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


def _valid_weight_gradient(images: Array, cotangent: Array) -> Array:
    height, width = cotangent.shape[1:3]
    taps = (images.shape[1] - height + 1, images.shape[2] - width + 1)
    patches = [images[:, i : i + height, j : j + width] for i, j in np.ndindex(taps)]
    products = _rows(jnp.concatenate(patches, -1)).T @ _rows(cotangent)
    return products.reshape(*taps, images.shape[-1], -1)


def _conv_valid_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    images, weights = saved
    taps, _, inputs, outputs = weights.shape
    by_tap = _rows(cotangent) @ weights.reshape(-1, outputs).T
    by_tap = by_tap.reshape(*cotangent.shape[:3], taps, taps, inputs)
    shifted = (
        _pad(_pad(by_tap[..., i, j, :], 1, i, taps - 1 - i), 2, j, taps - 1 - j)
        for i, j in np.ndindex(taps, taps)
    )
    return functools.reduce(jnp.add, shifted), _valid_weight_gradient(images, cotangent)


_conv_valid = jax.custom_vjp(lambda images, weights: _conv(images, weights))
_conv_valid.defvjp(lambda *args: (_conv(*args), args), _conv_valid_backward)


def _windows(images: Array, axis: int) -> list[Array]:
    """The first, second and third cell of every pooling window along one axis."""
    size = images.shape[axis]
    if images.shape[-1] < _WIDE and size % 2 == 0:  # Too large an image to copy for its padding.
        left, middle, right = (lax.slice_in_dim(images, i, size, 2, axis) for i in range(3))
        return [left, middle, _pad(right, axis, 0, 1, -jnp.inf)]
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
    size = images.shape[axis]
    # A window's right cell is the next window's left one.
    shared = to_left + _pad(lax.slice_in_dim(to_right, 0, -1, axis=axis), axis, 1, 0)
    merged = lax.collapse(jnp.stack([shared, to_middle], axis + 1), axis, axis + 2)
    return lax.slice_in_dim(merged, size % 2, size % 2 + size, axis=axis)


def _separable_pool_forward(images: Array) -> tuple[Array, tuple[Array, Array]]:
    across = _pool_axis(images, 2)
    return _pool_axis(across, 1), (images, across)


def _separable_pool_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array]:
    images, across = saved
    return (_pool_axis_backward(images, _pool_axis_backward(across, cotangent, 1), 2),)


_separable_pool = jax.custom_vjp(lambda images: _separable_pool_forward(images)[0])
_separable_pool.defvjp(_separable_pool_forward, _separable_pool_backward)


def _standardise_forward(images: Array) -> tuple[Array, tuple[Array, Array]]:
    mean = images.mean(_IMAGE_AXES, keepdims=True)
    variance = jnp.square(images).mean(_IMAGE_AXES, keepdims=True) - jnp.square(mean)
    factor = lax.rsqrt(jnp.maximum(variance, 0) + 1e-5)
    result = (images - mean) * factor
    return result, (result, factor)


def _standardise_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array]:
    """Makes fewer passes over the image than autodiff."""
    result, factor = saved
    mean, along = (x.mean(_IMAGE_AXES, keepdims=True) for x in (cotangent, cotangent * result))
    return (factor * (cotangent - mean - result * along),)


_standardise = jax.custom_vjp(lambda images: _standardise_forward(images)[0])
_standardise.defvjp(_standardise_forward, _standardise_backward)

PLAIN = Kernels(
    functools.partial(_conv, padding="SAME"),
    _conv_strided,
    _max_pool,
    functools.partial(jax.nn.standardize, axis=_IMAGE_AXES),
    chunked=False,
)
CPU = Kernels(_conv_same, _conv_valid_by_blocks, _separable_pool, _standardise, chunked=True)
