"""Haiku's transform, for networks that draw nothing at random."""

from collections.abc import Callable
from typing import Any

import haiku as hk


def network(function: Callable[..., Any]) -> hk.Transformed:
    """Gives `init(key, *inputs)` and `apply(params, *inputs)`."""
    return hk.without_apply_rng(hk.transform(function))
