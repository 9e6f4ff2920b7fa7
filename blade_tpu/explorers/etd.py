"""ETD (Jiang et al., 2025): the least temporal distance from the episode's earlier observations."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from blade_tpu.config.settings import Rule, setting
from blade_tpu.explorers import episodic
from blade_tpu.explorers.method import Method
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.dense import linear
from blade_tpu.networks.predictor import PredictorSettings
from blade_tpu.networks.transform import network
from blade_tpu.types import AXIS, Array, Batch, Curiosity, Features, Tree

SIZE = 64  # Half for each part of the distance.
_CONTRASTED = 64  # Pairs that are told apart, unless a batch has more sequences.


def distances(sources: Array, goals: Array) -> Array:
    """max relu(u(x) - u(y)) + |v(x) - v(y)|: [..., X, 64], [..., Y, 64] -> [..., X, Y]."""
    (u_x, v_x), (u_y, v_y) = jnp.split(sources, 2, -1), jnp.split(goals, 2, -1)
    one_way = jax.nn.relu(jnp.max(u_x[..., None, :] - u_y[..., None, :, :], -1))
    origin = jax.lax.stop_gradient(v_y[..., :1, :])
    return one_way + jnp.sqrt(episodic.squared_distances(v_x - origin, v_y - origin) + 1e-6)


def futures(key: Array, first: Array, discount: float) -> Array:
    """For each of T steps, a geometric number of steps later, within its sequence and episode.

    `first` is [T + 1]. A step that ends an episode gets itself.
    """
    time, episode = jnp.arange(len(first)), jnp.cumsum(first)
    room = jnp.sum((time > time[:-1, None]) & (episode == episode[:-1, None]), -1)
    tail = 1 - jax.random.uniform(key, room.shape) * (1 - discount**room)
    return time[:-1] + jnp.minimum(1 + jnp.int32(jnp.log(tail) / math.log(discount)), room)


class Etd(Method):
    # fmt: off
    @dataclasses.dataclass(frozen=True)
    class Settings(episodic.EpisodicSettings, PredictorSettings):
        future_discount: float = setting(
            "A step is paired with one a geometric number of steps later, with this discount.",
            0.99, Rule(lambda value: 0 < value < 1, "between 0 and 1"))
    # fmt: on

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)

        def head(name: str, latent: Array, size: int) -> Array:
            hidden = linear(f"{name}_hidden", latent, agent.config.predictor_size)
            return linear(name, jax.nn.relu(jax.nn.standardize(hidden)), size)

        self._heads = network(
            lambda x: jnp.concatenate([head("point", x, SIZE), head("potential", x, 1)], -1)
        )

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        keys, latent = jax.random.split(key), jnp.zeros((1, self.config.latent_size))
        heads = self._heads.init(keys[1], latent)
        return {"encoder": self.agent.encoder.init(keys[0]), "heads": heads}, {}

    def initial_memory(self) -> Tree:
        return episodic.Memory.empty(self.config.memory_slots, self.config.latent_size)

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        """The memory holds latents, so that old and new ones pass through the same head."""
        latent = self.agent.encoder.apply(params["encoder"], batch.steps.observation)
        episode = features.episodes.memory, latent, features.episodes.restarts
        before = episodic.earlier(*episode)
        points = self._heads.apply(jax.lax.stop_gradient(params["heads"]), before.rows)[..., :SIZE]
        return Curiosity(
            before.least(distances(points, points[:, -len(batch.action) :]).mT),
            {
                "contrastive_loss": self._loss(
                    self._heads.apply(params["heads"], latent), keys, batch
                )
            },
            state,
            latents=latent,
            memory=episodic.remembered(*episode, keys),
        )

    def _loss(self, outputs: Array, keys: Array, batch: Batch) -> Array:
        """Symmetric InfoNCE on c(y) - d(x, y), among a few times of all devices' sequences."""
        later = jax.vmap(futures, (0, 1, None), 1)(
            keys, batch.steps.first, self.config.future_discount
        )
        pairs = outputs[:-1], jnp.take_along_axis(outputs, later[..., None], 0), batch.valid
        pairs = jax.lax.all_gather(pairs, AXIS, axis=1, tiled=True)
        length, count = pairs[2].shape
        times = math.gcd(length, max(_CONTRASTED // count, 1))
        x, y, valid = (
            jax.lax.collapse(z.reshape(times, -1, *z.shape[1:]).swapaxes(0, 1), 1, 3) for z in pairs
        )
        logits = y[:, None, :, SIZE] - distances(x[..., :SIZE], y[..., :SIZE])
        both = jax.nn.log_softmax(logits, 1) + jax.nn.log_softmax(logits, 2)
        return -jnp.mean(jnp.diagonal(both, axis1=1, axis2=2) * valid) / 2
