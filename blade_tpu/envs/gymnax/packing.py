"""Keeps any library's state as arrays that a scan can carry and a checkpoint can hold."""

from typing import Any

import jax
import jax.numpy as jnp

from blade_tpu.types import Array, Tree


def _is_key(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jax.dtypes.prng_key)


class Packing:
    """Keys become their data and floats their bits, so a state may hold an infinity or a NaN."""

    def __init__(self, first: Tree, later: Tree) -> None:
        """Takes the shapes of both, because a reset may give 0 where a step gives 0.5."""

        def wider(x: Any, y: Any) -> Any:
            return x.dtype if _is_key(x.dtype) else jnp.promote_types(x.dtype, y.dtype)

        self._dtypes, self._structure = jax.tree.flatten(jax.tree.map(wider, first, later))

    def pack(self, state: Tree) -> list[Array]:
        def packed(x: Any, dtype: Any) -> Array:
            if _is_key(dtype):
                return jax.random.key_data(x)
            is_float = jnp.issubdtype(dtype, jnp.floating)
            return jnp.asarray(x, dtype).view(f"uint{8 * dtype.itemsize}" if is_float else dtype)

        return list(map(packed, jax.tree.leaves(state), self._dtypes))

    def unpack(self, arrays: list[Array]) -> Tree:
        def unpacked(x: Array, dtype: Any) -> Array:
            return jax.random.wrap_key_data(x, dtype=dtype) if _is_key(dtype) else x.view(dtype)

        return jax.tree.unflatten(self._structure, map(unpacked, arrays, self._dtypes))
