"""The predictor of appendix B.1: an MLP with three hidden layers."""

import dataclasses

import jax

from blade_tpu.config import Config
from blade_tpu.config.settings import SIZE, setting
from blade_tpu.networks.dense import linear
from blade_tpu.types import Array


@dataclasses.dataclass(frozen=True)
class PredictorSettings:
    predictor_size: int = setting("Each of the predictor's three hidden layers.", 128, SIZE)


def after_first_layer(config: Config, first_layer: Array, outputs: int) -> Array:
    """Finishes the MLP from its first layer's pre-activation, which callers build in parts."""
    second_layer = linear("second", jax.nn.relu(first_layer), config.predictor_size)
    third_layer = linear("third", jax.nn.relu(second_layer), config.predictor_size)
    return linear("output", jax.nn.relu(third_layer), outputs)


def predictor(config: Config, inputs: Array, outputs: int) -> Array:
    """[..., F] -> [..., outputs]. Call it inside a Haiku transform."""
    return after_first_layer(config, linear("first", inputs, config.predictor_size), outputs)
