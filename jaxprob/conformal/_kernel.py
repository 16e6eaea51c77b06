"""How the compiled functions of this package meet data from the host."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any

import jax
import numpy as np

from jaxprob._arrays import AnyArray, is_traced, padded_size


def is_small(array: AnyArray) -> bool:
    """Whether the array is known, and costs less to pad on the host than to compile for."""
    return array.ndim > 0 and array.size <= 2**17 and not is_traced(array)


def kernel[T](
    *static: str, row_axis: int | None = None, keep_float64: bool = True
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Compile a function whose positional arguments are arrays with the same rows, or None.

    Outside a transformation, small inputs are padded so that nearby sizes share one program:
    booleans with False, which masks the new rows, and the rest with their last row. NumPy float64
    inputs are worked on in float64, on the host's CPU, and give NumPy results: JAX would round
    them to float32, which erases residuals near 1 on targets near 1e9.

    Args:
        *static: Names of static keyword arguments.
        row_axis: The results' axis of rows, counted from the end; None for a reduction.
        keep_float64: False where float32 is enough for any input.
    """

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        compiled = jax.jit(function, static_argnames=static)

        @wraps(function)
        def call(*rows: Any, **options: Any) -> Any:
            if is_traced(rows, options):
                return compiled(*rows, **options)
            wide = keep_float64 and not jax.enable_x64.value and any(map(_is_host_float64, rows))
            size = len(rows[0]) if is_small(rows[0]) else None
            with ExitStack() as stack:
                # Leave any enclosing trace, inside which precision cannot be switched.
                stack.enter_context(jax.core.eval_context())
                if wide:
                    stack.enter_context(jax.enable_x64(True))
                    stack.enter_context(jax.default_device("cpu"))
                result = compiled(*(jax.tree.map(_pad, rows) if size else rows), **options)
                if size and row_axis is not None:
                    index: Any = (..., slice(size), *[slice(None)] * (-1 - row_axis))
                    result = jax.tree.map(lambda leaf: np.asarray(leaf)[index], result)
                    return result if wide else jax.device_put(result)
                return jax.tree.map(lambda leaf: np.asarray(leaf)[()], result) if wide else result

        return call

    return decorate


def each_row[T](function: Callable[..., T], *columns: Any) -> T:
    """Apply a function of one point to scalars, or to columns with the rows last in the result."""
    return (jax.vmap(function, out_axes=-1) if columns[0].ndim else function)(*columns)


def epsilon(*arrays: AnyArray) -> float:
    """The relative rounding error of the coarsest of some float arrays."""
    return max(float(np.finfo(array.dtype).eps) for array in arrays)


def split_for_sharing(values: AnyArray) -> tuple[AnyArray, AnyArray | None]:
    """Split a long host vector into a view that XLA reads in place, and 16 values left over.

    XLA copies a buffer that does not start at a multiple of 64 bytes, which takes longer than
    finding a quantile in it.
    """
    if not isinstance(values, np.ndarray) or is_small(values[16:]):
        return values, None
    start = -values.ctypes.data % 64 // values.itemsize
    stop = start + len(values) - 16
    return values[start:stop], np.concatenate([values[:start], values[stop:]])


def _is_host_float64(array: Any) -> bool:
    return isinstance(array, np.ndarray | np.generic) and array.dtype == np.float64


def _pad(array: AnyArray) -> AnyArray:
    host = np.asarray(array)
    is_mask = host.dtype == bool and host.ndim == 1
    filler = np.zeros(1, bool) if is_mask else host[-1:]
    return np.concatenate([host, filler.repeat(padded_size(len(host), 64) - len(host), axis=0)])
