"""BYOL-Explore (section 2.2): regress future latents, and reward the error."""

import jax.numpy as jnp

from blade_tpu.explorers.world_model import WorldModel, prediction_error
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.predictor import predictor
from blade_tpu.networks.transform import network
from blade_tpu.types import Array, Tree


class ByolExplore(WorldModel):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._predictor = network(
            lambda context: predictor(self.config, context, self.config.latent_size)
        )

    def init_predictor(self, key: Array) -> Tree:
        return self._predictor.init(key, jnp.zeros((1, self.config.history_size)))

    def errors(
        self, params: Tree, keys: Array, context: Array, target: Array, typical: Tree
    ) -> tuple[Array, Array]:
        """z_hat = g(b_{t,k}). The same error is trained on and rewarded."""
        error = prediction_error(self.run(self._predictor.apply, params, context), target)
        return error, error
