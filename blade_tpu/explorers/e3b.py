"""E3B (Henaff et al., 2022): the elliptical bonus over an episode's inverse-model features."""

import dataclasses

import jax
import jax.numpy as jnp

from blade_tpu.config.settings import POSITIVE, setting
from blade_tpu.explorers.inverse import InverseFeatures
from blade_tpu.explorers.method import Method
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.predictor import PredictorSettings
from blade_tpu.types import Array, Batch, Curiosity, Features, Tree


def _elliptical(inverse: Array, phi: Array) -> tuple[Array, Array]:
    """b = phi^T C^-1 phi, and then C^-1 with phi phi^T added to C, by Sherman-Morrison."""
    u = jnp.sum(inverse * phi, -1)
    bonus = jnp.maximum(jnp.sum(u * phi), 0)  # Rounding may take it below.
    return inverse - jnp.outer(u, u) / (1 + bonus), bonus


class E3b(Method):
    @dataclasses.dataclass(frozen=True)
    class Settings(PredictorSettings):
        ridge: float = setting("C starts each episode as this times the identity.", 0.1, POSITIVE)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._features = InverseFeatures(agent)

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        return self._features.init(*jax.random.split(key)), {}

    def initial_memory(self) -> Array:
        return jnp.eye(self.config.latent_size) / self.config.ridge

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        phi, loss = self._features.apply(params, batch)
        bonus, memory = features.episodes.scan(_elliptical, phi)
        return Curiosity(bonus, {"inverse_loss": loss}, state, latents=phi, memory=memory)
