"""What an environment has met earlier in its episode, for bonuses that compare against it.

Each environment keeps at most S rows. In a longer episode they are a uniform sample.
"""

import dataclasses
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from flax import struct

from blade_tpu.config.settings import SIZE, setting
from blade_tpu.types import Array


@dataclasses.dataclass(frozen=True)
class EpisodicSettings:
    memory_slots: int = setting(
        "Steps of its episode that an environment remembers. A longer one is sampled.", 512, SIZE
    )


class Memory(struct.PyTreeNode):
    """What came before an environment's next sequence, in the same episode.

    Attributes:
        latents: [S, F]. The first `min(count, S)` are in use.
        count: Observations so far.
    """

    latents: Array
    count: Array

    @classmethod
    def empty(cls, slots: int, size: int, dtype: Any = jnp.float32, **more: Any) -> Any:
        return cls(jnp.zeros((slots, size), dtype), jnp.int32(0), **more)


M = TypeVar("M", bound=Memory)


class Earlier(NamedTuple):
    """For one sequence, or with a leading axis B.

    Attributes:
        now: The rows of observations 1 to T, [T, F].
        rows: The memory's, and then the sequence's own, [S + T + 1, F].
        weight: How many of the steps before each of `now` a row stands for, [T, S + T + 1].
    """

    now: Array
    rows: Array
    weight: Array

    def mapped(self, matrix: Array) -> "Earlier":
        """With every row multiplied by `matrix`, [F, G]."""
        rows = jnp.matmul(self.rows, matrix, precision="highest")
        return Earlier(rows[:, -self.now.shape[1] :], rows, self.weight)

    def squared_distances(self, columns: slice = slice(None)) -> Array:
        """[B, T, S + T + 1], between those `columns` of the rows."""
        origin = self.now[:, :1, columns]  # Near the points, so that distances survive rounding.
        return squared_distances(self.now[..., columns] - origin, self.rows[..., columns] - origin)

    def least(self, values: Array) -> Array:
        """Over earlier steps, or 0 if there is none: [B, T, S + T + 1] -> [T, B]."""
        least = jnp.min(jnp.where(self.weight > 0, values, jnp.inf), -1).T
        return jnp.where(least < jnp.inf, least, 0)

    def visits(self, bandwidth: Array | float) -> Array:
        """The sum over earlier steps of exp(-d^2 / h), [T, B]."""
        return jnp.sum(self.weight * jnp.exp(-self.squared_distances() / bandwidth), -1).T


def squared_distances(queries: Array, others: Array) -> Array:
    """[..., Q, F], [..., O, F] -> [..., Q, O]."""
    products = jnp.einsum("...qf,...of->...qo", queries, others, precision="highest")
    lengths = jnp.square(queries).sum(-1)[..., None] + jnp.square(others).sum(-1)[..., None, :]
    return jnp.maximum(lengths - 2 * products, 0)


def earlier(memory: Memory, rows: Array, restarts: Array) -> Earlier:
    """From memories [B, ...], a row for each observation, [T + 1, B, F], and `restarts`."""

    def one(memory: Memory, rows: Array, restarts: Array) -> Earlier:
        episode, time, slots = jnp.cumsum(restarts), jnp.arange(len(rows)), len(memory.latents)
        recent = (time < time[1:, None]) & (episode == episode[1:, None])
        stored = (episode[1:, None] == 0) & (jnp.arange(slots) < memory.count)
        weight = jnp.concatenate([stored * jnp.maximum(memory.count / slots, 1), recent], -1)
        return Earlier(rows[1:], jnp.concatenate([memory.latents, rows]), weight)

    return jax.vmap(one, (0, 1, 1))(memory, jax.lax.stop_gradient(rows), restarts)


def remembered(memory: M, rows: Array, restarts: Array, keys: Array) -> M:
    """Adds all but the last row, which starts the next sequence, by reservoir sampling."""

    def one(memory: M, rows: Array, first: Array, key: Array) -> M:
        time, slots, key = jnp.arange(len(first)), len(memory.latents), jax.random.fold_in(key, 1)
        index = time - jnp.max(time, where=first, initial=-(2**30)).clip(-memory.count)
        slot = jnp.where(index < slots, index, jax.random.randint(key, index.shape, 0, index + 1))
        writer = jnp.max(jnp.where(slot == jnp.arange(slots)[:, None], time, -1), -1)  # The last.
        kept = jnp.where(writer[:, None] < 0, memory.latents, rows[writer])
        return memory.replace(latents=kept, count=index[-1] + 1)

    return jax.vmap(one, (0, 1, 1, 0))(memory, rows[:-1], restarts[:-1], keys)
