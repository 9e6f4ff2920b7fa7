"""The Intrinsic Curiosity Module (appendix C): one-step prediction on inverse-model features."""

import haiku as hk
import jax
import jax.numpy as jnp
import optax

from blade_tpu.explorers.rnd import squared_error
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.precision import compute_dtype, run_in
from blade_tpu.networks.predictor import predictor
from blade_tpu.networks.transform import network
from blade_tpu.types import Array, Batch, Curiosity, Features, Tree


class Icm:
    def __init__(self, agent: Agent) -> None:
        config, num_actions = agent.config, agent.spec.num_actions
        self._agent, self._dtype = agent, compute_dtype(config, agent.platform)

        def inverse(latent: Array, next_latent: Array) -> Array:
            return predictor(config, jnp.concatenate([latent, next_latent], -1), num_actions)

        def forward(latent: Array, action: Array) -> Array:
            embedded = hk.Embed(num_actions, config.action_size)(action)
            return predictor(config, jnp.concatenate([latent, embedded], -1), config.latent_size)

        self._inverse = network(inverse)
        self._forward = network(forward)

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        keys = jax.random.split(key, 3)
        latent = jnp.zeros((1, self._agent.config.latent_size))
        params = {
            "encoder": self._agent.encoder.init(keys[0]),
            "inverse": self._inverse.init(keys[1], latent, latent),
            "forward": self._forward.init(keys[2], latent, jnp.zeros(1, jnp.int32)),
        }
        return params, {}

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        """The inverse loss trains the encoder. The forward loss trains only its predictor."""
        latent = self._agent.encoder.apply(params["encoder"], batch.steps.observation)
        logits = run_in(
            self._dtype, self._inverse.apply, params["inverse"], latent[:-1], latent[1:]
        )
        surprise = optax.softmax_cross_entropy_with_integer_labels(logits, batch.action)
        frozen = jax.lax.stop_gradient(latent)
        guess = run_in(
            self._dtype, self._forward.apply, params["forward"], frozen[:-1], batch.action
        )
        error = squared_error(guess, frozen[1:])
        losses = {
            "inverse_loss": jnp.mean(surprise * batch.valid),
            "forward_loss": jnp.mean(error * batch.valid),
        }
        return Curiosity(error, losses, state, latents=frozen)

    def next_state(self, state: Tree, encoder_params: Tree) -> Tree:
        return state
