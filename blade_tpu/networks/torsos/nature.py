"""The three convolutions of DQN."""

import haiku as hk
import jax

from blade_tpu.networks.torsos.torso import Torso, conv_params
from blade_tpu.types import Array


class Nature(Torso):
    smallest_image = 36
    chunk_frames = 8

    def __call__(self, x: Array) -> Array:
        with hk.name_scope("nature"):
            for layer, (taps, stride, channels) in enumerate([(8, 4, 32), (4, 2, 64), (3, 1, 64)]):
                weights, bias = conv_params(f"conv{layer}", taps, x, channels, gain=2)
                x = jax.nn.relu(self.kernels.conv_valid(x, weights, stride) + bias)
        return x
