"""Types of action. Nothing outside this file knows how an action is drawn, scored or embedded.

A policy is a vector of `num_parameters` numbers. Arrays may have any leading axes.
"""

import abc
import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax

from blade_tpu.errors import InputError

Array = jax.Array

_FIRST_DEVIATION, _SMALLEST_DEVIATION = 0.7, 1e-3


class PolicyTerms(NamedTuple):
    """Of the online policy. `kl` is KL(acting || online), and of the mean alone for a Gaussian."""

    log_probability: Array
    entropy: Array
    kl: Array
    barrier: Array
    spread_kl: Array | None = None


def uniform(words: Array) -> Array:
    """uint32 -> [0, 1)."""
    return (words >> 8).astype(jnp.float32) / 2**24


def _drawn(draw: Callable[[Array], Array], words: Array) -> Array:
    """Makes a key of each uint32, [B]."""
    return jax.vmap(lambda word: draw(jnp.stack([word, jnp.uint32(0)])))(words)


class Actions(abc.ABC):
    """The agent's actions, and how they map to the environment's own. Zero counts as no-op.

    Attributes:
        shape: Of one action.
        width: The length of `as_vector`.
        num_parameters: Of a policy.
    """

    shape: tuple[int, ...] = ()
    dtype: Any = np.int32
    is_continuous = False

    @property
    @abc.abstractmethod
    def width(self) -> int: ...

    @property
    def num_parameters(self) -> int:
        return self.width

    def noops(self, *leading: int) -> Array:
        return jnp.zeros((*leading, *self.shape), self.dtype)

    def where(self, condition: Any, action: Any, otherwise: Any) -> Array:
        return jnp.where(
            condition.reshape(condition.shape + (1,) * len(self.shape)), action, otherwise
        )

    def embedding(self, size: int, then: Callable[[Array], Array] = lambda x: x) -> Any:
        """Haiku's map from actions to `then` of their embeddings."""
        rows = hk.Embed(self.width, size).embeddings
        return lambda action: then(self.as_vector(action).astype(rows.dtype) @ rows)

    def random(self, word: Array) -> Array:
        return self.sample(jnp.zeros((len(word), self.num_parameters)), word)

    @abc.abstractmethod
    def as_vector(self, action: Array) -> Array: ...

    @abc.abstractmethod
    def sample(self, policy: Array, word: Array) -> Array:
        """One uint32 gives each action all its randomness: [B, num_parameters], [B]."""

    @abc.abstractmethod
    def terms(self, online: Array, acting: Array, action: Array) -> PolicyTerms: ...

    @abc.abstractmethod
    def guess_error(self, guess: Array, action: Array) -> Array:
        """The loss of an inverse model, whose output has `width` numbers."""

    @abc.abstractmethod
    def to_env(self, actions: Any) -> Any:
        """The environment's own form of a batch of actions, in NumPy or JAX."""

    @abc.abstractmethod
    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """Undoes `to_env`, or raises `InputError`."""


@dataclasses.dataclass(frozen=True)
class Discrete(Actions):
    """Actions 0 to `count` - 1, with logits as policy. The environment's are `start` more."""

    count: int
    start: int = 0

    @property
    def width(self) -> int:
        return self.count

    def as_vector(self, action: Array) -> Array:
        return jax.nn.one_hot(action, self.count)

    def embedding(self, size: int, then: Callable[[Array], Array] = lambda x: x) -> Any:
        rows = then(hk.Embed(self.count, size).embeddings)  # Once an action, not once a step.
        return lambda action: jnp.asarray(rows)[action]

    def sample(self, policy: Array, word: Array) -> Array:
        thresholds = jnp.cumsum(jax.nn.softmax(policy), -1)[..., :-1]
        return jnp.sum(uniform(word[..., None]) >= thresholds, -1)

    def random(self, word: Array) -> Array:
        return jnp.int32(word % self.count)

    def terms(self, online: Array, acting: Array, action: Array) -> PolicyTerms:
        log_online, log_acting = jax.nn.log_softmax(online), jax.nn.log_softmax(acting)
        kl = jnp.sum(jnp.exp(log_acting) * (log_acting - log_online), -1)
        entropy = -jnp.sum(jnp.exp(log_online) * log_online, -1)
        taken = jnp.take_along_axis(log_online, action[..., None], -1).squeeze(-1)
        return PolicyTerms(taken, entropy, kl, -log_online.mean(-1))

    def guess_error(self, guess: Array, action: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(guess, action)

    def to_env(self, actions: Any) -> Any:
        return actions + self.start

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        last, actions = self.start + self.count - 1, _flattened(actions, ())[:, 0]
        if actions.dtype.kind not in "iub" or actions.min() < self.start or actions.max() > last:
            raise InputError(f"actions must be integers from {self.start} to {last}.")
        return actions.astype(self.dtype) - self.start


@dataclasses.dataclass(frozen=True)
class MultiDiscrete(Actions):
    """Independent choices, with their logits side by side. The environment's have `env_shape`."""

    choices: tuple[Discrete, ...]
    env_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (len(self.choices),)

    @property
    def width(self) -> int:
        return sum(choice.count for choice in self.choices)

    def _each(self, method: Callable[..., Any], *policies: Array, last: Array) -> list[Any]:
        """Calls a method of each choice, with its logits and its entry of `last`'s last axis."""
        ends = list(itertools.accumulate(choice.count for choice in self.choices))[:-1]
        pieces = zip(self.choices, *(jnp.split(x, ends, -1) for x in policies), strict=True)
        return [method(*piece, last[..., index]) for index, piece in enumerate(pieces)]

    def as_vector(self, action: Array) -> Array:
        return jnp.concatenate(self._each(Discrete.as_vector, last=action), -1)

    def sample(self, policy: Array, word: Array) -> Array:
        words = _drawn(lambda key: jax.random.bits(key, self.shape), word)
        return jnp.stack(self._each(Discrete.sample, policy, last=words), -1)

    def terms(self, online: Array, acting: Array, action: Array) -> PolicyTerms:
        each = self._each(Discrete.terms, online, acting, last=action)
        return jax.tree.map(lambda *terms: sum(terms), *each)

    def guess_error(self, guess: Array, action: Array) -> Array:
        return jnp.asarray(sum(self._each(Discrete.guess_error, guess, last=action)))

    def to_env(self, actions: Any) -> Any:
        starts = np.array([choice.start for choice in self.choices])
        return (actions + starts).reshape(len(actions), *self.env_shape)

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        columns = _flattened(actions, self.env_shape).T
        return np.stack([x.from_env(y) for x, y in zip(self.choices, columns, strict=True)], -1)


@dataclasses.dataclass(frozen=True)
class Continuous(Actions):
    """A Gaussian, whose -1 to 1 spans the environment's bounds. It is clipped only on its way out.

    An entry without two finite bounds is not scaled. The policy is [mean, spread].
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    env_shape: tuple[int, ...]

    dtype = np.float32
    is_continuous = True

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (len(self.low),)

    @property
    def width(self) -> int:
        return len(self.low)

    @property
    def num_parameters(self) -> int:
        return 2 * self.width

    @property
    def _scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle of each entry's range, and half its width."""
        low, high = np.array(self.low), np.array(self.high)
        is_bounded = (low > -1e30) & (high < 1e30) & (low < high)
        low, high = np.where(is_bounded, [low, high], [[-1], [1]])
        return np.float32((low + high) / 2), np.float32((high - low) / 2)  # type: ignore[return-value]

    def _gaussian(self, policy: Array) -> tuple[Array, Array]:
        mean, spread = jnp.split(policy, 2, -1)
        deviation = jax.nn.softplus(spread) * (_FIRST_DEVIATION / math.log(2))
        return mean, deviation + _SMALLEST_DEVIATION

    def as_vector(self, action: Array) -> Array:
        """What took effect."""
        middle, half = self._scaling
        return jnp.clip(action, *((np.array(x) - middle) / half for x in (self.low, self.high)))

    def sample(self, policy: Array, word: Array) -> Array:
        mean, deviation = self._gaussian(policy)
        return mean + deviation * _drawn(lambda key: jax.random.normal(key, self.shape), word)

    def terms(self, online: Array, acting: Array, action: Array) -> PolicyTerms:
        """V-MPO's appendix C splits the KL: the mean under the old spread, and the spread."""
        (mean, deviation), (old_mean, old_deviation) = map(self._gaussian, (online, acting))
        log_norm = jnp.log(deviation) + 0.5 * math.log(2 * math.pi)
        ratio = old_deviation / deviation
        terms = PolicyTerms(
            log_probability=-0.5 * jnp.square((action - mean) / deviation) - log_norm,
            entropy=log_norm + 0.5,
            kl=0.5 * jnp.square((mean - old_mean) / old_deviation),
            barrier=jnp.zeros_like(mean),
            spread_kl=0.5 * (jnp.square(ratio) - 1) - jnp.log(ratio),
        )
        return jax.tree.map(lambda x: x.sum(-1), terms)

    def guess_error(self, guess: Array, action: Array) -> Array:
        return jnp.square(guess - self.as_vector(action)).sum(-1)

    def to_env(self, actions: Any) -> Any:
        middle, half = self._scaling
        within = (middle + half * actions).clip(*np.array([self.low, self.high], np.float32))
        return within.reshape(len(actions), *self.env_shape)

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        if actions.dtype.kind not in "fiu" or not np.isfinite(actions).all():
            raise InputError("actions must be finite numbers.")
        middle, half = self._scaling
        return ((_flattened(actions, self.env_shape) - middle) / half).astype(self.dtype)


def _flattened(actions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if actions.shape[1:] != shape:
        raise InputError(f"An action must have shape {shape}, got {actions.shape[1:]}.")
    return actions.reshape(len(actions), -1)


def of_space(space: Any) -> Actions:
    """From a Gymnasium space."""
    from gymnasium import spaces

    def several(counts: Any, starts: Any) -> MultiDiscrete:
        pairs = (np.broadcast_to(x, space.shape).ravel().tolist() for x in (counts, starts))
        return MultiDiscrete(tuple(map(Discrete, *pairs)), space.shape)

    match space:
        case spaces.Discrete():
            return Discrete(int(space.n), int(space.start))
        case spaces.MultiDiscrete():
            return several(space.nvec, space.start)
        case spaces.MultiBinary():
            return several(2, 0)
        case spaces.Box() if np.issubdtype(space.dtype, np.floating):
            low, high = (np.clip(x, -1e38, 1e38).ravel().tolist() for x in (space.low, space.high))
            return Continuous(tuple(low), tuple(high), space.shape)
        case spaces.Box() if np.max(space.high - np.float64(space.low)) < 1024:
            return several(space.high - np.int64(space.low) + 1, space.low)
    raise InputError(f"The actions are {space}. Use Discrete, MultiDiscrete, MultiBinary or Box.")
