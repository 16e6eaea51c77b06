"""Covariates and grouping factors, encoded once so that new rows are encoded alike."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxprob._arrays import ArrayLike, as_floats, require, require_finite
from jaxprob._record import Record, static

type Columns = Mapping[str, ArrayLike]

UNSEEN = "(unseen)"
"""The last level of every factor. No training row has it, so it stands for a new group."""


class Design(Record):
    """The result of `design`.

    Attributes:
        covariates: `(rows, covariates)`, standardised.
        groups: For each factor, `(rows,)` codes.
        centres: `(covariates,)` what was subtracted, and `scales` what then divided.
        names: Of the covariates.
        labels: Each factor's name and its levels, as text.
    """

    covariates: Any
    groups: dict[str, Any]
    centres: Any
    scales: Any
    names: tuple[str, ...] = static()
    labels: tuple[tuple[str, tuple[str, ...]], ...] = static()

    @property
    def levels(self) -> dict[str, int]:
        """How many levels each factor has."""
        return {factor: len(labels) for factor, labels in self.labels}

    @property
    def coords(self) -> dict[str, tuple[str, ...]]:
        """Labels for the models' plates."""
        return {"covariate": self.names, **dict(self.labels)}


def design(
    covariates: Columns | None = None,
    groups: Columns | None = None,
    *,
    like: Design | None = None,
    rows: int | None = None,
) -> Design:
    """Standardise covariates and code groups.

    Args:
        covariates: Numeric columns by name: a dict, or a pandas or polars frame.
        groups: Columns of labels by name, likewise. Factors may be crossed; for a nested one,
            make its labels unique across its parents.
        like: The training rows' design, when these rows are new.
        rows: How many rows there are, if no column says.

    Examples:
        >>> seen = design({"age": [40, 60]}, {"ward": ["b", "a"]})
        >>> new = design({"age": [70]}, {"ward": ["c"]}, like=seen)
        >>> new.covariates.tolist(), new.groups["ward"].tolist(), new.coords["ward"]
        ([[2.0]], [2], ('a', 'b', '(unseen)'))
    """
    numbers = {
        n: np.asarray(as_floats(x, n, ndim=1), float) for n, x in _columns(covariates).items()
    }
    factors = {name: _levels(column, name) for name, column in _columns(groups).items()}
    lengths = {name: len(x) for name, x in numbers.items()} | {
        n: len(x[1]) for n, x in factors.items()
    }
    lengths |= {} if rows is None else {"rows": rows}
    if len(set(lengths.values())) != 1 or 0 in lengths.values():
        raise ValueError(f"the columns must have one length, above 0; got {lengths}")
    for name, column in numbers.items():
        require_finite(column, name)
    if like is not None and ({*like.names}, {*like.levels}) != ({*numbers}, {*factors}):
        wanted = f"covariates {list(like.names)} and groups {list(like.levels)}"
        raise ValueError(f"expected {wanted}; got {list(numbers)} and {list(factors)}")
    names = tuple(numbers) if like is None else like.names
    table = np.reshape([numbers[name] for name in names], (len(names), max(lengths.values()))).T
    if like is None:
        labels = tuple((factor, (*levels, UNSEEN)) for factor, (levels, _) in factors.items())
        scales = np.where(np.ptp(table, axis=0) > 0, table.std(0), 1)
        like = Design(None, {}, table.mean(0), scales, names, labels)
    codes = {}
    for factor, known in like.labels:
        (levels, own), place = factors[factor], {label: i for i, label in enumerate(known)}
        codes[factor] = np.array([place.get(label, len(known) - 1) for label in levels])[own]
    return like.replace(covariates=(table - like.centres) / like.scales, groups=codes)


def _columns(table: Any) -> dict[str, Any]:
    if table is None:
        return {}
    if not isinstance(table, Mapping) and not hasattr(table, "columns"):
        raise ValueError(
            f"expected columns by name, as a dict or a frame; got {type(table).__name__}"
        )
    return {str(name): table[name] for name in getattr(table, "columns", table)}


def _levels(column: ArrayLike, name: str) -> tuple[list[str], NDArray[Any]]:
    """The distinct labels as text, and each row's place among them."""
    values = np.asarray(column)
    if values.ndim != 1:
        raise ValueError(f"{name} must have 1 dimension; got shape {values.shape}")
    text = values.astype(str)
    if values.dtype.kind in "fOM":
        require(
            ~np.isin(text, ["nan", "None", "<NA>", "NaT"]), f"{name} must have a label in every row"
        )
    if values.dtype.kind == "f" and (values == values.round()).all():
        values = values.astype(int)  # So that 3.0 and 3 are one group.
    levels, codes = np.unique(text if values.dtype == object else values, return_inverse=True)
    return [str(level) for level in levels], codes
