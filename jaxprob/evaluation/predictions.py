"""Find the labels and predictions in users' files, and line the files up row by row."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import expit, softmax

from jaxprob import tables
from jaxprob._files import PathLike
from jaxprob._probabilities import valid_rows
from jaxprob.evaluation._files import read_table
from jaxprob.tables import InputError, Table

_LABELS = ("label", "labels", "y_true", "true_label", "truth", "target", "outcome", "y", "correct")
_PROBS = ("probs", "prob", "proba", "probability", "probabilities", "y_prob", "y_proba", "p")
_LOGITS = ("logits", "logit")
_GUESSES = ("pred", "prediction", "predicted", "pred_label", "y_pred")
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
        id: What matches rows across files.
        decimal: The decimal mark, where the values leave it open.
    """

    label: str | None = None
    probs: Sequence[str] = ()
    logits: Sequence[str] = ()
    positive: str | None = None
    weight: str | None = None
    id: str | None = None
    decimal: Literal[".", ","] | None = None


@dataclass(frozen=True)
class Predictions:
    """One model's forecasts, as arrays, lists or columns.

    Attributes:
        name: For display.
        probs: `(n,)` or `(n, k)`.
        labels: `(n,)` class numbers, or zeros and ones.
        weights: `(n,)`, or None.
        top_only: `probs` are confidences in a predicted label, and `labels` say if it was right.
    """

    name: str
    probs: Any
    labels: Any
    weights: Any = None
    top_only: bool = False


class _Source(NamedTuple):
    """A model's columns, with the class that each names ("" for none)."""

    name: str
    classes: dict[str, str]
    kind: Literal["probs", "logits", "confidence"]


def read_predictions(
    paths: Sequence[PathLike], columns: Columns | None = None
) -> list[Predictions]:
    """Read every model in CSV, Parquet, xlsx or npz files, with rows in the first file's order.

    Raises:
        InputError: Naming the file, the row and the cause.
    """
    columns, files = columns or Columns(), [Path(path) for path in paths]
    label_names = [columns.label] if columns.label else _LABELS
    others = [*columns.probs, *columns.logits, *_PROBS, *_LOGITS, "confidence"]
    found = _aligned([read_table(file, label_names, others) for file in files], columns.id)
    stems = [Path(file.name.removesuffix(".gz")).stem for file in files]
    names = stems if len(set(stems)) == len(stems) else list(map(str, files))
    weights = _weights(found[0], columns)
    models, truths = [], []
    for name, table in zip(names, found, strict=True):
        label = _first(table, label_names) or _missing(table, "labels", "--label")
        truth, sources = _canonical(table.text(label)), list(_sources(table, columns))
        if tables.fold(label) != "correct":
            truths.append(truth)
            advice = f"differs from {found[0].source}; give both the same order, or an id column"
            table.reject(truth != truths[0], table.text(label), advice)
        for source in sources:
            title = name if len(sources) == 1 else f"{name}: {source.name}"
            models.append(
                replace(_model(table, source, truth, columns), name=title, weights=weights)
            )
    return models


def _first(table: Table, names: Sequence[str]) -> str | None:
    return next(filter(None, map(table.find, names)), None)


def _missing(table: Table, what: str, option: str) -> Any:
    present = ", ".join(table.frame.columns[:30])
    raise InputError(f"{table.source}: name the {what} with {option}; its columns are {present}")


def _canonical(names: pl.Series) -> pl.Series:
    """Spell classes one way: Cat is cat, and 1.0, TRUE and yes are 1."""
    lower = names.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\s_]+", " ")
    return lower.str.replace(r"^\+?(-?\d+)([.,]0*)?$", "$1").replace(_TRUTHS)


def _aligned(found: list[Table], id_name: str | None) -> list[Table]:
    first = found[0]
    for table in found:
        if table.frame.height != first.frame.height:
            counts = f"{table.frame.height:,} rows, but {first.source} has {first.frame.height:,}"
            raise InputError(f"{table.source} has {counts}; models are compared on the same rows")
    if len(found) == 1 or not (id_name or all(table.find("id") for table in found)):
        return found
    wanted = first.text(id_name or "id")

    def reorder(table: Table) -> Table:
        ids = table.text(id_name or "id")
        if ids.equals(wanted):
            return table
        table.reject(ids.is_duplicated(), ids, "is repeated, so rows cannot be matched")
        table.reject(~ids.is_in(wanted.implode()), ids, f"is not in {first.source}")
        order = wanted.replace_strict(ids, range(len(ids)))
        return replace(table, frame=table.frame[order], rows=table.rows[order])

    return list(map(reorder, found))


def _weights(table: Table, columns: Columns) -> NDArray[np.float64] | None:
    if (name := columns.weight or table.find("sample_weight")) is None:
        return None
    weights = _values(table, [name], columns)[:, 0]
    usable = (weights >= 0) & (weights < np.inf)
    table.reject(pl.Series(~usable), table.column(name), "must be finite and not negative")
    return weights


def _sources(table: Table, columns: Columns) -> Iterator[_Source]:
    def named(names: Sequence[str], kind: Literal["probs", "logits"]) -> list[_Source]:
        return [_Source(name, _class_columns(table, name), kind) for name in names]

    if given := named(columns.probs, "probs") + named(columns.logits, "logits"):
        for source in given:
            if not source.classes:
                table.column(source.name)  # Raises, listing the columns.
        yield from given
    elif usual := [s for s in named(_PROBS, "probs") + named(_LOGITS, "logits") if s.classes]:
        yield usual[0]
    elif confidence := table.find("confidence"):
        yield _Source(confidence, {confidence: ""}, "confidence")
    else:
        _missing(table, "predictions", "--prob or --logit")


def _class_columns(table: Table, name: str) -> dict[str, str]:
    if exact := table.find(name):
        return {exact: ""}
    pattern = re.compile(re.escape(name) + r"(?:[\s_.:(\[-]\s*|(?=\d))(.+?)[)\]]?", re.IGNORECASE)
    found = [(c, match[1]) for c in table.frame.columns if (match := pattern.fullmatch(c))]
    # Ties go to the first class, which must not depend on how the columns were arranged.
    return dict(sorted(found, key=lambda pair: (len(pair[1]), pair[1].casefold())))


def _values(table: Table, names: Sequence[str], columns: Columns) -> NDArray[np.float64]:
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


def _model(table: Table, source: _Source, truth: pl.Series, columns: Columns) -> Predictions:
    names = list(source.classes)
    values = _values(table, names, columns)
    probs = values[:, 0] if len(names) == 1 else values
    if source.kind == "logits":
        with np.errstate(invalid="ignore"):
            probs = expit(probs) if len(names) == 1 else softmax(probs, axis=1)
    cause = "is not a probability; for logits, use --logit"
    if len(names) > 1:
        cause = "and the rest of its row must be in [0, 1] and sum to 1; for logits, use --logit"
    if source.kind == "logits":
        cause = "and the rest of its row must have a finite maximum"
    table.reject(pl.Series(~np.asarray(valid_rows(probs))), table.column(names[0]), cause)
    classes = _canonical(pl.Series(list(source.classes.values())))
    if len(names) > 1:
        if classes.is_duplicated().any():
            raise InputError(f"{table.source}: two of {', '.join(names)} name the same class")
        cause = f"has no column among {', '.join(names[:10])}"
        table.reject(~truth.is_in(classes.implode()), truth, cause)
        return Predictions(
            source.name, probs, truth.replace_strict(classes, range(len(names))).to_numpy()
        )
    top_only = source.kind == "confidence"
    if top_only and tables.fold(truth.name) != "correct":
        guess = _first(table, _GUESSES) or _missing(
            table, "event that `confidence` is for", "--prob"
        )
        labels = _canonical(table.text(guess)) == truth
    else:
        labels = _happened(table, truth, classes[0], columns.positive)
    return Predictions(source.name, probs, labels.to_numpy(), top_only=top_only)


def _happened(table: Table, truth: pl.Series, suffix: str, positive: str | None) -> pl.Series:
    seen = truth.unique(maintain_order=True).to_list()
    event = _canonical(pl.Series([positive]))[0] if positive else suffix
    if positive and event not in seen:
        raise InputError(f"{table.source}: no {truth.name} is {positive!r}; there are {seen[:10]}")
    if event not in seen:
        cause = "is not 0 or 1; name the event with --positive, or give a column for each class"
        table.reject(~truth.is_in(["0", "1"]), truth, cause)
        event = "0" if suffix == "0" else "1"
    return truth == event
