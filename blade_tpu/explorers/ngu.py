"""Never Give Up's reward (Badia et al., 2020, algorithm 1), without its family of policies."""

import dataclasses

import jax
import jax.numpy as jnp

from blade_tpu.explorers import episodic
from blade_tpu.explorers.inverse import InverseFeatures
from blade_tpu.explorers.moments import Moments, updated
from blade_tpu.explorers.rnd import Rnd
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.predictor import PredictorSettings
from blade_tpu.types import Array, Batch, Curiosity, Features, Tree

NEIGHBOURS, CLUSTER_DISTANCE, KERNEL_EPSILON, PSEUDO_COUNT = 10, 0.008, 1e-4, 1e-3
LARGEST_FACTOR = 5
_DECAY = 0.9  # Of the running means, for each batch.


class Ngu(Rnd):
    @dataclasses.dataclass(frozen=True)
    class Settings(episodic.EpisodicSettings, PredictorSettings):
        pass

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._features = InverseFeatures(agent)

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        rnd_key, *keys = jax.random.split(key, 3)
        predictor, fixed = super().init(rnd_key, encoder_params)
        state = {"fixed": fixed, "distance": Moments.initial(), "error": Moments.initial()}
        return self._features.init(*keys) | {"rnd": predictor}, state

    def initial_memory(self) -> Tree:
        return episodic.Memory.empty(self.config.memory_slots, self.config.latent_size)

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        """clip(1 + RND's standardised error, 1, 5) / (sqrt(sum of the neighbours' kernels) + c)."""
        phi, inverse_loss = self._features.apply(params, batch)
        error, _ = self.errors(params["rnd"], state["fixed"], batch)
        episode = features.episodes.memory, phi, features.episodes.restarts
        before = episodic.earlier(*episode)
        distances = jnp.where(before.weight > 0, before.squared_distances(), jnp.inf)
        nearest = -jax.lax.top_k(-distances, min(NEIGHBOURS, distances.shape[-1]))[0].swapaxes(0, 1)
        exists, surprise = nearest < jnp.inf, jax.lax.stop_gradient(error[1:])
        if features.training:
            state = state | {
                "distance": updated(state["distance"], nearest, exists, _DECAY),
                "error": updated(state["error"], surprise, batch.valid, _DECAY),
            }
        scaled = jnp.maximum(nearest / (state["distance"].average + 1e-5) - CLUSTER_DISTANCE, 0)
        # The paper's cut-off at a similarity of 8 is out of reach of 10 kernels of at most 1.
        similarity = jnp.sqrt(jnp.sum(KERNEL_EPSILON / (scaled + KERNEL_EPSILON), -1))
        factor = 1 + jnp.nan_to_num((surprise - state["error"].average) / state["error"].deviation)
        return Curiosity(
            exists.any(-1) * factor.clip(1, LARGEST_FACTOR) / (similarity + PSEUDO_COUNT),
            {"inverse_loss": inverse_loss, "rnd_loss": error.mean()},
            state,
            latents=phi,
            memory=episodic.remembered(*episode, keys),
        )
