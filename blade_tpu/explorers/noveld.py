"""NovelD (Zhang et al., 2021): a rise in RND's error, on an episode's first visit alone.

A visit is to the agent's own observation, as in DEIR's and ETD's comparisons. The authors' code
uses MiniGrid's full grid, which is privileged.
"""

import jax
import jax.numpy as jnp
import numpy as np

from blade_tpu.explorers import episodic
from blade_tpu.explorers.rnd import Rnd
from blade_tpu.types import Array, Batch, Curiosity, Features, Tree

ALPHA = 0.5


def fingerprints(observation: Tree) -> Array:
    """A hash of each observation's numbers: [T + 1, B, ...] -> uint32 [T + 1, B, 1]."""
    parts = [x.reshape(*x.shape[:2], -1).astype(jnp.float32) for x in jax.tree.leaves(observation)]
    bits = jax.lax.bitcast_convert_type(jnp.concatenate(parts, -1), jnp.uint32)
    odd = np.random.default_rng(0).integers(2**32, size=bits.shape[-1], dtype=np.uint32) | 1
    return jnp.sum((bits ^ (bits >> 16)) * odd, -1, keepdims=True)


class NovelD(Rnd):
    Settings = episodic.EpisodicSettings

    def initial_memory(self) -> Tree:
        return episodic.Memory.empty(self.config.memory_slots, 1, jnp.uint32)

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        """max(n(o') - alpha n(o), 0), where n is the length of RND's error."""
        error, fixed = self.errors(params, state, batch)
        novelty, seen = jnp.sqrt(jax.lax.stop_gradient(error)), batch.steps.observation
        episode = features.episodes.memory, fingerprints(seen), features.episodes.restarts
        before = episodic.earlier(*episode)
        is_new = ~jnp.any((before.now == before.rows.mT) & (before.weight > 0), -1).T
        return Curiosity(
            jnp.maximum(novelty[1:] - ALPHA * novelty[:-1], 0) * is_new,
            {"rnd_loss": error.mean()},
            state,
            latents=fixed,
            memory=episodic.remembered(*episode, keys),
        )
