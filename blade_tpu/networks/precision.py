"""Mixed precision. Parameters, statistics and losses always stay in float32."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from blade_tpu.config import Config
from blade_tpu.types import Array, Tree


def compute_dtype(config: Config, platform: str) -> Any:
    automatic = "float32" if platform == "cpu" else "bfloat16"
    return jnp.dtype(automatic if config.precision == "auto" else config.precision)


def run_in(dtype: Any, function: Callable[..., Array], *arguments: Tree) -> Array:
    """Calls `function` with its float arguments cast to `dtype`, and returns float32."""
    cast = jax.tree.map(lambda x: x.astype(dtype) if x.dtype == jnp.float32 else x, arguments)
    return function(*cast).astype(jnp.float32)
