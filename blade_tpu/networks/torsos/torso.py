"""What torsos have in common."""

import abc
from collections.abc import Callable

import haiku as hk
import jax.numpy as jnp

from blade_tpu.config import Config
from blade_tpu.networks.kernels import Kernels
from blade_tpu.spaces.observations import Part
from blade_tpu.types import Array


class Torso(abc.ABC):
    """The first part of an encoder.

    Attributes:
        smallest_image: The least side that it takes, or 0 if it also takes vectors.
        chunk_frames: Frames whose activations fit in a CPU core's cache together, if not all.
    """

    smallest_image = 0
    chunk_frames: int | None = None

    def __init__(self, config: Config, kernels: Kernels) -> None:
        self.config, self.kernels = config, kernels

    @classmethod
    def suits(cls, part: Part) -> bool:
        return min(part.shape[:-1], default=0) >= cls.smallest_image

    @abc.abstractmethod
    def __call__(self, x: Array) -> Array:
        """Runs in a Haiku transform: floats [N, *shape] -> [N, ...]."""

    def of_frames(self, part: Part, prepare: Callable[[Array], Array], frames: Array) -> Array:
        """The same from raw frames, for a torso that knows a shorter way."""
        return self(prepare(frames))


def conv_params(
    name: str, taps: int, x: Array, outputs: int, gain: float = 1
) -> tuple[Array, Array]:
    shape, init = (taps, taps, x.shape[-1], outputs), hk.initializers.VarianceScaling(gain)
    weights = hk.get_parameter(f"{name}_w", shape, init=init)
    bias = hk.get_parameter(f"{name}_b", (outputs,), init=jnp.zeros)
    return weights.astype(x.dtype), bias.astype(x.dtype)
