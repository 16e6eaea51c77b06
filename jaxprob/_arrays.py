"""Conversion and checks for the arrays that public functions receive.

Bad shapes always raise. Bad values raise when they are known, and give NaN when they are traced,
so that one bad replicate does not sink a batch.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from numpy.typing import NDArray


class _Column(Protocol):
    def __array__(self) -> NDArray[Any]: ...


type ArrayLike = jax.typing.ArrayLike | Sequence[Any] | _Column
"""A NumPy or JAX array, a number, a list, or a pandas or polars column or frame."""

type AnyArray = Array | NDArray[Any]
"""An array left where the caller had it. Compiled functions accept either kind."""

type Floats = NDArray[Any]
"""Numbers on the host, in whatever precision they came."""


def as_array(
    values: ArrayLike, name: str, *, ndim: int | tuple[int, ...] | None = None, gaps: bool = False
) -> AnyArray:
    """Return `values` as a numeric array with one of the given ranks.

    Host data stay NumPy, at full precision: checks on them cost no dispatch, and an offset can be
    removed before JAX rounds them to float32. Only a NumPy array is borrowed, and `entry` sees that
    it is given back. None and pandas' NA become NaN.

    Args:
        values: What the caller gave.
        name: What to call it in an error.
        ndim: The ranks allowed.
        gaps: Whether NaN means a gap here. Masked entries then become NaN, and else are refused.
    """
    array: AnyArray
    if isinstance(values, Array):
        array = values
    else:
        try:
            values = _with_masks_joined(values)
            array = _on_host(values)
            if array.dtype == object:
                array = _numbers_in(array)
        except jax.errors.TracerArrayConversionError:
            array = jnp.asarray(values)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
        if array.dtype.kind in "cmMSTU" or array.dtype.names:
            raise ValueError(f"{name} must hold real numbers; got dtype {array.dtype}")
        if (hidden := _masked_entries(values)) is not None:
            if not gaps:
                require(~hidden, f"{name} must have no masked entries: drop or fill those rows")
            array = np.where(hidden, np.nan, array)
    ranks = (ndim,) if isinstance(ndim, int) else ndim
    if ranks is not None and array.ndim not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise ValueError(f"{name} must have {wanted} dimension(s); got shape {array.shape}")
    return array


def as_floats(
    values: ArrayLike, name: str, *, ndim: int | tuple[int, ...] | None = None, gaps: bool = False
) -> AnyArray:
    """Like `as_array`, with integers, booleans and half precision widened to a full float."""
    array = as_array(values, name, ndim=ndim, gaps=gaps)
    if array.dtype in (np.float32, np.float64):
        return array
    return array.astype(np.float32 if is_half(array) else float)


def is_half(array: AnyArray) -> bool:
    """Whether these are floats of under 32 bits, in which sums soon stop growing."""
    return bool(jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize < 4)


def is_literal(node: Any) -> bool:
    """Whether this is a list or tuple of numbers, or a list of those: one array, written out."""
    if not isinstance(node, list | tuple) or hasattr(node, "_fields") or not node:
        return False
    return np.isscalar(node[0]) or (isinstance(node, list) and is_literal(node[0]))


def is_missing(value: Any) -> bool:
    """Whether a cell is None, NaN or pandas' NA, which is neither equal nor unequal to itself."""
    equal = value == value
    return value is None or not (equal is True or equal is np.True_)


def _on_host(values: Any) -> NDArray[Any]:
    array = np.asarray(values)
    if not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder("="))
    return array if isinstance(values, np.ndarray | list | tuple) else array.copy()


def _numbers_in(cells: NDArray[Any]) -> NDArray[Any]:
    try:
        return cells.astype(float)
    except TypeError:
        return np.where(np.vectorize(is_missing, [bool])(cells), np.nan, cells).astype(float)


def _with_masks_joined(values: Any) -> Any:
    """A list of masked arrays as one, whose masks NumPy would otherwise drop."""
    nested = isinstance(values, list | tuple) and values and not np.isscalar(values[0])
    if nested and any(isinstance(item, np.ma.MaskedArray) for item in values):
        return np.ma.stack(values)
    return values


def _masked_entries(values: Any) -> NDArray[np.bool_] | None:
    """The mask of a NumPy masked array, if it hides anything."""
    hides = isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)
    return np.ma.getmaskarray(values) if hides else None


def as_cells(values: Any) -> NDArray[Any]:
    """An array of Python objects, in which a masked entry is None."""
    cells, hidden = np.array(values, object), _masked_entries(values)
    if hidden is not None:
        cells[hidden] = None
    return cells


def as_labels(values: Any, name: str) -> AnyArray:
    """Return labels of any type, such as groups' names, as an array that can be sorted."""
    if is_traced(values):
        return jnp.asarray(values)
    column, message = _on_host(values), f"{name} must not have a missing label"
    if (hidden := _masked_entries(values)) is not None:
        require(~hidden, message)
    if column.dtype == object:
        items = column.ravel().tolist()
        require(np.array([not is_missing(item) for item in items], bool), message)
        column = np.array(items).reshape(column.shape)
    return column.astype(str) if column.dtype.kind == "O" else column


def as_groups(values: Any, name: str, count: int) -> AnyArray:
    """`as_labels` for a column of `count` rows, none of them missing."""
    labels = as_labels(values, name)
    if labels.shape != (count,):
        raise ValueError(f"{name} must have shape ({count},), one for each row; got {labels.shape}")
    require(labels == labels, f"{name} must not have a missing label")
    return labels


def same_shape(**arrays: AnyArray) -> None:
    """Raise unless the arrays have one shape, so that `(n, 1)` never broadcasts against `(n,)`."""
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"shapes must match; got {shapes}")


def is_traced(*values: Any) -> bool:
    """Whether any leaf is being traced, so that its value is unknown."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(values))


def library(*values: Any) -> Any:
    """NumPy for known values, where it keeps float64 and compiles nothing; else `jax.numpy`."""
    return jnp if is_traced(*values) else np


def require(ok: AnyArray | np.bool_ | bool, message: str) -> Array | bool:
    """Raise, naming the first bad rows, if `ok` is known to be false anywhere.

    Returns:
        True, or a traced flag for `nan_unless`. Combine flags with `&`.
    """
    if isinstance(ok, Tracer):
        return jnp.all(ok)
    known = np.asarray(ok)
    if known.all():
        return True
    if known.ndim == 0:
        raise ValueError(message)
    rows = np.flatnonzero(~known.reshape(len(known), -1).all(axis=1))
    more = f" and {len(rows) - 5} more" if len(rows) > 5 else ""
    raise ValueError(f"{message}; see row {', '.join(map(str, rows[:5]))}{more}")


def require_finite(values: AnyArray, name: str) -> Array | bool:
    """`require` that there is no NaN or infinity."""
    return require(library(values).isfinite(values), f"{name} must be finite")


def require_codes(codes: AnyArray, name: str, count: int) -> Array | bool:
    """`require` whole numbers in `range(count)`: JAX would clamp others without complaint."""
    ok = (codes >= 0) & (codes < count)
    if jnp.issubdtype(codes.dtype, jnp.floating):
        ok &= codes == codes.round()
    return require(ok, f"{name} must be whole numbers from 0 to {count - 1}")


def check_level(level: float) -> None:
    """Raise unless `level` is a confidence level."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level}")


def epsilon(*arrays: AnyArray) -> float:
    """The relative rounding error of the coarsest of some float arrays."""
    return max(float(np.finfo(array.dtype).eps) for array in arrays)


def nan_unless[T](ok: Array | bool, result: T) -> T:
    """Replace the float leaves of `result` by NaN where the traced flag `ok` is false."""
    if ok is True:
        return result

    def mask(leaf: Array) -> Array:
        is_float = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.where(ok, leaf, jnp.nan) if is_float else leaf

    masked: T = jax.tree.map(mask, result)
    return masked


def padded_size(size: int, minimum: int = 8) -> int:
    """Round up to a power of two or 1.5 times one, so that growing data rarely recompile."""
    power = 1 << (max(size, minimum) - 1).bit_length()
    return power * 3 // 4 if max(size, minimum) <= power * 3 // 4 else power
