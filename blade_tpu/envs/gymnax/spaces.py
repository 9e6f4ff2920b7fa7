"""Gymnax's spaces as Gymnasium's. Each library has its own classes, so attributes tell them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from blade_tpu.spaces.reading import MOST_CODES
from blade_tpu.types import Tree


def of_actions(space: Any) -> Any:
    """One that the agent cannot act in is left for `actions.of_space` to refuse."""
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if not hasattr(space, "low"):
        return space
    low, high = (np.full(space.shape, x, space.dtype) for x in (space.low, space.high))
    return spaces.Box(low, high, dtype=low.dtype.type)


def of_observations(space: Any, seen: Tree) -> Any:
    """Shapes and types are those of `seen`, [N, ...], because declared ones go unchecked."""
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if hasattr(space, "spaces"):
        if isinstance(space.spaces, Mapping):
            return spaces.Dict({n: of_observations(x, seen[n]) for n, x in space.spaces.items()})
        return spaces.Tuple(map(of_observations, space.spaces, seen))
    low, high = float(np.min(space.low)), float(np.max(space.high))
    # MinAtar's planes of 0 and 1 are floats.
    is_whole = seen.ndim > 2 and seen.any() and np.isin(seen, range(MOST_CODES)).all()
    dtype: Any = np.uint8 if is_whole and low >= 0 and high < MOST_CODES else seen.dtype
    if not np.issubdtype(dtype, np.integer):
        return spaces.Box(low, high, seen.shape[1:], np.float32)
    bounds = np.clip([low, high], np.iinfo(dtype).min, np.iinfo(dtype).max).tolist()
    return spaces.Box(bounds[0], bounds[1], seen.shape[1:], dtype)
