"""One hidden layer on the flattened observation."""

import dataclasses

import jax

from blade_tpu.config.settings import SIZE, setting
from blade_tpu.networks.dense import linear
from blade_tpu.networks.torsos.torso import Torso
from blade_tpu.types import Array


class Mlp(Torso):
    @dataclasses.dataclass(frozen=True)
    class Settings:
        mlp_size: int = setting("Its hidden layer.", 128, SIZE)

    def __call__(self, x: Array) -> Array:
        config = self.config  # Beside another torso, it has no setting of its own.
        size = config.mlp_size if config.torso == "mlp" else config.head_size
        return jax.nn.relu(linear("hidden", x.reshape(len(x), -1), size))
