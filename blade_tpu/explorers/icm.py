"""The Intrinsic Curiosity Module (appendix C): one-step prediction on inverse-model features."""

import jax
import jax.numpy as jnp

from blade_tpu.explorers.inverse import InverseFeatures
from blade_tpu.explorers.method import Method
from blade_tpu.explorers.rnd import squared_error
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.predictor import PredictorSettings, predictor
from blade_tpu.networks.transform import network
from blade_tpu.types import Array, Batch, Curiosity, Features, Tree


class Icm(Method):
    Settings = PredictorSettings

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        config, actions = agent.config, agent.spec.actions

        def forward(latent: Array, action: Array) -> Array:
            embedded = actions.embedding(config.action_size)(action)
            return predictor(config, jnp.concatenate([latent, embedded], -1), config.latent_size)

        self._features = InverseFeatures(agent)
        self._forward = network(forward)

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        keys = jax.random.split(key, 3)
        latent = jnp.zeros((1, self.agent.config.latent_size))
        forward = self._forward.init(keys[2], latent, self.agent.spec.actions.noops(1))
        return self._features.init(*keys[:2]) | {"forward": forward}, {}

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        """The inverse loss trains the encoder. The forward loss trains only its predictor."""
        frozen, inverse_loss = self._features.apply(params, batch)
        guess = self.agent.backend.run(
            self._forward.apply, params["forward"], frozen[:-1], batch.action
        )
        error = squared_error(guess, frozen[1:])
        losses = {"inverse_loss": inverse_loss, "forward_loss": jnp.mean(error * batch.valid)}
        return Curiosity(error, losses, state, latents=frozen)
