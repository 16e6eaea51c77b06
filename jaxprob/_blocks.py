"""Passes over large arrays that stay in cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray

_BLOCK_CELLS = 2**20
_ALIGNMENT = 64


def on_device(values: AnyArray) -> Array:
    """Like `jnp.asarray`, but ten times as fast on CPU for a large host array.

    XLA adopts a buffer that is aligned, and NumPy's come in huge pages, which XLA's own do not.
    """
    if isinstance(values, Array) or values.size < _BLOCK_CELLS:
        return jnp.asarray(values)
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(values.dtype))
    spare = np.empty(values.size + _ALIGNMENT, dtype)
    start = -spare.ctypes.data % _ALIGNMENT // dtype.itemsize
    aligned = spare[start : start + values.size].reshape(values.shape)
    aligned[...] = values
    placed: Array = jax.device_put(aligned, may_alias=True)
    return placed


def by_blocks[T](summarise: Callable[..., T], table: Array, *columns: Array) -> T:
    """Apply a function that maps rows to rows, a cache-sized block at a time."""
    count = len(table)
    num_blocks = min(count, -(-table.size // _BLOCK_CELLS))
    if num_blocks == 1:
        return summarise(table, *columns)
    size = -(-count // num_blocks)

    # Slices past the end are moved back, so the last block overlaps the one before.
    def fill(block: Array, results: Any) -> Any:
        rows = (jax.lax.dynamic_slice_in_dim(x, block * size, size) for x in (table, *columns))
        return jax.tree.map(
            lambda whole, part: jax.lax.dynamic_update_slice_in_dim(whole, part, block * size, 0),
            results,
            summarise(*rows),
        )

    empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(summarise, table, *columns))
    results: T = jax.lax.fori_loop(0, num_blocks, fill, empty)
    return results
