"""How a platform computes. Parameters, statistics and losses always stay in float32."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from blade_tpu.config import Config
from blade_tpu.networks import kernels
from blade_tpu.types import Array, Tree


class Backend(NamedTuple):
    """`dtype` is the number format inside encoders and predictors."""

    dtype: Any
    kernels: kernels.Kernels

    @classmethod
    def of(cls, config: Config, platform: str) -> "Backend":
        automatic = "float32" if platform == "cpu" else "bfloat16"
        dtype = jnp.dtype(automatic if config.precision == "auto" else config.precision)
        return cls(dtype, kernels.CPU if platform == "cpu" else kernels.PLAIN)

    def run(self, function: Callable[..., Array], *arguments: Tree) -> Array:
        """Calls `function` with its float arguments cast to `dtype`, and returns float32."""
        cast = jax.tree.map(
            lambda x: x.astype(self.dtype) if x.dtype == jnp.float32 else x, arguments
        )
        return function(*cast).astype(jnp.float32)

    def products(self) -> contextlib.AbstractContextManager[Any]:
        """Accelerators round the inputs of float32 products, unless they are traced in this."""
        return jax.default_matmul_precision("highest" if self.dtype == jnp.float32 else None)
