"""BYOL-Hindsight (Jarrett et al., 2023): reconstruct each outcome, given what was random in it.

A generator sees the outcome and draws a hindsight vector. A critic tries to match that vector to
its context, and the generator learns to defeat it. So the vector carries only what the context
could not have told.
"""

import jax
import jax.numpy as jnp

from blade_tpu.explorers.world_model import WorldModel, prediction_error, unit
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.dense import linear
from blade_tpu.networks.predictor import predictor
from blade_tpu.networks.transform import network
from blade_tpu.types import AXIS, Array, Tree

TEMPERATURE = 0.5
INVARIANCE_WEIGHT = 0.1  # Lambda. At 1, the critic's noise drowned the reward in the maze.


def invariance(queries: Array, vectors: Array) -> Array:
    """log (e^g(b, h) / mean_j e^g(b, h_j)): [K, T, B, H] -> [K, T, B].

    g is a cosine over the temperature. The h_j are those of the same k and t, on all devices.
    """
    queries, vectors = unit(queries) / TEMPERATURE, unit(vectors)
    everyone = jax.lax.all_gather(vectors, AXIS, axis=2, tiled=True)
    scores = jnp.einsum("ktbh,ktjh->ktbj", queries, everyone)
    return jnp.sum(queries * vectors, -1) - jax.nn.logsumexp(scores, -1, 1 / everyone.shape[2])


def _ascending(weights: Array) -> Array:
    """The same values, with the gradient's sign turned."""
    return 2 * jax.lax.stop_gradient(weights) - weights


class ByolHindsight(WorldModel):
    sequences_are_independent = False

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        config = self.config
        self._size = size = max(config.latent_size // 16, 2)

        def joined(outputs: int) -> Tree:
            return network(lambda *parts: predictor(config, jnp.concatenate(parts, -1), outputs))

        def tower(inputs: Array) -> Array:
            hidden = jax.nn.relu(linear("hidden", inputs, config.predictor_size))
            return linear("output", hidden, size)

        self._generator, self._reconstructor = joined(size), joined(config.latent_size)
        self._tower = network(tower)

    def init_predictor(self, key: Array) -> Tree:
        keys, config = jax.random.split(key, 4), self.config
        context, target, vector = (
            jnp.zeros((1, size)) for size in (config.history_size, config.latent_size, self._size)
        )
        return {
            "generator": self._generator.init(keys[0], context, target, vector),
            "reconstructor": self._reconstructor.init(keys[1], context, vector),
            "critic": {
                "context": self._tower.init(keys[2], context),
                "vector": self._tower.init(keys[3], vector),
            },
        }

    def errors(
        self, params: Tree, keys: Array, context: Array, target: Array, typical: Tree
    ) -> tuple[Array, Array]:
        """R_rec + lambda R_inv. The critic ascends it, and the rest descend."""

        def draw(key: Array) -> Array:
            return jax.random.normal(key, (*context.shape[:2], self._size))

        noise = jax.vmap(draw, out_axes=2)(keys)
        # Entries of a unit vector are small beside those of the context and the noise.
        outcome = target * self.config.latent_size**0.5
        # The history must not learn to hide from the critic what it knows.
        known = jax.lax.stop_gradient(context)
        vector = self.run(self._generator.apply, params["generator"], known, outcome, noise)
        guess = self.run(self._reconstructor.apply, params["reconstructor"], context, vector)
        critic = jax.tree.map(_ascending, params["critic"])
        error = prediction_error(guess, target) + INVARIANCE_WEIGHT * invariance(
            self.run(self._tower.apply, critic["context"], known),
            self.run(self._tower.apply, critic["vector"], vector),
        )
        return error, error
