"""Counts an episode's visits, in latents that keep what actions do and drop what noise does.

Noise that is redrawn looks the same backwards in time, whichever action redrew it. What the agent
does has a direction: given the action, a step can be told from its reverse. One loss teaches the
agent's encoder to tell, and another pulls a step's two ends together where it cannot.
"""

import dataclasses

import jax
import jax.numpy as jnp

from blade_tpu.config.settings import NOT_NEGATIVE, POSITIVE, setting
from blade_tpu.explorers import episodic
from blade_tpu.explorers.method import Method
from blade_tpu.explorers.moments import valid_mean
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.dense import linear
from blade_tpu.networks.transform import network
from blade_tpu.types import AXIS, Array, Batch, Curiosity, Features, Tree

_TINY = 1e-8


class BladePlus(Method):
    # fmt: off
    @dataclasses.dataclass(frozen=True)
    class Settings(episodic.EpisodicSettings):
        place_size: float = setting(
            "The squared distance within which latents count as one place, as a share of the mean "
            "between any two.", 0.02, POSITIVE)
        pull_weight: float = setting(
            "Weight of the loss that makes latents ignore noise.", 0.3, NOT_NEGATIVE)
    # fmt: on

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        size = agent.config.head_size

        def arrow(latent: Array, action: Array) -> Array:
            """The log odds that a step runs forwards. Swapping its ends negates them exactly."""
            middle = linear("middle", latent[1:] + latent[:-1], size)
            change = linear("change", latent[1:] - latent[:-1], size, bias=False)
            odd = jax.nn.relu(middle + change) - jax.nn.relu(middle - change)
            vector = agent.spec.actions.as_vector(action)
            return jnp.sum(linear("odds", odd, vector.shape[-1], bias=False) * vector, -1)

        self._arrow = network(arrow)

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        latent = jnp.zeros((2, 1, self.config.latent_size))
        return self._arrow.init(key, latent, self.agent.spec.actions.noops(1, 1)), {
            "variance": jnp.float32(1)
        }

    def initial_memory(self) -> Tree:
        return episodic.Memory.empty(self.config.memory_slots, self.config.latent_size)

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        """1 / (1 + n)^3, where n = sum_s exp(-|z_s - z|^2 / h) over the episode so far."""
        latent = jax.lax.stop_gradient(features.latent)
        if features.training:
            mean = jax.lax.pmean(latent.mean((0, 1)), AXIS)
            state = {"variance": jax.lax.pmean(jnp.square(latent - mean).sum(-1).mean(), AXIS)}
        episode = features.episodes.memory, latent, features.episodes.restarts
        # The mean squared distance between two points is twice that from their mean.
        bandwidth = self.config.place_size * 2 * state["variance"] + _TINY
        visits = episodic.earlier(*episode).visits(bandwidth)
        return Curiosity(
            1 / (1 + visits) ** 3,
            self.losses(params, batch, features.latent),
            state,
            {"episodic_visits": visits.mean()},
            memory=episodic.remembered(*episode, keys),
        )

    def losses(self, params: Tree, batch: Batch, latent: Array) -> dict[str, Array]:
        odds = self._arrow.apply(params, latent, batch.action)
        doubt = 1 - jnp.square(jnp.tanh(jax.lax.stop_gradient(odds) / 2))
        length = jnp.sqrt(jnp.square(latent[1:] - latent[:-1]).sum(-1) + _TINY)
        # Relative to the mean step, so that shrinking every latent gains nothing.
        pull = doubt**4 * length / (valid_mean(length, batch.valid) + _TINY)
        return {
            "arrow_loss": 2 * jnp.mean(jax.nn.softplus(-odds) * batch.valid),
            "pull_loss": self.config.pull_weight * jnp.mean(pull * batch.valid),
        }
