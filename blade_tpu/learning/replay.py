"""Each environment's last R sequences, with the intrinsic rewards that they were first given."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from blade_tpu.config import Config
from blade_tpu.types import Array, Batch, EnvSpec, Tree


class Replay(struct.PyTreeNode):
    """Each environment has its own rows, so the number of devices changes nothing.

    Attributes:
        sequences: A `Batch` and its rewards, with [B, R] in front of one sequence's axes.
        count: Sequences so far, [B].
    """

    sequences: Tree
    count: Array


def _moved(batch: Batch, reward: Array) -> tuple[Batch, Array]:
    """Swaps the axes of time and environments."""
    timed = batch.steps, batch.previous_action, batch.logits, reward
    steps, actions, logits, reward = jax.tree.map(lambda x: x.swapaxes(0, 1), timed)
    return batch.replace(steps=steps, previous_action=actions, logits=logits), reward


def empty(config: Config, spec: EnvSpec, count: int) -> Replay:
    shape = config.sequence_length + 1, count
    noops, first = spec.actions.noops(*shape), np.zeros(shape, bool)
    batch = Batch.of(config.history_size, spec, spec.blank(*shape), noops, first)
    sequences = jax.tree.map(
        lambda x: jnp.zeros((count, config.replay_sequences, *x.shape[1:]), x.dtype),
        _moved(batch, batch.steps.reward[1:]),
    )
    return Replay(sequences, jnp.zeros(count, jnp.int32))


def added(replay: Replay, batch: Batch, reward: Array) -> Replay:
    """Replaces the oldest. The environments of a batch have all had the same number of turns."""

    def write(rows: Array, new: Array) -> Array:
        return rows.at[:, replay.count[0] % rows.shape[1]].set(new.astype(rows.dtype))

    return Replay(jax.tree.map(write, replay.sequences, _moved(batch, reward)), replay.count + 1)


def sample(replay: Replay, keys: Array) -> tuple[Batch, Array]:
    """One sequence of each environment, drawn uniformly with that environment's key."""
    filled = jnp.minimum(replay.count, replay.sequences[1].shape[1])
    slots = jax.vmap(lambda key, end: jax.random.randint(key, (), 0, end))(keys, filled)
    return _moved(*jax.tree.map(lambda x: x[jnp.arange(len(keys)), slots], replay.sequences))
