"""Episodic damping, for any method: a reward fades where the agent has been in this episode.

The raw reward is divided by (1 + n)^q, where n = sum_s exp(-|z_s - z|^2 / h) over the episode's
earlier unit latents, or over their controllable parts. Each environment remembers at most S of
them. In a longer episode those are a uniform sample, weighted so that n stays unbiased.
"""

import functools

import jax
import jax.numpy as jnp
from flax import struct

from blade_tpu.explorers import controllable
from blade_tpu.explorers.world_model import spread, unit
from blade_tpu.networks.agent import Agent
from blade_tpu.types import AXIS, Array, Batch, Curiosity, Explorer, Features, Tree

# Rounding errors in a squared distance are about 1e-7, and must not look like a new place.
_SMALLEST_BANDWIDTH = 1e-5


class Memory(struct.PyTreeNode):
    """What came before an environment's next sequence, in the same episode.

    Attributes:
        latents: [S, N]. The first `min(count, S)` are in use.
        count: Observations so far.
    """

    latents: Array
    count: Array


def _similarity(queries: Array, others: Array, bandwidth: Array) -> Array:
    """exp(-d^2 / h): [Q, N], [O, N] -> [Q, O]."""
    products = jnp.matmul(queries, others.T, precision="highest")
    distances = jnp.square(queries).sum(-1)[:, None] + jnp.square(others).sum(-1) - 2 * products
    return jnp.exp(-jnp.maximum(distances, 0) / bandwidth)


def visits(memory: Memory, latents: Array, first: Array, bandwidth: Array) -> Array:
    """n for observations 1 to T of one sequence, from latents [T + 1, N] and `first` [T + 1]."""
    episode, time, slots = jnp.cumsum(first), jnp.arange(len(first)), len(memory.latents)
    earlier = (time < time[1:, None]) & (episode == episode[1:, None])
    recent = jnp.sum(_similarity(latents[1:], latents, bandwidth), -1, where=earlier)
    stored = _similarity(latents[1:], memory.latents, bandwidth) * (
        jnp.arange(slots) < memory.count
    )
    return recent + (episode[1:] == 0) * jnp.maximum(memory.count / slots, 1) * stored.sum(-1)


def remembered(memory: Memory, latents: Array, first: Array, key: Array) -> Memory:
    """Adds T observations by reservoir sampling: latents [T, N], `first` [T]."""
    time, slots = jnp.arange(len(first)), len(memory.latents)
    index = time - jnp.max(time, where=first, initial=-(2**30)).clip(-memory.count)
    slot = jnp.where(index < slots, index, jax.random.randint(key, index.shape, 0, index + 1))
    writer = jnp.max(jnp.where(slot == jnp.arange(slots)[:, None], time, -1), -1)  # The last wins.
    return Memory(jnp.where(writer[:, None] < 0, memory.latents, latents[writer]), index[-1] + 1)


class Damped:
    """Wraps an explorer. Every device holds all memories, so that any can train any sequence."""

    def __init__(self, agent: Agent, method: Explorer) -> None:
        self._config, self._num_actions, self._method = agent.config, agent.spec.num_actions, method

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        config, (params, inner) = self._config, self._method.init(key, encoder_params)
        latents = jnp.zeros((config.num_envs, config.episodic_memory, config.latent_size))
        state = {
            "method": inner,
            "memories": Memory(latents, jnp.zeros(config.num_envs, jnp.int32)),
        }
        if config.episodic_features == "controllable":
            sizes = config.num_envs, config.latent_size, self._num_actions
            state["regression"] = controllable.Regression.initial(*sizes)
        return params, state

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        result = self._method.loss_and_reward(params, state["method"], keys, batch, features)
        codes = features.latent if result.latents is None else result.latents
        latents = unit(jax.lax.stop_gradient(codes))
        if "regression" in state and features.training:
            regression = controllable.updated(state["regression"], latents[1:], batch)
            state = state | {"regression": regression}
        n, reward, metrics = self._visits(state, latents, batch), result.reward, result.metrics
        if "regression" in state:
            # Counts of noise would pay the agent for redrawing it. No damping is safer.
            trust = controllable.trust(state["regression"])
            n, metrics = trust * n, metrics | {"episodic_trust": trust}
        if self._config.episodic_power != 1:
            reward = jnp.sign(reward) * jnp.abs(reward) ** self._config.episodic_power
        # Scoring remembers too, so that a video's episode can be scored in pieces.
        memories = _with_batch(state["memories"], latents, batch, keys)
        return result.replace(
            reward=reward / (1 + n) ** self._config.episodic_exponent,
            state=state | {"method": result.state, "memories": memories},
            metrics=metrics | {"episodic_visits": n.mean()},
        )

    def next_state(self, state: Tree, encoder_params: Tree) -> Tree:
        return state | {"method": self._method.next_state(state["method"], encoder_params)}

    def _visits(self, state: Tree, latents: Array, batch: Batch) -> Array:
        """n, [T, B], from unit latents [T + 1, B, N]."""
        memory = _rows(state["memories"], batch.env_id)
        if "regression" in state:
            # Memories hold whole latents, so that old and new ones get the same projection.
            weights, variance = controllable.projection(state["regression"])
            origin = latents[0]  # Near the points, so that their distances survive rounding.
            project = functools.partial(jnp.matmul, precision="highest")
            memory = memory.replace(latents=project(memory.latents - origin[:, None], weights))
            latents = project(latents - origin, weights)
        else:
            variance = spread(latents) ** 2
        # The mean squared distance between two points is twice that from their mean.
        bandwidth = jnp.maximum(self._config.episodic_bandwidth * 2 * variance, _SMALLEST_BANDWIDTH)
        return jax.vmap(visits, (0, 1, 1, None), 1)(memory, latents, _restarts(batch), bandwidth)


def _restarts(batch: Batch) -> Array:
    """Observations with nothing before them, [T + 1, B]: memory ends wherever a return does.

    Otherwise a fatal fall would use up a place, and reaching it alive later would earn nothing.
    """
    return batch.steps.first | jnp.pad(batch.steps.terminal[:-1], [(1, 0), (0, 0)])


def _rows(memories: Memory, ids: Array) -> Memory:
    return jax.tree.map(lambda rows: rows[ids], memories)


def _with_batch(memories: Memory, latents: Array, batch: Batch, keys: Array) -> Memory:
    """Adds the sequences of all devices, each without the observation that starts the next."""
    own_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, 1)
    restarts = _restarts(batch)
    mine = batch.env_id, restarts[-1], latents[:-1].swapaxes(0, 1), restarts[:-1].T, own_keys
    ids, ended, *sequences = jax.lax.all_gather(mine, AXIS, tiled=True)
    updated = jax.vmap(remembered)(_rows(memories, ids), *sequences)
    # The next sequence cannot see a life that was lost just before it.
    updated = updated.replace(count=jnp.where(ended, 0, updated.count))
    return jax.tree.map(lambda old, new: old.at[ids].set(new), memories, updated)
