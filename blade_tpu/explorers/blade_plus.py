"""Counts an episode's visits, by a distance that keeps what actions do and drops what noise does.

Noise that is redrawn looks the same backwards in time, whichever action redrew it. What the agent
does has a direction: given the action, a step can be told from its reverse. One loss teaches the
agent's encoder to tell. Steps that it cannot tell are taken for noise: another loss shortens them,
and distances count for less along what is left of them.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct

from blade_tpu.config.settings import NOT_NEGATIVE, POSITIVE, Values, setting
from blade_tpu.explorers import episodic
from blade_tpu.explorers.method import Method
from blade_tpu.explorers.moments import EPSILON, valid_mean
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.dense import linear
from blade_tpu.networks.transform import network
from blade_tpu.types import AXIS, Array, Batch, Curiosity, Features, Tree

_DECAY = 0.9  # For each batch: one alone may have few steps of noise.
_LUCK, _SKILL = 0.04, 0.05  # Trust rises between these. On noise alone, skill wavers about 0.


class Scales(struct.PyTreeNode):
    """How far latents spread, and sums that decay over steps d with the weight w of being noise.

    Attributes:
        variance: Of the last batch's latents, summed over their entries.
        weight: The sum of w.
        length: The sum of w |d|.
        scatter: The sum of w d d^T / |d|, [N, N]. A few long steps would rule a plain covariance.
        skill: A moving average of the share of chance's loss that the arrow saves on new steps,
            each weighted by |d|. It starts at 1, so that the first updates are trusted.
    """

    variance: Array
    weight: Array
    length: Array
    scatter: Array
    skill: Array

    @classmethod
    def initial(cls, size: int) -> "Scales":
        zero, one = jnp.float32(0), jnp.float32(1)
        return cls(one, zero, zero, jnp.zeros((size, size)), one)

    def updated(self, latent: Array, noisiness: Array, surprise: Array, valid: Array) -> "Scales":
        """From latents [T + 1, B, N], and w and the arrow's -log p, [T, B], over all devices."""
        step, length = latent[1:] - latent[:-1], _lengths(latent)
        weighted = step * (noisiness / length)[..., None]
        scatter = jnp.einsum("tbi,tbj->ij", weighted, step, precision="highest")
        new = jax.lax.psum((noisiness.sum(), jnp.sum(noisiness * length), scatter), AXIS)
        old = self.weight, self.length, self.scatter
        mean = jax.lax.pmean(latent.mean((0, 1)), AXIS)
        variance = jax.lax.pmean(jnp.square(latent - mean).sum(-1).mean(), AXIS)
        weight, total, scatter = jax.tree.map(lambda x, y: _DECAY * x + y, old, new)
        saved = valid_mean(length * (1 - surprise / jnp.log(2)), valid)
        skill = _DECAY * self.skill + (1 - _DECAY) * saved / (valid_mean(length, valid) + EPSILON)
        return Scales(variance, weight, total, scatter, skill)

    @property
    def noise(self) -> Array:
        """C, [N, N]. Its trace is the squared length of a typical step of noise."""
        return self.scatter * self.length / jnp.square(self.weight + EPSILON)


def _lengths(latent: Array) -> Array:
    return jnp.sqrt(jnp.square(latent[1:] - latent[:-1]).sum(-1) + EPSILON)


class BladePlus(Method):
    # fmt: off
    @dataclasses.dataclass(frozen=True)
    class Settings(episodic.EpisodicSettings):
        place_size: float = setting(
            "The squared distance within which latents count as one place, as a share of the mean "
            "between any two.", 0.02, POSITIVE)
        noise_margin: float = setting(
            "A place also spans this many times the covariance of noise.", 4.0, NOT_NEGATIVE)
        pull_weight: float = setting(
            "Weight of the loss that makes latents ignore noise.", 0.3, NOT_NEGATIVE)
    # fmt: on

    # At 0.3 or less, a small cost of acting teaches the agent to keep still before it finds a goal.
    fallbacks: ClassVar[Values] = {"intrinsic_weight": 1.0}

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
        size, action = self.config.latent_size, self.agent.spec.actions.noops(1, 1)
        return self._arrow.init(key, jnp.zeros((2, 1, size)), action), Scales.initial(size)

    def initial_memory(self) -> Tree:
        return episodic.Memory.empty(self.config.memory_slots, self.config.latent_size)

    def loss_and_reward(
        self, params: Tree, state: Scales, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        """1 / (1 + n)^3, where n = sum_s exp(-d_s^T (h I + m C)^-1 d_s) over the episode so far."""
        odds = self._arrow.apply(params, features.latent, batch.action)
        surprise = jax.nn.softplus(-odds)
        noisiness = (1 - jnp.square(jnp.tanh(jax.lax.stop_gradient(odds) / 2))) ** 4 * batch.valid
        length, latent = _lengths(features.latent), jax.lax.stop_gradient(features.latent)
        # Relative to the mean step, so that shrinking every latent gains nothing.
        pull = noisiness * length / (valid_mean(length, batch.valid) + EPSILON)
        losses = {
            "arrow_loss": 2 * jnp.mean(surprise * batch.valid),
            "pull_loss": self.config.pull_weight * pull.mean(),
        }
        if features.training:
            state = state.updated(latent, noisiness, jax.lax.stop_gradient(surprise), batch.valid)
        episode = features.episodes.memory, latent, features.episodes.restarts
        visits = episodic.earlier(*episode).mapped(self._whitening(state)).visits(1.0)
        # Latents that show only noise would pay the agent for redrawing it.
        trust = jnp.clip((state.skill - _LUCK) / (_SKILL - _LUCK), 0, 1)
        metrics = {
            "episodic_visits": visits.mean(),
            "episodic_trust": trust,
            "noisy_share": noisiness.mean(),
        }
        memory = episodic.remembered(*episode, keys)
        return Curiosity(1 / (1 + trust * visits) ** 3, losses, state, metrics, memory=memory)

    def _whitening(self, scales: Scales) -> Array:
        """W, with W W^T = (h I + m C)^-1."""
        noise, identity = self.config.noise_margin * scales.noise, jnp.eye(self.config.latent_size)
        # The mean squared distance between two points is twice that from their mean.
        bandwidth = self.config.place_size * 2 * scales.variance
        rounding = 1e-5 * jnp.trace(noise) + EPSILON
        lower = jnp.linalg.cholesky(noise + (bandwidth + rounding) * identity)
        return jax.scipy.linalg.solve_triangular(lower, identity, lower=True).T
