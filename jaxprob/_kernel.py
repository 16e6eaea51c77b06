"""How compiled functions meet data from the host: padded if small, and in float64 if need be."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial, wraps
from inspect import getfullargspec
from typing import Any

import jax
import numpy as np

from jaxprob._arrays import AnyArray, is_traced, padded_size
from jaxprob._blocks import on_device, rows_index, streamed

_SMALL_CELLS, _MIN_ROWS = 2**16, 64


def kernel[T](
    *static: str,
    counts: str | None = None,
    row_axis: int | None = None,
    stream: bool = False,
    interim: bool = False,
    float64: bool = False,
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Compile a function whose positional arguments are data, the largest first.

    With `counts` or `row_axis` they are arrays with the same rows, scalars or None. Outside a
    transformation small ones then get copies of their last row, so that nearby sizes share one
    program: compiling takes as long as a thousand small calls.

    Args:
        *static: Names of static keyword arguments.
        counts: For a reduction, the argument that says how far each row counts: a mask, weights
            or None. It is zero in the added rows.
        row_axis: For a map of rows to rows, the results' axis of rows: 0, or from the end.
        stream: Send large host data a block at a time. The map must not depend on a row's place.
        interim: The map's results go on to another kernel, so they may stay on the host.
        float64: Work on NumPy float64 data by `in_float64`. JAX would round them to float32,
            which erases residuals near 1 on targets near 1e9.
    """

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        compiled = jax.jit(function, static_argnames=static)
        where = None if counts is None else getfullargspec(function).args.index(counts)

        def run(data: tuple[Any, ...], options: dict[str, Any], *, on_host: bool) -> Any:
            first, apply = data[0], partial(compiled, **options)
            if row_axis is None:
                rows = data if counts is None else padded(*data, counts=where)
                return apply(*jax.tree.map(_placed, rows))
            if is_small(first):
                result = apply(*padded(*data, counts=where))
                index = rows_index(slice(len(first)), row_axis)
                result = jax.tree.map(lambda leaf: np.asarray(leaf)[index], result)
            elif stream and isinstance(first, np.ndarray) and first.size > _SMALL_CELLS:
                result = streamed(apply, data, row_axis)
            else:
                return apply(*jax.tree.map(_placed, data))
            return result if on_host else jax.tree.map(on_device, result)

        @wraps(function)
        def call(*data: Any, **options: Any) -> Any:
            if is_traced(data, options):
                return compiled(*data, **options)
            wide = float64 and any(map(_is_host_float64, jax.tree.leaves(data)))
            # Leave any enclosing trace, inside which precision cannot be switched.
            with untraced():
                if wide and not jax.enable_x64.value:
                    return in_float64(partial(run, on_host=True), data, options)
                return run(data, options, on_host=interim)

        return call

    return decorate


def untraced() -> AbstractContextManager[None]:
    """Leave any enclosing trace, so that work on known values is done now.

    JAX's documented way also folds constants while it traces, so each program is compiled again.
    """
    leave = getattr(jax.core, "eval_context", jax.ensure_compile_time_eval)
    context: AbstractContextManager[None] = leave()
    return context


def in_float64[T](function: Callable[..., T], *args: Any) -> T:
    """Call `function` with float64 on. The result is NumPy, since JAX would round its own."""
    # JAX remembers, by identity, the float32 form of an array that compiled code closed over.
    args = jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, args)
    # A TPU has no float64.
    device = "cpu" if jax.default_backend() == "tpu" else jax.default_device.value
    with jax.enable_x64(True), jax.default_device(device):
        result = function(*args)
    fetched: T = result if is_traced(result) else jax.tree.map(lambda x: np.asarray(x)[()], result)
    return fetched


def is_small(array: AnyArray) -> bool:
    """Whether the array is known, and costs less to pad on the host than to compile for."""
    return array.ndim > 0 and 0 < array.size <= _SMALL_CELLS and not is_traced(array)


def padded(*columns: Any, counts: int | None = None) -> tuple[Any, ...]:
    """Lengthen small, known columns as `kernel` does. `counts` is a position among them."""
    if not is_small(columns[0]) or is_traced(columns):
        return columns
    count = len(columns[0])
    size = padded_size(count, _MIN_ROWS)

    def pad(position: int, column: Any) -> Any:
        if column is None and position == counts:
            return np.arange(size) < count
        if column is None or column.ndim == 0:
            return column
        rows = np.asarray(column)
        longer = np.empty((size, *rows.shape[1:]), rows.dtype)
        longer[:count], longer[count:] = rows, 0 if position == counts else rows[-1]
        return longer

    return tuple(map(pad, range(len(columns)), columns))


def _placed(leaf: Any) -> Any:
    return on_device(leaf) if getattr(leaf, "size", 0) > _SMALL_CELLS else leaf


def _is_host_float64(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic) and leaf.dtype == np.float64
