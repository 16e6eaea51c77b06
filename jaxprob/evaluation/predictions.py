"""Find the labels and predictions in users' files, and never pick among rivals unasked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import expit, softmax

from jaxprob import tables
from jaxprob._files import PathLike
from jaxprob._probabilities import valid_rows
from jaxprob.evaluation._files import read_table
from jaxprob.evaluation._pairing import paired
from jaxprob.tables import InputError, Table

_LABELS = ("label", "labels", "y_true", "true_label", "truth", "target", "outcome", "y", "correct")
_PROBS = ("probs", "prob", "proba", "probability", "probabilities", "y_prob", "y_proba", "p")
_LOGITS = ("logits", "logit")
_GUESSES = ("pred", "prediction", "predicted", "pred_label", "y_pred")
_P_VALUE = r"(?i)p[\s_.-]val(ue)?s?"
# Columns that were saved from one another agree to about the digits that files keep.
_AGREEMENT = 2e-3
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
        confidence: The probability of the label that was predicted.
    """

    label: str | None = None
    probs: Sequence[str] = ()
    logits: Sequence[str] = ()
    positive: str | None = None
    weight: str | None = None
    id: str | None = None
    decimal: Literal[".", ","] | None = None
    confidence: str | None = None


@dataclass(frozen=True)
class Predictions:
    """One model's forecasts, as arrays, lists or columns.

    Attributes:
        name: For display.
        probs: `(n,)` or `(n, k)`.
        labels: `(n,)` class numbers, or zeros and ones.
        weights: `(n,)`, or None.
        top_only: `probs` are confidences in a predicted label, and `labels` say if it was right.
        origin: Sentences on which columns were read, and how the rows were paired.
    """

    name: str
    probs: Any
    labels: Any
    weights: Any = None
    top_only: bool = False
    origin: tuple[str, ...] = ()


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
    others = [
        *columns.probs,
        *columns.logits,
        *_PROBS,
        *_LOGITS,
        columns.confidence or "confidence",
    ]
    found, pairing = paired([read_table(file, label_names, others) for file in files], columns.id)
    stems = [Path(file.name.removesuffix(".gz")).stem for file in files]
    names = stems if len(set(stems)) == len(stems) else list(map(str, files))
    weight = columns.weight or found[0].find("sample_weight")
    weights = _weights(found[0], weight, columns) if weight else None
    weighting = f"Weights are from {weight}." if weight else ""
    models, truths = [], []
    for name, table in zip(names, found, strict=True):
        label = _label(table, label_names)
        truth = _canonical(table.text(label))
        sources = _given_sources(table, columns) or [_usual_source(table, truth, columns)]
        if tables.fold(label) != "correct":
            truths.append(truth)
            advice = f"differs from {found[0].source}; give both the same order, or an id column"
            table.reject(truth != truths[0], table.text(label), advice)
        for source in sources:
            title = name if len(sources) == 1 else f"{name}: {source.name}"
            model = _model(table, source, truth, columns)
            origin = f"{title}: {_said(label, source)}.", pairing, weighting
            models.append(
                replace(model, name=title, weights=weights, origin=tuple(filter(None, origin)))
            )
    return models


def _said(label: str, source: _Source) -> str:
    names = list(source.classes)
    listed = ", ".join(names) if len(names) <= 4 else f"{names[0]} to {names[-1]}"
    what = {"probs": "probabilities", "logits": "logits", "confidence": "confidence"}[source.kind]
    return f"outcomes from {label}, {what} from {listed}"


def _label(table: Table, names: Sequence[str]) -> str:
    """The column of outcomes. `correct` is that only where there is no other."""
    found = list(filter(None, map(table.find, names))) or _missing(table, "labels", "--label")
    first, *others = [name for name in found if tables.fold(name) != "correct"] or found
    for other in others:
        if not _canonical(table.text(other, required=False)).equals(_canonical(table.text(first))):
            _refuse_rivals(table, [first, *others], "the outcome", "--label")
    return str(first)


def _refuse_rivals(table: Table, names: Sequence[str], what: str, options: str) -> NoReturn:
    rivals = " and ".join(names)
    raise InputError(f"{table.source}: {rivals} could each be {what}; name one with {options}")


def _missing(table: Table, what: str, option: str) -> Any:
    present = ", ".join(table.frame.columns[:30])
    raise InputError(f"{table.source}: name the {what} with {option}; its columns are {present}")


def _canonical(names: pl.Series) -> pl.Series:
    """Spell classes one way: Cat is cat, and 1.0, TRUE and yes are 1."""
    lower = names.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\s_]+", " ")
    return lower.str.replace(r"^\+?(-?\d+)([.,]0*)?$", "$1").replace(_TRUTHS)


def _weights(table: Table, name: str, columns: Columns) -> NDArray[np.float64]:
    weights = _values(table, [name], columns)[:, 0]
    usable = (weights >= 0) & (weights < np.inf)
    table.reject(pl.Series(~usable), table.column(name), "must be finite and not negative")
    return weights


def _given_sources(table: Table, columns: Columns) -> list[_Source]:
    def named(name: str, kind: Literal["probs", "logits", "confidence"]) -> _Source:
        classes = {} if table.find(name) else _class_columns(table, name)
        return _Source(name, classes or {table.raw(name).name: ""}, kind)

    return [
        *(named(name, "probs") for name in columns.probs),
        *(named(name, "logits") for name in columns.logits),
        *([named(columns.confidence, "confidence")] if columns.confidence else []),
    ]


def _usual_source(table: Table, truth: pl.Series, columns: Columns) -> _Source:
    """The predictions under a usual name. Any others under such names must say the same."""
    found = []
    for name in (*_PROBS, *_LOGITS):
        kind: Literal["probs", "logits"] = "probs" if name in _PROBS else "logits"
        classes = _class_columns(table, name)
        classes = {own: of for own, of in classes.items() if not re.fullmatch(_P_VALUE, own)}
        found += [_Source(name, classes, kind)] if classes else []
        found += [_Source(exact, {exact: ""}, kind)] if (exact := table.find(name)) else []
    if confidence := table.find("confidence"):
        found.append(_Source(confidence, {confidence: ""}, "confidence"))
    first, *others = found or _missing(table, "predictions", "--prob or --logit")
    if not all(_agree(table, first, other, truth, columns) for other in others):
        names = [next(iter(s.classes)) + " (and the like)" * (len(s.classes) > 1) for s in found]
        _refuse_rivals(table, names, "the predictions", "--prob, --logit or --confidence")
    if len(first.classes) == 1 and first.kind == "probs" and tables.fold(truth.name) != "correct":
        _require_event_probability(table, first, truth, columns)
    return first


def _agree(
    table: Table, first: _Source, other: _Source, truth: pl.Series, columns: Columns
) -> bool:
    def of_each_class(source: _Source) -> NDArray[np.float64]:
        probs: NDArray[np.float64] = _model(table, source, truth, columns).probs
        return np.column_stack([1 - probs, probs]) if probs.ndim == 1 else probs

    ours = of_each_class(first)
    try:
        if other.kind == "confidence":
            ours, theirs = ours.max(1), _values(table, [other.name], columns)[:, 0]
        else:
            theirs = of_each_class(other)
    except InputError:
        return False
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=_AGREEMENT)


def _require_event_probability(
    table: Table, source: _Source, truth: pl.Series, columns: Columns
) -> None:
    """An event's probability gives the predicted labels at a threshold. A confidence does not."""
    if (right := _was_right(table, truth)) is None:
        return
    (name,), model = source.classes, _model(table, source, truth, columns)
    for guess in filter(None, map(table.find, _GUESSES)):
        values = table.text(guess).cast(pl.Float64, strict=False)
        if (values % 1 > 0).any():  # These are no labels, but may be a model's probabilities.
            if np.allclose(values, model.probs, rtol=0, atol=_AGREEMENT):
                return
            _refuse_rivals(table, [name, guess], "the predictions", "--prob")
    foreseen = model.labels == right.to_numpy()
    highest_no, lowest_yes = (
        model.probs[~foreseen].max(initial=0),
        model.probs[foreseen].min(initial=1),
    )
    if highest_no > lowest_yes + _AGREEMENT or (highest_no and model.probs.min() >= 0.5):
        raise InputError(
            f"{table.source}: {name} does not match the predicted labels as the probability of the "
            f"event; use --confidence {name} if it is that of the predicted label, or --prob {name}"
        )


def _class_columns(table: Table, name: str) -> dict[str, str]:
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
        labels = _was_right(table, truth)
        if labels is None:
            labels = _missing(table, f"event that {source.name} is for", "--prob")
    else:
        labels = _happened(table, truth, classes[0], columns.positive)
    return Predictions(source.name, probs, labels.to_numpy(), top_only=top_only)


def _was_right(table: Table, truth: pl.Series) -> pl.Series | None:
    """Whether each predicted label is the outcome, if the file says."""
    names = list(filter(None, map(table.find, _GUESSES)))
    guesses = [_canonical(table.text(name)) for name in names]
    if any(not guess.equals(guesses[0]) for guess in guesses):
        raise InputError(f"{table.source}: {' and '.join(names)} could each be the predicted label")
    if guesses:
        return guesses[0] == truth
    return _canonical(table.text("correct")) == "1" if table.find("correct") else None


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
