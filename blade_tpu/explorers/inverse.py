"""An encoder that learns by guessing the action between two observations."""

import jax
import jax.numpy as jnp

from blade_tpu.networks.agent import Agent
from blade_tpu.networks.predictor import predictor
from blade_tpu.networks.transform import network
from blade_tpu.types import Array, Batch, Tree


class InverseFeatures:
    def __init__(self, agent: Agent) -> None:
        def guess(latent: Array, next_latent: Array) -> Array:
            both = jnp.concatenate([latent, next_latent], -1)
            return predictor(agent.config, both, agent.spec.actions.width)

        self._agent, self._guess = agent, network(guess)

    def init(self, encoder_key: Array, guess_key: Array) -> Tree:
        latent = jnp.zeros((1, self._agent.config.latent_size))
        return {
            "encoder": self._agent.encoder.init(encoder_key),
            "inverse": self._guess.init(guess_key, latent, latent),
        }

    def apply(self, params: Tree, batch: Batch) -> tuple[Array, Array]:
        """Returns the features, without gradient, [T + 1, B, N], and their loss."""
        agent = self._agent
        latent = agent.encoder.apply(params["encoder"], batch.steps.observation)
        guess = agent.backend.run(self._guess.apply, params["inverse"], latent[:-1], latent[1:])
        surprise = agent.spec.actions.guess_error(guess, batch.action)
        return jax.lax.stop_gradient(latent), jnp.mean(surprise * batch.valid)
