"""Disagreement (Pathak et al., 2019): reward the variance of an ensemble of forward models."""

import haiku as hk
import jax
import jax.numpy as jnp
from flax import struct

from blade_tpu.explorers.method import Method
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.predictor import PredictorSettings, predictor
from blade_tpu.networks.transform import network
from blade_tpu.types import AXIS, Array, Batch, Curiosity, Features, Tree

MEMBERS = 5
SHARE_SEEN = 0.8  # Each member trains on its own sample of the transitions.


class FixedFeatures(struct.PyTreeNode):
    """A random encoder, and the statistics that standardise its input.

    Attributes:
        encoder: Never trained.
        mean: Of each pixel, under the random policy that a run starts with. None where the
            run's own statistics serve.
        deviation: The mean of the pixels' deviations. It is 0 until a batch has set both.
    """

    encoder: Tree
    mean: Tree
    deviation: Array

    def fitted(self, observations: Array) -> "FixedFeatures":
        """Takes the statistics from [T + 1, B, ...], unless it has them already."""

        def measure() -> tuple[Array, Array]:
            mean = jax.lax.pmean(observations.mean((0, 1)), AXIS)
            variance = jax.lax.pmean(jnp.square(observations - mean).mean((0, 1)), AXIS)
            return mean, jnp.sqrt(variance).mean()

        known = jax.lax.cond(self.deviation > 0, lambda: (self.mean, self.deviation), measure)
        return FixedFeatures(self.encoder, *known)


class Disagreement(Method):
    Settings = PredictorSettings

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        config = agent.config

        def member(inputs: Array) -> Array:
            return predictor(config, inputs, config.latent_size)

        def ensemble(latent: Array, action: Array) -> Array:
            vector = agent.spec.actions.as_vector(action).astype(latent.dtype)
            inputs = jnp.concatenate([latent, vector], -1)
            return jnp.stack([hk.to_module(member)("member")(inputs) for _ in range(MEMBERS)])

        self._ensemble = network(ensemble)
        parts = agent.spec.parts
        self._standardises = config.inputs == "scaled" and len(parts) == 1 and not parts[0].codes

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        ensemble_key, encoder_key = jax.random.split(key)
        agent = self.agent
        latent, action = jnp.zeros((1, agent.config.latent_size)), agent.spec.actions.noops(1)
        mean = jnp.zeros(agent.spec.observation_shape) if self._standardises else None
        fixed = FixedFeatures(agent.encoder.init(encoder_key), mean, jnp.float32(0))
        return self._ensemble.init(ensemble_key, latent, action), fixed

    def loss_and_reward(
        self, params: Tree, state: FixedFeatures, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        """r_t = Var_i f_i(z_t, a_t), averaged over the latent. It never looks at z_{t+1}."""
        encoder, seen = self.agent.encoder, batch.steps.observation
        if self._standardises:
            encoder, seen = encoder.seeing(None), jnp.float32(seen)
            state = state.fitted(seen)
            seen = (seen - state.mean) / jnp.where(state.deviation > 0, state.deviation, 1)
        latent = encoder.apply(state.encoder, seen)
        guesses = self.agent.backend.run(self._ensemble.apply, params, latent[:-1], batch.action)

        def sample(key: Array) -> Array:
            return jax.random.bernoulli(key, SHARE_SEEN, (MEMBERS, len(batch.action)))

        weight = jax.vmap(sample, out_axes=2)(keys) * batch.valid / SHARE_SEEN
        errors = jnp.square(guesses - latent[1:]).mean(-1)
        losses = {"ensemble_loss": jnp.mean(errors * weight, (1, 2)).sum()}
        return Curiosity(guesses.var(0).mean(-1), losses, state, latents=latent)
