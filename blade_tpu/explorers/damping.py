"""Episodic damping, for any method: a reward fades where the agent has been in this episode.

The raw reward is divided by (1 + n)^q, where n = sum_s exp(-|z_s - z|^2 / h) over the episode's
earlier unit latents, or over their controllable parts.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from flax import struct

from blade_tpu.config import Config
from blade_tpu.config.settings import FRACTION, POSITIVE, SIZE_OR_ZERO, setting
from blade_tpu.explorers import controllable, episodic
from blade_tpu.explorers.method import Method, initial_memory
from blade_tpu.explorers.world_model import spread, unit
from blade_tpu.networks.agent import Agent
from blade_tpu.types import Array, Batch, Curiosity, Features, Tree

# Rounding errors in a squared distance are about 1e-7, and must not look like a new place.
_SMALLEST_BANDWIDTH = 1e-5


class Memory(episodic.Memory):
    """Also moving averages of the actions, [5, A], and the wrapped method's own memory."""

    traces: Array | None = None
    method: Tree = None


class State(struct.PyTreeNode):
    method: Tree
    regression: controllable.Regression | None


def _is_on(config: Config) -> bool:
    return bool(config.episodic_memory)


class Damped(Method):
    """Wraps a method."""

    # fmt: off
    @dataclasses.dataclass(frozen=True)
    class Settings:
        episodic_memory: int = setting(
            "Latents that each environment keeps for episodic damping. 0 turns it off.", 0,
            SIZE_OR_ZERO)
        episodic_features: str = setting(
            "What damping compares: the part of a latent that the agent's past actions explain, "
            "or all of it, noise included.", "controllable", choices=("controllable", "latent"),
            only_if=_is_on)
        episodic_bandwidth: float = setting(
            "Damping's h, as a share of the mean squared distance between latents.", 0.1, POSITIVE,
            only_if=_is_on)
        episodic_exponent: float = setting(
            "Damping divides the reward by (1 + visits) to this power.", 3.0, POSITIVE,
            only_if=_is_on)
        episodic_power: float = setting(
            "Damping first raises the reward to this power. Below 1, surprise counts for less "
            "beside visits.", 0.5, FRACTION, only_if=_is_on)
    # fmt: on

    def __init__(self, agent: Agent, method: Method) -> None:
        super().__init__(agent)
        self._method, self._actions = method, agent.spec.actions
        self._is_controllable = self.config.episodic_features == "controllable"

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, State]:
        params, inner = self._method.init(key, encoder_params)
        regression = controllable.Regression.initial(self.config.latent_size, self._actions.width)
        return params, State(inner, regression if self._is_controllable else None)

    def initial_memory(self) -> Memory:
        traces = jnp.zeros((len(controllable.TRACE_DECAYS), self._actions.width))
        return Memory.empty(
            self.config.episodic_memory,
            self.config.latent_size,
            traces=traces if self._is_controllable else None,
            method=initial_memory(self._method),
        )

    def loss_and_reward(
        self, params: Tree, state: State, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        episodes, regression = features.episodes, state.regression
        memory, restarts = episodes.memory, episodes.restarts
        own = episodes.replace(initial=episodes.initial.method, memory=memory.method)
        result = self._method.loss_and_reward(
            params, state.method, keys, batch, features.replace(episodes=own)
        )
        codes = features.latent if result.latents is None else result.latents
        latents = unit(jax.lax.stop_gradient(codes))
        if regression is not None and features.training:
            actions = self._actions.as_vector(batch.action)
            traces = controllable.action_traces(memory.traces, actions, restarts)
            regression = controllable.updated(regression, latents[1:], traces, batch.env_id)
            memory = memory.replace(traces=traces[-1])
        n = self._visits(regression, memory, latents, restarts)
        reward, metrics = result.reward, result.metrics
        if regression is not None:
            # Counts of noise would pay the agent for redrawing it. No damping is safer.
            can_hold_out = self.config.num_envs != 1
            trust = controllable.trust(regression) if can_hold_out else jnp.float32(1)
            n, metrics = trust * n, metrics | {"episodic_trust": trust}
        if self.config.episodic_power != 1:
            reward = jnp.sign(reward) * jnp.abs(reward) ** self.config.episodic_power
        memory = episodic.remembered(memory, latents, restarts, keys)
        return result.replace(
            reward=reward / (1 + n) ** self.config.episodic_exponent,
            state=State(result.state, regression),
            metrics=metrics | {"episodic_visits": n.mean()},
            memory=memory.replace(method=result.memory),
        )

    def next_state(self, state: State, encoder_params: Tree) -> State:
        return state.replace(method=self._method.next_state(state.method, encoder_params))

    def _visits(self, regression: Tree, memory: Memory, latents: Array, restarts: Array) -> Array:
        """n, [T, B], from unit latents [T + 1, B, N]."""
        if regression is not None:
            # Memories hold whole latents, so that old and new ones get the same projection.
            weights, variance = controllable.projection(regression)
            origin = latents[0]  # Near the points, so that their distances survive rounding.
            project = functools.partial(jnp.matmul, precision="highest")
            memory = memory.replace(latents=project(memory.latents - origin[:, None], weights))
            latents = project(latents - origin, weights)
        else:
            variance = spread(latents) ** 2
        # The mean squared distance between two points is twice that from their mean.
        bandwidth = jnp.maximum(self.config.episodic_bandwidth * 2 * variance, _SMALLEST_BANDWIDTH)
        return episodic.earlier(memory, latents, restarts).visits(bandwidth)
