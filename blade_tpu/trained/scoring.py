"""Intrinsic rewards from a model that is not being trained."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from blade_tpu.learning.learner import Learner, LearnerState, Memories
from blade_tpu.types import AXIS, Array, Batch, Tree


class Carry(NamedTuple):
    """What is needed to score the sequence that follows."""

    explorer: Tree
    step: Array
    history: Array
    memories: Memories | None


def score(
    learner: Learner, state: LearnerState, batch: Batch, carry: Carry | None
) -> tuple[Array, Carry]:
    """Raw rewards, [T, B]. Without `carry`, nothing came before the batch."""
    carry = carry or Carry(state.explorer, state.step, batch.history, None)
    state = state.replace(explorer=carry.explorer, step=carry.step)
    batch = batch.replace(history=carry.history)
    scoring = functools.partial(learner.curiosity, training=False)
    with learner.agent.backend.products():
        on_one_device = jax.vmap(scoring, None, axis_name=AXIS, axis_size=1)
        both = on_one_device(state.params, state, batch, carry.memories)
    features, result = jax.tree.map(lambda x: x[0], both)
    # The last observation starts the next sequence.
    return result.reward, Carry(result.state, state.step + 1, features.history[-2], result.memory)


def _joined(first: Batch, second: Batch) -> Batch:
    steps, previous_action = jax.tree.map(
        lambda earlier, later: np.concatenate([earlier[:-1], later]),
        (first.steps, first.previous_action),
        (second.steps, second.previous_action),
    )
    logits = np.concatenate([first.logits, second.logits])
    return first.replace(steps=steps, previous_action=previous_action, logits=logits)


def seamless(
    score: Callable[[LearnerState, Batch, Carry | None], tuple[Array, Carry]],
    state: LearnerState,
    sequences: Iterable[Batch],
) -> Iterator[tuple[Batch, np.ndarray]]:
    """Consecutive sequences, each with the rewards that it has in one unbroken sequence.

    A world model sums the predictions that reach a step, and fewer reach a sequence's first steps.
    None is longer than a sequence, so each is scored at the end of the one before it.
    """
    previous, carry = None, None
    for batch in map(jax.device_get, sequences):
        rewards, _ = score(state, _joined(previous, batch) if previous else batch, carry)
        yield batch, np.asarray(rewards)[-len(batch.action) :]
        if previous:
            _, carry = score(state, previous, carry)
        previous = batch
