"""Three 2x2 convolutions, for grids and small images."""

import jax
import jax.numpy as jnp

from blade_tpu.networks.dense import linear
from blade_tpu.networks.torsos.torso import Torso
from blade_tpu.types import Array


class Small(Torso):
    smallest_image = 4

    def __call__(self, x: Array) -> Array:
        for layer, channels in enumerate((16, 32, 32)):
            # One product for all four taps, whose outputs are then shifted into place.
            taps = jnp.split(linear(f"conv{layer}", x, 4 * channels), 4, -1)
            x = (
                taps[0][:, :-1, :-1]
                + taps[1][:, 1:, :-1]
                + taps[2][:, :-1, 1:]
                + taps[3][:, 1:, 1:]
            )
            x = jax.nn.relu(self.kernels.standardise(x.astype(jnp.float32)).astype(x.dtype))
        return x
