"""Passes over large arrays that stay in cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxprob._arrays import AnyArray

_BLOCK_CELLS = 2**20
_ALIGNMENT = 64


def on_device(values: AnyArray) -> Array:
    """Like `jnp.asarray`, but it compiles nothing, and on CPU is ten times as fast if large.

    XLA adopts a buffer that is aligned, and NumPy's come in huge pages, which XLA's own do not.
    """
    if isinstance(values, Array):
        return values
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(values.dtype))
    large = values.size >= _BLOCK_CELLS // 4
    if large and not _is_adoptable(values, dtype):
        values = _aligned_copy(values, dtype)
    placed: Array = jax.device_put(values, may_alias=large)
    return placed


def split_for_sharing(values: AnyArray) -> tuple[AnyArray, AnyArray | None]:
    """Split a long host vector into a view that XLA reads in place, and 16 values left over.

    Copying the whole of it would take longer than finding a quantile in it.
    """
    if not isinstance(values, np.ndarray) or len(values) < _BLOCK_CELLS // 8:
        return values, None
    start = -values.ctypes.data % _ALIGNMENT // values.itemsize
    stop = start + len(values) - 16
    return values[start:stop], np.concatenate([values[:start], values[stop:]])


def _is_adoptable(values: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    aligned = values.ctypes.data % _ALIGNMENT == 0
    return aligned and values.dtype == dtype and values.flags.c_contiguous


def _aligned_copy(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    spare = np.empty(values.size + _ALIGNMENT, dtype)
    start = -spare.ctypes.data % _ALIGNMENT // dtype.itemsize
    aligned = spare[start : start + values.size].reshape(values.shape)
    aligned[...] = values
    return aligned


def each_row[T](function: Callable[..., T], *columns: Any) -> T:
    """Apply a function of one point to scalars, or to columns with the rows last in the result."""
    return (jax.vmap(function, out_axes=-1) if columns[0].ndim else function)(*columns)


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
