"""Find a classifier's probabilities in a table, and never pick among rivals unasked."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import expit, softmax

from jaxprob import tables
from jaxprob._probabilities import valid_rows
from jaxprob.evaluation._cells import (
    GUESSES,
    Columns,
    canonical,
    has_fractions,
    missing,
    numbers_if_any,
    numbers_in,
    present,
    refuse_rivals,
)
from jaxprob.evaluation.kinds import Predictions
from jaxprob.tables import InputError, Table

PROBS = ("probs", "prob", "proba", "probability", "probabilities", "y_prob", "y_proba", "p")
LOGITS = ("logits", "logit")
EVENT_SCORES = ("y_score", "y_scores", "y_pred_proba", "y_pred_prob", "pred_proba", "pred_prob")
_P_VALUE = r"(?i)p[\s_.-]val(ue)?s?"
# Columns that were saved from one another agree to about the digits that files keep.
_AGREEMENT = 2e-3


class _Source(NamedTuple):
    """A model's columns, with the class that each names ("" for none)."""

    name: str
    classes: dict[str, str]
    kind: Literal["probs", "logits", "confidence"]


def read_probabilities(table: Table, label: str, columns: Columns) -> list[Predictions]:
    """The models whose probabilities were named, or else the one under a usual name, if any."""
    truth = canonical(table.text(label))
    sources = _given_sources(table, columns)
    if not sources and (found := _usual_sources(table) or _rarer_sources(table, truth, columns)):
        sources = [_only_source(table, found, truth, columns)]
    return [
        replace(_model(table, source, truth, columns), origin=(_said(label, source),))
        for source in sources
    ]


def _said(label: str, source: _Source) -> str:
    names = list(source.classes)
    listed = ", ".join(names) if len(names) <= 4 else f"{names[0]} to {names[-1]}"
    what = {"probs": "probabilities", "logits": "logits", "confidence": "confidence"}[source.kind]
    return f"outcomes from {label}, {what} from {listed}"


def _given_sources(table: Table, columns: Columns) -> list[_Source]:
    def named(name: str, kind: Literal["probs", "logits", "confidence"]) -> _Source:
        classes = {} if table.find(name) else _class_columns(table, name)
        return _Source(name, classes or {table.raw(name).name: ""}, kind)

    return [
        *(named(name, "probs") for name in columns.probs),
        *(named(name, "logits") for name in columns.logits),
        *([named(columns.confidence, "confidence")] if columns.confidence else []),
    ]


def _usual_sources(table: Table) -> list[_Source]:
    found = []
    for name in (*PROBS, *LOGITS):
        kind: Literal["probs", "logits"] = "probs" if name in PROBS else "logits"
        classes = _class_columns(table, name)
        classes = {own: of for own, of in classes.items() if not re.fullmatch(_P_VALUE, own)}
        found += [_Source(name, classes, kind)] if classes else []
        found += [_Source(exact, {exact: ""}, kind)] if (exact := table.find(name)) else []
    if confidence := table.find("confidence"):
        found.append(_Source(confidence, {confidence: ""}, "confidence"))
    return found


def usual_columns(table: Table) -> set[str]:
    """The columns whose names are the usual ones for probabilities."""
    return {name for source in _usual_sources(table) for name in source.classes}


def _rarer_sources(table: Table, truth: pl.Series, columns: Columns) -> list[_Source]:
    """Columns under names that mean probabilities only where there are none of the usual ones."""
    seen = set(truth.unique())
    namings = [_class_columns(table, name) for name in (*EVENT_SCORES, "score", "scores", *GUESSES)]
    ending = re.compile(rf"(.+?)[\s_.-](?:{'|'.join(PROBS)}|score)", re.IGNORECASE)
    namings.append({c: match[1] for c in table.frame.columns if (match := ending.fullmatch(c))})
    namings.append(_named_after_classes(table, truth, columns))
    found = [
        _Source(next(iter(classes)), dict(sorted(classes.items(), key=_by_class)), "probs")
        for classes in namings
        if len(classes) > 1 and seen <= set(_spelled(classes.values()))
    ]
    found = found or [_Source(n, {n: ""}, "probs") for n in present(table, EVENT_SCORES)]
    # A decision function, unlike a probability, goes below zero.
    return [
        source._replace(kind="logits")
        if numbers_in(table, list(source.classes), columns).min() < -_AGREEMENT
        else source
        for source in found
    ]


def _named_after_classes(table: Table, truth: pl.Series, columns: Columns) -> dict[str, str]:
    """The columns that outcomes name, and those of classes that never came up if rows need them."""
    names, seen = table.frame.columns, set(truth.unique())
    named = [n for n, spelled in zip(names, _spelled(names), strict=True) if spelled in seen]
    if len(named) < max(len(seen), 2):
        return {}
    if not valid_rows(numbers_in(table, named, columns)).all():
        for name in [n for n in names if n not in named]:
            values = numbers_if_any(table, name, columns)
            if values is not None and has_fractions(values) and values.is_between(0, 1).all():
                named.append(name)
    return {name: name for name in named}


def _spelled(names: Iterable[str]) -> pl.Series:
    return canonical(pl.Series(list(names), dtype=pl.String))


def _only_source(table: Table, found: list[_Source], truth: pl.Series, columns: Columns) -> _Source:
    """The first of some sources. The others must say the same."""
    first, *others = found
    if not all(_agree(table, first, other, truth, columns) for other in others):
        names = [next(iter(s.classes)) + " (and the like)" * (len(s.classes) > 1) for s in found]
        refuse_rivals(table, names, "the predictions", "--prob, --logit or --confidence")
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
            ours, theirs = ours.max(1), numbers_in(table, [other.name], columns)[:, 0]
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
    for guess in present(table, GUESSES):
        values = table.text(guess).cast(pl.Float64, strict=False)
        if (values % 1 > 0).any():  # These are no labels, but may be a model's probabilities.
            if np.allclose(values, model.probs, rtol=0, atol=_AGREEMENT):
                return
            refuse_rivals(table, [name, guess], "the predictions", "--prob")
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
    return dict(sorted(found, key=_by_class))


def _by_class(pair: tuple[str, str]) -> tuple[int, str]:
    """Ties go to the first class, which must not depend on how the columns were arranged."""
    return len(pair[1]), pair[1].casefold()


def _model(table: Table, source: _Source, truth: pl.Series, columns: Columns) -> Predictions:
    names = list(source.classes)
    values = numbers_in(table, names, columns)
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
    classes = _spelled(source.classes.values())
    if len(names) > 1:
        if classes.is_duplicated().any():
            raise InputError(f"{table.source}: two of {', '.join(names)} name the same class")
        cause = f"has no column among {', '.join(names[:10])}"
        table.reject(~truth.is_in(classes.implode()), truth, cause)
        codes = truth.replace_strict(classes, range(len(names))).to_numpy()
        return Predictions(source.name, probs, codes, columns=tuple(names))
    top_only = source.kind == "confidence"
    if top_only and tables.fold(truth.name) != "correct":
        labels = _was_right(table, truth)
        if labels is None:
            labels = missing(table, f"event that {source.name} is for", "--prob")
    else:
        labels = _happened(table, truth, classes[0], columns.positive)
    return Predictions(
        source.name, probs, labels.to_numpy(), top_only=top_only, columns=tuple(names)
    )


def _was_right(table: Table, truth: pl.Series) -> pl.Series | None:
    """Whether each predicted label is the outcome, if the file says."""
    names = present(table, GUESSES)
    guesses = [canonical(table.text(name)) for name in names]
    if any(not guess.equals(guesses[0]) for guess in guesses):
        raise InputError(f"{table.source}: {' and '.join(names)} could each be the predicted label")
    if guesses:
        return guesses[0] == truth
    return canonical(table.text("correct")) == "1" if table.find("correct") else None


def _happened(table: Table, truth: pl.Series, suffix: str, positive: str | None) -> pl.Series:
    seen = truth.unique(maintain_order=True).to_list()
    event = canonical(pl.Series([positive]))[0] if positive else suffix
    if positive and event not in seen:
        raise InputError(f"{table.source}: no {truth.name} is {positive!r}; there are {seen[:10]}")
    if event not in seen:
        cause = "is not 0 or 1; name the event with --positive, or give a column for each class"
        table.reject(~truth.is_in(["0", "1"]), truth, cause)
        event = "0" if suffix == "0" else "1"
    return truth == event
