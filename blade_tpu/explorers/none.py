"""No curiosity: plain V-MPO."""

import jax.numpy as jnp

from blade_tpu.config import Config
from blade_tpu.errors import InputError
from blade_tpu.explorers.method import Method
from blade_tpu.types import Array, Batch, Curiosity, Features, Tree


class NoCuriosity(Method):
    @classmethod
    def check(cls, config: Config) -> None:
        if (config.method, config.regime) == ("none", "intrinsic"):
            raise InputError(
                "--method=none has no intrinsic reward, so --regime=intrinsic would learn from "
                "nothing. Use --regime=mixed or another method."
            )

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        return Curiosity(jnp.zeros(batch.valid.shape), {}, state)
