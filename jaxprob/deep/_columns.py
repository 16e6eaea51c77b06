"""From a raw table to a network's inputs: any units, gaps, and columns of text."""

import re
from collections import Counter
from typing import Any

import numpy as np

from jaxprob._arrays import AnyArray, Floats, as_cells, as_floats, is_missing, library, require
from jaxprob._columns import is_constant
from jaxprob._record import Record, static
from jaxprob._weights import on_host

_MOST_CATEGORIES, _KNOTS = 100, 128
_NUMBER = re.compile(r"[-+]?[\d.,]+")
_WAVES = np.array([2, 3, 4])


class Encoder(Record):
    """What was learned about the columns.

    A number enters standardised, with its tails compressed, and as its rank among the training
    values. Cosines of that rank let a network bend sharply where the data are dense.

    Attributes:
        names: A data frame's columns.
        categories: For each column of text, the values that get an indicator; else None.
        centre: The mean of each numeric column, indicators included.
        scale: Its standard deviation.
        gappy: Whether it had gaps, and so has an indicator of them.
        ranks: For those with over two values, `(2, knots)` standardised values and their ranks.
        constant: The numeric columns that never varied. They are left out of the fields above.
    """

    names: tuple[str, ...] | None = static()
    categories: tuple[tuple[str, ...] | None, ...] = static()
    centre: Floats
    scale: Floats
    gappy: tuple[bool, ...] = static()
    ranks: dict[int, Floats]
    constant: tuple[int, ...] = static(default=())

    def __call__(self, x: Any) -> AnyArray:
        """The `(n, inputs)` encoding, whose last `num_waves` columns are the cosines."""
        return self.expand(*self.standardise(x))

    def standardise(self, x: Any) -> tuple[AnyArray, AnyArray]:
        """The `(n, columns)` standardised numbers, which are 0 in a gap, and where the gaps are."""
        table = _numbers(_split(x, self.names), self.categories)
        table = table[:, np.delete(np.arange(table.shape[1]), list(self.constant))]
        xp = library(table, self)
        gaps, gappy = xp.isnan(table), np.array(self.gappy)
        require(~gaps | gappy, "x has a gap in a column that had none in training")
        z = xp.where(gaps & gappy, 0, (table - self.centre) / self.scale)
        return xp.where(xp.isinf(z), np.nan, z), gaps

    def expand(self, z: AnyArray, gaps: AnyArray) -> AnyArray:
        """The encoding of what `standardise` gives."""
        xp, gappy = library(z, self), np.array(self.gappy)
        ranks = [xp.interp(z[:, column], *knots) for column, knots in sorted(self.ranks.items())]
        waves = [0.7 * xp.cos(np.pi * _WAVES * rank[:, None]) for rank in ranks]
        parts = 3 * xp.arcsinh(z / 3), gaps[:, gappy], *(3.4 * (rank - 0.5) for rank in ranks)
        encoded: AnyArray = xp.column_stack([*parts, *waves])
        return encoded

    @property
    def num_waves(self) -> int:
        """How many inputs are cosines."""
        return len(_WAVES) * len(self.ranks)


def fit_encoder(x: Any) -> Encoder:
    """Learn an encoding, on the host and in float64, so that large offsets are harmless."""
    columns = _split(x, None)
    categories = tuple(_categories(name, column) for name, column in columns.items())
    numbers = np.asarray(_numbers(columns, categories), float)
    level = np.asarray(is_constant(numbers))
    constant = level & ~np.isnan(numbers).any(axis=0)
    constant[0] &= not constant.all()  # A network needs one input.
    table = np.ma.masked_invalid(numbers[:, ~constant])
    centre = table.mean(axis=0).filled(0)
    scale = np.where(level[~constant], np.inf, table.std(axis=0).filled(1))
    ranks = {}
    for index, column in enumerate(((table - centre) / scale).T):
        values = np.sort(column.compressed())
        knots = np.unique(
            values[np.linspace(0, len(values) - 1, min(len(values), _KNOTS), dtype=int)]
        )
        if len(knots) > 2:
            below = np.searchsorted(values, knots) + np.searchsorted(values, knots, side="right")
            ranks[index] = np.stack([knots, below / (2 * len(values))])
    names = tuple(columns) if hasattr(x, "columns") else None
    gappy = tuple(np.ma.getmaskarray(table).any(axis=0).tolist())
    return Encoder(
        names, categories, centre, scale, gappy, ranks, tuple(np.flatnonzero(constant).tolist())
    )


def _split(x: Any, names: tuple[str, ...] | None) -> dict[str, Any]:
    """Columns by name. A data frame's are picked out and ordered by `names`."""
    if hasattr(x, "columns"):
        columns: dict[str, Any] = {str(name): np.asarray(x[name]) for name in x.columns}
        if len(columns) < len(x.columns):
            raise ValueError(f"x has two columns of one name: {list(x.columns)}")
        if absent := [name for name in names or () if name not in columns]:
            raise ValueError(f"x lacks the columns {absent}")
        columns = {name: columns[name] for name in names or columns}
    else:
        is_plain = hasattr(x, "dtype") and not isinstance(x, np.ma.MaskedArray)
        table = on_host(x) if is_plain else as_cells(x)
        if table.ndim not in (1, 2):
            raise ValueError(f"x must be (rows, columns); got shape {table.shape}")
        columns = {
            str(i): column for i, column in enumerate(table.T if table.ndim == 2 else [table])
        }
    if not columns or not len(next(iter(columns.values()))):
        raise ValueError("x must have at least one row and one column")
    return columns


def _categories(name: str, column: Any) -> tuple[str, ...] | None:
    if column.dtype.kind not in "OU" or not any(isinstance(cell, str) for cell in column):
        return None
    counts = Counter(_texts(column).tolist())
    if len(counts) > max(len(column) / 2, 10):
        raise ValueError(
            f"column {name!r} is text with {len(counts)} different values in {len(column)} rows; "
            "drop it if it is an identifier, or convert it if it holds numbers or dates"
        )
    if sum(bool(_NUMBER.fullmatch(text)) for text in counts) > 10:
        others = [text for text in counts if not _NUMBER.fullmatch(text)][:3]
        raise ValueError(
            f"column {name!r} holds numbers as text (other cells: {others}); convert it, or put a "
            "letter before each value if they are categories"
        )
    return tuple(text for text, _ in counts.most_common(_MOST_CATEGORIES))


def _texts(column: Any) -> Floats:
    return np.array(["" if is_missing(cell) else str(cell).strip().casefold() for cell in column])


def _numbers(columns: dict[str, Any], categories: tuple[tuple[str, ...] | None, ...]) -> AnyArray:
    if len(columns) != len(categories):
        raise ValueError(
            f"x must have {len(categories)} column(s), as in training; got {len(columns)}"
        )
    parts = []
    for (name, column), known in zip(columns.items(), categories, strict=True):
        if known is not None:
            parts.append((_texts(column)[:, None] == np.array(known)).astype(float))
            continue
        parts.append(as_floats(column, f"column {name!r} of x", ndim=1))
        require(abs(parts[-1]) != np.inf, f"column {name!r} of x must not be infinite")
    table: AnyArray = library(parts).column_stack(parts)
    return table
