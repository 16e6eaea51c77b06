"""What the readers of each kind of prediction share: the user's names, and reading cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jaxprob import tables
from jaxprob.tables import AmbiguousError, InputError, Table

GUESSES = ("pred", "prediction", "predicted", "pred_label", "y_pred", "predictions", "preds")
_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


@dataclass(frozen=True)
class Columns:
    """Names to use in place of the usual ones.

    Attributes:
        label: What happened.
        probs: One entry a model: a column, or what its classes' columns start with.
        logits: The same, for logits.
        positive: The label that a single column gives the probability of.
        weight: Sample weights.
        id: What matches rows across files. Separate several columns by commas.
        decimal: The decimal mark, where the values leave it open.
        confidence: The probability of the label that was predicted.
        preds: One entry a model: its predicted label or number.
        std: The standard deviation of a normal prediction.
        lower: The lower end of an interval.
        upper: Its upper end.
        coverage: The share that an interval should hold, where its columns' names do not say.
        kind: Whether predictions that are whole numbers are labels or numbers.
        scores: One entry a model: its mark for each item.
        lower_is_better: For those marks.
        model: What names the model, in a file with several one below another.
        cluster: What groups dependent rows.
        by: What to slice the results by.
    """

    label: str | None = None
    probs: Sequence[str] = ()
    logits: Sequence[str] = ()
    positive: str | None = None
    weight: str | None = None
    id: str | None = None
    decimal: Literal[".", ","] | None = None
    confidence: str | None = None
    preds: Sequence[str] = ()
    std: str | None = None
    lower: str | None = None
    upper: str | None = None
    coverage: float | None = None
    kind: Literal["labels", "numbers"] | None = None
    scores: Sequence[str] = ()
    lower_is_better: bool = False
    model: str | None = None
    cluster: str | None = None
    by: str | None = None


def refuse_rivals(table: Table, names: Sequence[str], what: str, options: str) -> NoReturn:
    """Raise, since several columns could be `what`."""
    rivals = " and ".join(names)
    raise InputError(f"{table.source}: {rivals} could each be {what}; name one with {options}")


def missing(table: Table, what: str, option: str) -> Any:
    """Raise, since no column is known to be `what`."""
    listed = ", ".join(table.frame.columns[:30])
    raise InputError(f"{table.source}: name the {what} with {option}; its columns are {listed}")


def canonical(names: pl.Series) -> pl.Series:
    """Spell classes one way: Cat is cat, and 1.0, TRUE and yes are 1."""
    lower = names.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\s_]+", " ")
    return lower.str.replace(r"^\+?(-?\d+)([.,]0*)?$", "$1").replace(_TRUTHS)


def numbers_in(table: Table, names: Sequence[str], columns: Columns) -> NDArray[np.float64]:
    """`(rows, names)` numbers, none of them missing."""
    frame = (
        table.frame.select(pl.selectors.by_name(names))
        if set(names) <= set(table.frame.columns)
        else None
    )
    if frame is None or not all(dtype.is_numeric() for dtype in frame.dtypes):
        frame = tables.numbers(table, names, decimal=columns.decimal).frame
    values = frame.to_numpy().astype(float, order="C")
    for column in np.flatnonzero(np.isnan(values).any(axis=0)).tolist():
        table.reject(pl.Series(np.isnan(values[:, column])), frame.to_series(column), "is missing")
    return values


def finite_numbers(table: Table, name: str, columns: Columns) -> NDArray[np.float64]:
    """One column, with no gap and no infinity."""
    values = numbers_in(table, [name], columns)[:, 0]
    table.reject(pl.Series(np.isinf(values)), table.column(name), "must be finite")
    return values


def numbers_if_any(table: Table, name: str, columns: Columns) -> pl.Series | None:
    """A column's numbers, with null for a blank, or None if it holds anything else."""
    try:
        return tables.numbers(table, [name], decimal=columns.decimal).frame.to_series()
    except AmbiguousError:
        raise
    except InputError:
        return None


def has_fractions(values: pl.Series | None) -> bool:
    """Whether these are numbers, and not all whole."""
    return values is not None and bool((values.fill_nan(None) % 1 > 0).any())


def present(table: Table, names: Sequence[str]) -> list[str]:
    """The table's spelling of each of `names` that it has."""
    return list(dict.fromkeys(filter(None, map(table.find, names))))
