"""Users' own pytrees of data, and the precision that they need."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob._arrays import AnyArray, Floats, as_array, is_half, is_literal, is_traced
from jaxprob._columns import centre_and_scale, is_constant
from jaxprob._kernel import in_float64

_SAMPLE_ROWS = 1024


def as_tree(data: Any, name: str, *, gaps: bool = False, widen: bool = True) -> Any:
    """Convert each leaf by `as_array`. A list of numbers, or of such lists, is one leaf.

    With `widen`, half precision becomes float32, and 8-bit and 16-bit integers become int32, so
    that their sums and differences neither stall nor wrap around.
    """

    def convert(leaf: Any) -> AnyArray:
        array = as_array(leaf, name, gaps=gaps)
        return widened(array) if widen else array

    return jax.tree.map(convert, data, is_leaf=is_literal)


def widened(array: AnyArray) -> AnyArray:
    """The same numbers in at least 32 bits, and in at most 64."""
    if is_half(array):
        return array.astype(np.float32)
    if jnp.issubdtype(array.dtype, jnp.integer) and array.dtype.itemsize < 4:
        return array.astype(np.int32)
    return array.astype(float) if array.dtype == np.longdouble else array


def require_precision(array: Any, name: str) -> None:
    """Refuse host data that JAX, without float64, would wrap around or blur.

    This is for data that go as they are to a caller's function, where `at_needed_precision` is
    not an option.
    """
    if jax.enable_x64.value or not isinstance(array, np.ndarray) or not array.size:
        return
    remedy = "subtract an offset or rescale it, or work under jax.enable_x64(True)"
    if array.dtype.kind in "iu":
        if array.min() < -(2**31) or array.max() >= 2**31:
            raise ValueError(f"{name} has whole numbers beyond int32, which would wrap: {remedy}")
    elif _loses_spread(array):
        raise ValueError(f"{name} would lose its spread in float32: {remedy}")


def _loses_spread(values: Floats) -> bool:
    """Whether float32 would overflow, or round some column by a hundredth of its spread."""
    if values.dtype != np.float64 or values.ndim == 0:
        return False
    centre, scale = centre_and_scale(_gaps_filled(values[:: len(values) // _SAMPLE_ROWS | 1]))
    limits = np.finfo(np.float32)
    return bool(
        ((limits.eps * np.abs(centre) > 0.01 * scale) | (np.abs(centre) > limits.max)).any()
    )


def at_needed_precision[T](function: Callable[..., T], *args: Any) -> T:
    """Call `function`, in float64 if float32 would blur host data. The result is then NumPy."""
    blurred = not is_traced(args) and any(map(needs_float64, jax.tree.leaves(args)))
    return in_float64(function, *args) if blurred else function(*args)


def needs_float64(leaf: Any) -> bool:
    """Whether this is host data whose sums or differences float32 would blur."""
    if not isinstance(leaf, np.ndarray) or leaf.itemsize < 8 or leaf.ndim == 0 or leaf.size == 0:
        return False
    with np.errstate(invalid="ignore", over="ignore"):
        if leaf.dtype.kind == "f" and not np.isfinite(leaf.sum()):
            leaf = _gaps_filled(leaf)
        largest = max(-float(leaf.min()), float(leaf.max()))
        # Sums of whole numbers wrap around, and squares of floats leave float32's range.
        if leaf.dtype.kind in "iu" and largest >= 2**31 / len(leaf):
            return True
        if largest > 1e15 or 0 < largest < 1e-15:
            return True
        sample = leaf[:: len(leaf) // _SAMPLE_ROWS | 1]
        error = sample.std(axis=0) / len(leaf) ** 0.5
        blurred = np.finfo(np.float32).eps * np.abs(sample.mean(axis=0)) > 0.01 * error
        return bool(blurred.any() and not is_constant(leaf[:, blurred].astype(float)).all())


def _gaps_filled(values: Floats) -> Floats:
    """With each column's mean in place of NaN and infinity, which say nothing of precision."""
    finite = np.isfinite(values)
    means = np.where(finite, values, 0).sum(axis=0) / np.maximum(finite.sum(axis=0), 1)
    return np.where(finite, values, means)
