"""The paper's ResNet (appendix B.1)."""

import haiku as hk
import jax
import jax.numpy as jnp

from blade_tpu.networks.torsos.torso import Torso, conv_params
from blade_tpu.types import Array


class ResNet(Torso):
    smallest_image = 1
    chunk_frames = 2

    def __call__(self, x: Array) -> Array:
        for channels in (16, 32, 32):
            with hk.name_scope("unit"):
                x = self._unit(x, channels)
        return jax.nn.relu(x)

    def _unit(self, x: Array, channels: int) -> Array:
        """A convolution, a max-pool, two residual blocks and GroupNorm with one group."""
        kernels = self.kernels
        weights, bias = conv_params("entry", 3, x, channels)
        # The bias commutes with the maximum, and costs a quarter after it.
        x = kernels.max_pool(kernels.conv_same(x, weights)) + bias
        for block in range(2):
            y = x
            for layer in range(2):
                weights, bias = conv_params(f"block{block}_conv{layer}", 3, y, channels)
                y = kernels.conv_same(jax.nn.relu(y), weights) + bias
            x = x + y
        scale = hk.get_parameter("norm_scale", (channels,), init=jnp.ones)
        offset = hk.get_parameter("norm_offset", (channels,), init=jnp.zeros)
        return (kernels.standardise(x.astype(jnp.float32)) * scale + offset).astype(x.dtype)
