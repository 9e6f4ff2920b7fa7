"""One small layer that all cells of a grid share, and then one over the whole grid."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp

from blade_tpu.config.settings import Values
from blade_tpu.networks.dense import linear
from blade_tpu.networks.inputs import numbers
from blade_tpu.networks.torsos.torso import Torso
from blade_tpu.spaces.observations import GRID, Part
from blade_tpu.types import Array


def _cell_layer(x: Array) -> Array:
    return linear("cell", x, 12, scale=0.4)


def _grid_layer(cells: Array) -> Array:
    hidden = linear("hidden", jax.nn.relu(cells).reshape(len(cells), -1), 128)
    return jax.nn.relu(jax.nn.standardize(hidden.astype(jnp.float32))).astype(cells.dtype)


class Cells(Torso):
    smallest_image = 1
    # So light a network can afford several passes over small batches, which saves most steps.
    preset: ClassVar[Values] = {
        "batch_size": 16,
        "passes": 6,
        "learning_rate": 3e-3,
        "discount": 0.97,
        "return_lambda": 0.8,
        "intrinsic_weight": 0.3,
        "entropy_weight": 0.1,
        "barrier_weight": 0.005,
        "kl_bound": 0.05,
        "target_period": 1,
    }

    def __call__(self, x: Array) -> Array:
        return _grid_layer(_cell_layer(x))

    def of_frames(self, part: Part, prepare: Callable[[Array], Array], frames: Array) -> Array:
        """The first layer adds one term for each channel's code, so bytes can be looked up."""
        if part.kind != GRID or frames.dtype != jnp.uint8:
            return super().of_frames(part, prepare, frames)
        channels = part.shape[-1]
        blank = _cell_layer(prepare(jnp.zeros((1, *part.shape), jnp.uint8)))
        alone = jnp.arange(256)[:, None, None] * jnp.eye(channels)  # [256, C, C]
        plain = _cell_layer(numbers(part, alone).astype(blank.dtype))
        table = (plain - plain[0]).swapaxes(0, 1)
        terms = (table[c].at[frames[..., c]].get(mode="promise_in_bounds") for c in range(channels))
        return _grid_layer(sum(terms, blank))
