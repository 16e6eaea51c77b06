"""From users' files to models of the same rows, whatever kind of prediction they hold."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from jaxprob._files import PathLike
from jaxprob.evaluation import _items, _points
from jaxprob.evaluation._cells import (
    Columns,
    canonical,
    finite_numbers,
    has_fractions,
    missing,
    numbers_if_any,
    numbers_in,
    present,
    refuse_rivals,
)
from jaxprob.evaluation._files import read_table
from jaxprob.evaluation._inputs import same_numbers
from jaxprob.evaluation._pairing import ID, paired
from jaxprob.evaluation._probabilities import EVENT_SCORES, LOGITS, PROBS, read_probabilities
from jaxprob.evaluation.kinds import Model, Predictions, Regression
from jaxprob.tables import Table, fold

_LABELS = ("label", "labels", "y_true", "true_label", "truth", "target", "outcome", "y")
_RARER_LABELS = ("actual", "observed", "true", "y_test", "ground_truth", "gold")
_USUAL = (*PROBS, *LOGITS, *EVENT_SCORES, "confidence", *_points.POINTS, *_items.ITEMS)

type _Marks = dict[str, list[str]]


def read_predictions(paths: Sequence[PathLike], columns: Columns | None = None) -> list[Model]:
    """Read every model in some files of the same rows.

    Args:
        paths: CSV, JSON Lines, Parquet, xlsx or npz files.
        columns: Names to use in place of the usual ones.

    Returns:
        The models, for `compare`, with rows in the first file's order. Weights, clusters and
        slices are the first file's.

    Raises:
        InputError: Naming the file, the row and the cause.
    """
    columns = columns or Columns()
    found = _tables([Path(path) for path in paths], columns)
    marks = [_marks(table, columns) for table in found.values()]
    tables, pairing = _lined_up(list(found.values()), marks, columns)
    shared, notes = _shared_fields(tables[0], columns)
    models: list[Model] = []
    outcomes: list[tuple[Table, str, Model]] = []
    for name, table, own_marks in zip(found, tables, marks, strict=True):
        own: Sequence[Model] = [_items.read_scores(table, mark, columns) for mark in own_marks]
        if not own:
            label = _label(table, columns) or missing(table, "labels", "--label, or --score")
            own = _predictions(table, label, columns)
            outcomes += [(table, label, own[0])] * (fold(label) != "correct")
        for model in own:
            title = name if len(own) == 1 else f"{name}: {model.name}"
            if len(own) > 1 and len(found) == 1 and not isinstance(model, Predictions):
                title = model.name
            origin = filter(None, (f"{title}: {model.origin[0]}.", pairing, *notes))
            models.append(replace(model, name=title, origin=tuple(origin), **shared))
    for later in outcomes[1:]:
        _require_same_outcomes(outcomes[0], later)
    return models


def _tables(files: list[Path], columns: Columns) -> dict[str, Table]:
    """A table for each file, or for each model where a file has several one below another."""
    labels = [columns.label] if columns.label else [*_LABELS, "correct", *_RARER_LABELS]
    named = [*columns.probs, *columns.logits, *columns.preds, *columns.scores]
    others = [*named, *filter(None, (columns.confidence, columns.id)), *_USUAL, *_items.SCORES]
    stems = [Path(file.name.removesuffix(".gz")).stem for file in files]
    if len(set(files)) < len(files):
        raise ValueError("a file is named twice")
    found: dict[str, Table] = {}
    for file, stem in zip(files, stems, strict=True):
        name = stem if len(set(stems)) == len(stems) else str(file)
        table = read_table(file, labels, others)
        parts = _by_model(table, columns)
        start = f"{name}: " * (len(files) > 1)
        found |= {start + model: part for model, part in parts.items()} or {name: table}
    return found


def _by_model(table: Table, columns: Columns) -> dict[str, Table]:
    """Unasked, `model` splits a file only if rows recur under it: it may be a pump's model."""
    column = columns.model or table.find("model") or table.find("model_name")
    if not column or (not columns.model and column in (columns.by, columns.cluster)):
        return {}
    names = table.text(column, required=bool(columns.model))
    if not columns.model and not 1 < names.drop_nulls().n_unique() <= len(names) / 2:
        return {}
    parts = {
        name: replace(table.keep(names.eq_missing(name)), source=f"{table.source} ({name})")
        for name in names.drop_nulls().unique(maintain_order=True)
    }
    if not columns.model and not _repeat_the_rows(table, list(parts.values()), columns):
        return {}
    table.reject(names.is_null(), names, "is empty")
    return {name: replace(own, frame=own.frame.drop(names.name)) for name, own in parts.items()}


def _repeat_the_rows(table: Table, parts: list[Table], columns: Columns) -> bool:
    if columns.id or present(table, _items.ITEMS):
        key = _items.item_key(table, columns)
        return sum(part.frame[key].n_unique() for part in parts) > table.frame[key].n_unique()
    label = _label(table, columns)
    return label is not None and all(p.raw(label).equals(parts[0].raw(label)) for p in parts)


def _label(table: Table, columns: Columns) -> str | None:
    """The column of outcomes. `correct` is that only where there is no other."""
    if columns.label:
        return table.raw(columns.label).name
    found = next(
        filter(None, (present(table, n) for n in (_LABELS, ["correct"], _RARER_LABELS))), []
    )
    for other in found[1:]:
        if not canonical(table.text(other, required=False)).equals(canonical(table.text(found[0]))):
            refuse_rivals(table, found, "the outcome", "--label")
    return next(iter(found), None)


def _marks(table: Table, columns: Columns) -> _Marks:
    """Each model's columns of marks, if the table holds marks for items and not predictions."""
    if columns.scores:
        return _items.score_columns(table, columns)
    if columns.probs or columns.logits or columns.confidence or columns.preds or columns.kind:
        return {}
    if (label := _label(table, columns)) is None:
        return _items.score_columns(table, columns) or _items.models_side_by_side(table, columns)
    # Beside an outcome, only a pass or fail is a mark: a "score" there is a prediction.
    marks = _items.score_columns(table, columns, _items.PASSES)
    if not marks or has_fractions(numbers_if_any(table, label, columns)):
        return {}
    if read_probabilities(table, label, columns):
        return {}
    return _items.score_columns(table, columns) if fold(label) == "correct" else marks


def _lined_up(
    tables: list[Table], marks: list[_Marks], columns: Columns
) -> tuple[list[Table], str]:
    """The tables in one order, with a row for each item where they hold marks."""
    kept = filter(
        None, (columns.weight or "sample_weight", columns.cluster or "cluster", columns.by)
    )
    names = list(kept)
    # An item may be marked under each slice, as by several judges.
    sliced = columns.by if columns.by and all(table.find(columns.by) for table in tables) else None
    keys, gathered = set(), []
    for table, own in zip(tables, marks, strict=True):
        if own and (key := _items.item_key(table, columns)):
            if sliced and _varies_within(table, key, sliced):
                key = [*key, table.raw(sliced).name]
            keys.add(",".join(key))
        gathered.append(
            _items.by_item(table, own, key, present(table, names), columns) if own else table
        )
    return paired(gathered, keys.pop() if len(keys) == 1 and all(marks) else columns.id)


def _varies_within(table: Table, key: list[str], name: str) -> bool:
    both = list(dict.fromkeys([*key, table.raw(name).name]))
    return table.frame[both].n_unique() > table.frame[key].n_unique()


def _shared_fields(table: Table, columns: Columns) -> tuple[dict[str, Any], list[str]]:
    """The weights, clusters and slices, and a sentence on each."""
    fields, notes = {}, []
    if weight := columns.weight or table.find("sample_weight"):
        fields["weights"] = finite_numbers(table, weight, columns)
        table.reject(pl.Series(fields["weights"] < 0), table.column(weight), "must not be negative")
        notes.append(f"Weights are from {weight}.")
    if columns.by:
        fields["slices"] = table.text(columns.by, required=False).fill_null("(blank)").to_numpy()
        notes.append(f"Slices are from {columns.by}.")
    repeated = [
        name
        for name in table.frame.columns
        if re.search(ID, name) and 1 < table.raw(name).n_unique() < table.frame.height
    ]
    item = present(table, [columns.id] if columns.id else _items.ITEMS)[:1]
    cluster = (
        columns.cluster or table.find("cluster") or next((n for n in item if n in repeated), "")
    )
    if cluster:
        fields["clusters"] = table.text(cluster).rank("dense").to_numpy()
        notes.append(f"Rows with the same {cluster} are one cluster.")
    elif repeated:
        notes.append(f"Rows share values of {repeated[0]}: if those are related, use --cluster.")
    return fields, notes


def _predictions(table: Table, label: str, columns: Columns) -> Sequence[Model]:
    if columns.probs or columns.logits or columns.confidence:
        return read_probabilities(table, label, columns)
    if _points.predicts_numbers(table, label, columns):
        return _points.read_regressions(table, label, columns)
    if not (columns.preds or columns.kind) and (found := read_probabilities(table, label, columns)):
        return found
    points = _points.point_columns(table, columns)
    if not points:
        missing(table, "predictions", "--pred, --score, --prob or --logit")
    if _points.are_labels(table, label, points, columns):
        return [_points.read_labels(table, label, point, columns) for point in points]
    guesses = numbers_in(table, points, columns)
    is_event = canonical(table.text(label)).n_unique() <= 2
    if is_event and guesses.min() >= 0 and guesses.max() <= 1:
        return read_probabilities(table, label, replace(columns, probs=points))
    return _points.read_regressions(table, label, columns)


def _require_same_outcomes(
    first: tuple[Table, str, Model], later: tuple[Table, str, Model]
) -> None:
    (table, label, model), (other, other_label, other_model) = first, later
    if isinstance(model, Regression) and isinstance(other_model, Regression):
        differs = pl.Series(~same_numbers(other_model.targets, model.targets))
    else:
        differs = canonical(other.text(other_label)) != canonical(table.text(label))
    advice = f"differs from {table.source}; give both the same order, or an id column"
    other.reject(differs, other.text(other_label), advice)
