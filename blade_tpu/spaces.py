"""Types of action. Nothing outside this file knows how an action is drawn, scored or embedded.

A policy is a vector of `num_parameters` numbers. Arrays may have any leading axes.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax

from blade_tpu.errors import InputError

Array = jax.Array


class PolicyTerms(NamedTuple):
    """Of the online policy. `kl` is KL(acting || online)."""

    log_probability: Array
    entropy: Array
    kl: Array


def uniform(words: Array) -> Array:
    """uint32 -> [0, 1)."""
    return (words >> 8).astype(jnp.float32) / 2**24


@dataclasses.dataclass(frozen=True)
class Discrete:
    """Actions 0 to `count` - 1, whose policy is their logits. Action 0 counts as no-op."""

    count: int

    shape = ()
    dtype = np.int32

    @property
    def num_parameters(self) -> int:
        return self.count

    @property
    def width(self) -> int:
        """The length of `as_vector`."""
        return self.count

    def noops(self, *leading: int) -> Array:
        return jnp.zeros((*leading, *self.shape), self.dtype)

    def is_noop(self, action: Array) -> Array:
        return action == 0

    def where(self, condition: Array, action: Any, otherwise: Any) -> Array:
        return jnp.where(condition, action, otherwise)

    def as_vector(self, action: Array) -> Array:
        return jax.nn.one_hot(action, self.count)

    def embedding(self, size: int, then: Callable[[Array], Array] = lambda x: x) -> Any:
        """Haiku's map from actions to `then` of their embeddings. `then` runs once an action."""
        rows = then(hk.Embed(self.count, size).embeddings)
        return lambda action: jnp.asarray(rows)[action]

    def sample(self, policy: Array, word: Array) -> Array:
        """One uint32 gives each action all its randomness."""
        thresholds = jnp.cumsum(jax.nn.softmax(policy), -1)[..., :-1]
        return jnp.sum(uniform(word[..., None]) >= thresholds, -1)

    def random(self, word: Array) -> Array:
        return jnp.int32(word % self.count)

    def terms(self, online: Array, acting: Array, action: Array) -> PolicyTerms:
        log_online, log_acting = jax.nn.log_softmax(online), jax.nn.log_softmax(acting)
        kl = jnp.sum(jnp.exp(log_acting) * (log_acting - log_online), -1)
        entropy = -jnp.sum(jnp.exp(log_online) * log_online, -1)
        taken = jnp.take_along_axis(log_online, action[..., None], -1).squeeze(-1)
        return PolicyTerms(taken, entropy, kl)

    def guess_error(self, guess: Array, action: Array) -> Array:
        """The loss of an inverse model, whose output has `width` numbers."""
        return optax.softmax_cross_entropy_with_integer_labels(guess, action)

    def checked(self, actions: np.ndarray) -> np.ndarray:
        if actions.dtype.kind not in "iu" or actions.min() < 0 or actions.max() >= self.count:
            raise InputError(f"actions must be integers from 0 to {self.count - 1}.")
        return actions.astype(self.dtype)
