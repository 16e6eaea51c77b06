"""Users' own pytrees of data, and the precision that they need."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxprob._arrays import as_array, is_traced
from jaxprob._kernel import in_float64

_SAMPLE_ROWS = 1024


def as_tree(data: Any, name: str) -> Any:
    """Convert each leaf to an array. A list of numbers, or of such lists, is one leaf."""

    def is_literal(node: Any) -> bool:
        if not isinstance(node, list | tuple) or hasattr(node, "_fields") or not node:
            return False
        return np.isscalar(node[0]) or (isinstance(node, list) and is_literal(node[0]))

    return jax.tree.map(lambda leaf: as_array(leaf, name), data, is_leaf=is_literal)


def at_needed_precision[T](function: Callable[..., T], *args: Any) -> T:
    """Call `function`, in float64 if float32 would blur host data. The result is then NumPy."""
    blurred = not is_traced(args) and any(map(needs_float64, jax.tree.leaves(args)))
    return in_float64(function, *args) if blurred else function(*args)


def needs_float64(leaf: Any) -> bool:
    """Whether this is host data whose sums or differences float32 would blur."""
    if not isinstance(leaf, np.ndarray) or leaf.itemsize < 8 or leaf.ndim == 0 or leaf.size == 0:
        return False
    with np.errstate(invalid="ignore", over="ignore"):
        largest = max(-float(leaf.min()), float(leaf.max()))
        # Sums of whole numbers wrap around, and squares of floats leave float32's range.
        if leaf.dtype.kind in "iu" and largest >= 2**31 / len(leaf):
            return True
        if largest > 1e15 or 0 < largest < 1e-15:
            return True
        sample = leaf[:: len(leaf) // _SAMPLE_ROWS | 1]
        error = sample.std(axis=0) / len(leaf) ** 0.5
        blurred = np.finfo(np.float32).eps * np.abs(sample.mean(axis=0)) > 0.01 * error
        return bool(blurred.any() and (np.ptp(leaf[:, blurred], axis=0) > 0).any())
