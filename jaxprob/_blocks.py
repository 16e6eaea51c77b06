"""Passes over large arrays that stay in cache."""

import math
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxprob._arrays import AnyArray

_BLOCK_CELLS, _BLOCK_ROWS = 2**20, 2**16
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
        aligned = aligned_empty(values.shape, dtype)
        aligned[...] = values
        values = aligned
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


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An uninitialised host array that XLA can adopt without a copy."""
    spare = np.empty(math.prod(shape) + _ALIGNMENT, dtype)
    start = -spare.ctypes.data % _ALIGNMENT // dtype.itemsize
    return spare[start : start + math.prod(shape)].reshape(shape)


def rows_index(rows: slice, axis: int) -> Any:
    """The index that takes `rows` along an axis that is 0, or counted from the end."""
    return (..., rows, *[slice(None)] * (-1 - axis)) if axis else rows


def streamed[T](function: Callable[..., T], columns: tuple[Any, ...], row_axis: int) -> T:
    """Apply a compiled map of rows to host data, a block at a time. The results are NumPy.

    Fresh memory for a whole copy of the data would cost more than most work on them does.
    """
    count = len(columns[0])
    size = max(1, min(count, _BLOCK_ROWS, _BLOCK_CELLS * count // columns[0].size))
    # The last block overlaps the one before, so that all have one shape.
    blocks = [slice(start, start + size) for start in (*range(0, count - size, size), count - size)]
    hosted = [x if x is None else np.asarray(x) for x in columns]

    def launch(rows: slice) -> T:
        return function(*(x if x is None or x.ndim == 0 else x[rows] for x in hosted))

    def allocate(part: Array) -> NDArray[Any]:
        shape = list(part.shape)
        shape[row_axis] = count
        return aligned_empty(tuple(shape), part.dtype)

    running = launch(blocks[0])
    results: T = jax.tree.map(allocate, running)
    for rows, following in zip_longest(blocks, blocks[1:]):
        # The next block is copied in while this one is worked on.
        parts, running = running, following and launch(following)
        for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(parts), strict=True):
            whole[rows_index(rows, row_axis)] = part
    return results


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
