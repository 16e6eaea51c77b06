"""Checks on the columns that describe one set of points."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_array,
    as_floats,
    as_labels,
    is_traced,
    library,
    require,
    require_finite,
)
from jaxprob._blocks import on_device
from jaxprob._kernel import is_small
from jaxprob._probabilities import require_probs

type Names = tuple[Hashable, ...]


class Rows:
    """Converts columns, holds them to one length and blanks their masked rows.

    Attributes:
        mask: Which rows count, or None for all.
        ok: True, or a traced flag that is false if any value was bad.
    """

    def __init__(self, mask: ArrayLike | None = None, *, single: bool = False) -> None:
        """`single` also admits one point with no row axis, as under `vmap`."""
        self.ok: Array | bool = True
        self.mask: AnyArray | None = None
        self._ranks = (0, 1) if single else (1,)
        self._shapes: dict[str, tuple[int, ...]] = {}
        if mask is not None:
            self.mask = self.flags(mask, "mask")

    def require(self, ok: AnyArray | np.bool_ | bool, message: str) -> None:
        """Raise if `ok` is known to be false; otherwise remember it."""
        self.ok &= require(ok, message)

    def flags(self, values: ArrayLike, name: str) -> AnyArray:
        """A column of booleans."""
        flags = self._align(as_array(values, name, ndim=self._ranks), name, blank=False)
        if flags.dtype != bool:
            self.require((flags == 0) | (flags == 1), f"{name} must be true or false")
        return flags.astype(bool)

    def floats(self, values: ArrayLike, name: str, *, finite: bool = True) -> AnyArray:
        """A column of numbers, never NaN."""
        array = self._align(as_floats(values, name, ndim=self._ranks), name, blank=1.0)
        if finite:
            self.ok &= require_finite(array, name)
        elif is_traced(array) or np.isnan(np.asarray(array).min(initial=0)):
            self.require(array == array, f"{name} must not be NaN")
        return array

    def table(self, values: AnyArray, name: str, *, blank: float = 0.0) -> AnyArray:
        """An array with one more axis, such as classes, after the rows."""
        return self._align(values, name, blank=blank, columns=True)

    def positive(self, values: ArrayLike, name: str) -> AnyArray:
        """A column of finite numbers above zero."""
        array = self.floats(values, name)
        self.require(array > 0, f"{name} must be positive")
        return array

    def weights(self, values: ArrayLike | None, name: str = "weights") -> AnyArray | None:
        """An optional column of finite numbers, none below zero."""
        if values is None:
            return None
        array = self.floats(values, name)
        self.require(array >= 0, f"{name} must not be negative")
        return array

    def probabilities(self, values: ArrayLike, name: str, *, binary: bool) -> AnyArray:
        """Class probabilities. `binary` ones are those of class 1, and gain a column for 0."""
        probs: AnyArray
        if binary:
            event = self.floats(values, name)
            probs = library(event).stack([1 - event, event], axis=-1)
        else:
            probs = as_floats(values, name, ndim=tuple(rank + 1 for rank in self._ranks))
            if probs.shape[-1] < 2:
                raise ValueError(f"{name} must have at least 2 classes; got shape {probs.shape}")
            probs = self.table(probs, name, blank=1 / probs.shape[-1])
        probs = probs if is_small(probs) else on_device(probs)
        self.ok &= require_probs(probs if probs.ndim == 2 else probs[None], name)
        return probs

    def codes(self, values: Any, name: str, names: Names) -> AnyArray:
        """The position in `names` of each value of a column."""
        column = self._align(_as_labels(values, name), name, blank=None)
        if column.ndim not in self._ranks:
            raise ValueError(f"{name} must have 1 dimension; got shape {column.shape}")
        codes: AnyArray
        if column.dtype.kind == "i" and names == tuple(range(len(names))):
            codes = column
        elif is_traced(column):
            known = as_array(names, f"the possible {name}, under a JAX transformation,")
            matches = jnp.asarray(column)[..., None] == known
            codes = (matches * jnp.arange(1, len(names) + 1)).sum(axis=-1) - 1
        else:
            position = {label: code for code, label in enumerate(names)}
            seen, places = np.unique(column, return_inverse=True)
            codes = np.array([position.get(label, -1) for label in seen.tolist()], np.int32)[places]
        codes = self.blank(codes, 0)
        self.require((codes >= 0) & (codes < len(names)), f"{name} must be among {brief(names)}")
        return codes.astype(np.int32)

    def groups(
        self, values: Any, num_groups: int | None, name: str = "groups"
    ) -> tuple[AnyArray | None, Names | None]:
        """Codes and names of optional groups: `range(num_groups)`, or else the values seen."""
        if values is None:
            return None, None
        column = self._align(_as_labels(values, name), name, blank=None)
        if num_groups is not None:
            names: Names = tuple(range(num_groups))
        elif is_traced(column):
            raise ValueError(f"under jit or vmap, give num_{name}, and {name} as codes from 0")
        else:
            kept = column if self.mask is None or is_traced(self.mask) else column[self.mask]
            names = _distinct(kept)
        if not names:
            raise ValueError("there must be at least one group")
        return self.codes(column, name, names), names

    def blank(self, array: AnyArray, filler: float) -> AnyArray:
        """Overwrite the masked rows, so that they pass checks and spoil no gradient."""
        if self.mask is None:
            return array
        mask = self.mask[:, None] if array.ndim == 2 else self.mask
        blanked: AnyArray = library(array, mask).where(mask, array, filler)
        return blanked

    def _align(self, array: Any, name: str, *, blank: Any, columns: bool = False) -> AnyArray:
        self._shapes[name] = array.shape[:-1] if columns else array.shape
        if len(set(self._shapes.values())) > 1:
            shapes = ", ".join(f"{name} {shape}" for name, shape in self._shapes.items())
            raise ValueError(f"rows must match; got {shapes}")
        if is_small(array):
            array = np.asarray(array)  # Checks in JAX would compile once for each length.
        aligned: AnyArray = array if blank is None else self.blank(array, blank)
        return aligned


def class_names(classes: Sequence[Hashable] | ArrayLike | None, count: int) -> Names:
    """The label of each of `count` columns: `classes`, or else 0, 1, ..."""
    names = tuple(range(count) if classes is None else _as_labels(classes, "classes").tolist())
    if len(names) != count or len(set(names)) != count:
        raise ValueError(f"classes must name each of the {count} columns once; got {brief(names)}")
    return names


def brief(names: Sequence[Hashable]) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more


def _distinct(column: AnyArray) -> Names:
    """The sorted values of a known column, NaN left out."""
    if column.dtype.kind == "i" and column.size and 0 <= column.min() <= column.max() < 2**16:
        return tuple(np.flatnonzero(np.bincount(column)).tolist())  # Quicker than sorting.
    return tuple(label for label in np.unique(column).tolist() if label == label)


def _as_labels(values: Any, name: str) -> AnyArray:
    column = as_labels(values, name)
    # Names are Python values, as which times in nanoseconds would become bare integers.
    return column.astype(str) if column.dtype.kind == "M" else column
