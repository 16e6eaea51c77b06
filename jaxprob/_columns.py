"""The columns of a table: their names, which a fit remembers, and their scales."""

from typing import Any

import numpy as np

from jaxprob._arrays import AnyArray, library

type Names = tuple[str, ...] | None
"""A frame's column names, or None for an array. In a record: `static(default=None)`."""

_ROUNDING = {np.dtype("float32"): 5e-7, np.dtype("float64"): 1e-13}
"""The share of a value by which arithmetic at each precision commonly misses it."""


def column_names(table: Any) -> Names:
    """The names of a pandas or polars frame's columns, or of the first in a list of frames."""
    if isinstance(table, list | tuple) and table:
        table = table[0]
    return tuple(map(str, table.columns)) if hasattr(table, "columns") else None


def by_name(table: Any, names: Names, name: str) -> Any:
    """Pick from a frame the columns that a fit was given, in their order then.

    Args:
        table: New rows, or a list of frames. Whatever has no names is returned as it is.
        names: `column_names` of the fit's table.
        name: What to call `table` in an error.
    """
    given = column_names(table)
    if names is None or given is None:
        return table
    if isinstance(table, list | tuple):
        return [by_name(frame, names, name) for frame in table]
    if given == names:
        return table
    numbered = tuple(map(str, range(len(names))))
    if numbered in (given, names) and set(given).isdisjoint(names):
        return table  # A frame made from an array has no names of its own.
    if absent := [column for column in names if column not in given]:
        raise ValueError(f"{name} lacks the columns {absent} of the fit; it has {list(given)}")
    if len(set(names)) < len(names) or any(given.count(column) > 1 for column in names):
        raise ValueError(f"{name} cannot be matched to the fit: two columns have one name")
    return table[[table.columns[given.index(column)] for column in names]]


def require_order(table: Any, names: Names, name: str) -> None:
    """Refuse a fit's columns in another order, where the result has a column for each."""
    given = column_names(table)
    if names and given and any(c in names and c != n for c, n in zip(given, names, strict=False)):
        raise ValueError(f"{name} must have the fit's columns in order, {names}; got {given}")


def is_constant(table: AnyArray, axis: int | tuple[int, ...] = 0) -> AnyArray:
    """Whether each column of floats has one value, but for rounding. NaN is passed over."""
    xp = library(table)
    values, gaps = xp.asarray(table), xp.isnan(xp.asarray(table))
    low = xp.where(gaps, np.inf, values).min(axis=axis)
    high = xp.where(gaps, -np.inf, values).max(axis=axis)
    constant: AnyArray = high - low <= _ROUNDING[table.dtype] * xp.maximum(abs(low), abs(high))
    return constant


def centre_and_scale(table: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Each column's mean and standard deviation, for `(rows - centre) / scale`.

    A constant column has an infinite scale, so that it has no effect, whatever new rows hold.
    """
    xp = library(table)
    values = xp.asarray(table)
    # About a row of the table, since a sum of values with a large offset loses their spread.
    shifted = values - values[0]
    constant = is_constant(table)
    spread = xp.sqrt(xp.where(constant, 1, shifted.var(axis=0)))
    return values[0] + shifted.mean(axis=0), xp.where(constant, np.inf, spread)
