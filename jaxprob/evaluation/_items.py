"""Find the marks of items in a table, and gather each item's repeated samples into one row."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from jaxprob.evaluation._cells import (
    Columns,
    canonical,
    numbers_if_any,
    numbers_in,
    present,
    refuse_rivals,
)
from jaxprob.evaluation._pairing import ID, id_columns
from jaxprob.evaluation.kinds import Scores
from jaxprob.tables import Table

PASSES = ("correct", "is_correct", "passed", "pass", "success", "exact_match", "acc")
SCORES = (*PASSES, "score", "scores", "judge_score", "rating", "grade", "reward")
ITEMS = (
    *("question_id", "item_id", "problem_id", "prompt_id", "task_id", "doc_id", "example_id"),
    *("qid", "item", "id", "question", "prompt"),
)
_SUMMARY = r"(?i)^((grand |sub)?totals?|sum|mean|average|overall):?$"
_WORDS = dict.fromkeys(["pass", "passed", "correct", "c"], "1")
_WORDS |= dict.fromkeys(["fail", "failed", "incorrect", "wrong", "i"], "0")


def _sample_columns(table: Table, name: str) -> list[str]:
    """The column called `name`, or else its numbered ones, as a list of samples is spread."""
    numbered = re.compile(rf"{re.escape(name)}[\s_.-]?\d+", re.IGNORECASE)
    return present(table, [name]) or list(filter(numbered.fullmatch, table.frame.columns))


def score_columns(
    table: Table, columns: Columns, names: tuple[str, ...] = SCORES
) -> dict[str, list[str]]:
    """Each model's columns of marks: those named, else those under one of the usual `names`."""
    if columns.scores:
        return {n: _sample_columns(table, n) or [table.raw(n).name] for n in columns.scores}
    found = {name: own for name in names if (own := _sample_columns(table, name))}
    marks = [[_as_digits(table, name).to_list() for name in own] for own in found.values()]
    if any(other != marks[0] for other in marks[1:]):
        refuse_rivals(table, [own[0] for own in found.values()], "the score", "--score")
    return dict(list(found.items())[:1])


def models_side_by_side(table: Table, columns: Columns) -> dict[str, list[str]]:
    """A model for each column, if beside the items' names there are only passes and fails."""
    key = item_key(table, columns)
    given = present(table, list(filter(None, (columns.by, columns.cluster, columns.weight))))
    others = [name for name in table.frame.columns if name not in (*key, *given)]
    if key and all(_as_digits(table, name).drop_nulls().is_in(["0", "1"]).all() for name in others):
        return {name: [name] for name in others}
    return {}


def _as_digits(table: Table, name: str) -> pl.Series:
    return canonical(table.text(name, required=False)).replace(_WORDS)


def item_key(table: Table, columns: Columns) -> list[str]:
    """The columns that say which item a row is about, if any do."""
    if columns.id:
        return id_columns(table, columns.id)
    if usual := present(table, ITEMS):
        return usual[:1]
    # A run's id, which is the same in every row, names no item.
    others = [n for n in table.frame.columns if re.search(ID, n) and table.raw(n).n_unique() > 1]
    if len(others) > 1:
        refuse_rivals(table, others, "the item", "--id")
    return others


def by_item(
    table: Table, marks: dict[str, list[str]], key: list[str], kept: list[str], columns: Columns
) -> Table:
    """One row for each item, with a list of each model's marks, and the `kept` columns."""
    lists = [_marks(table, own, columns).alias(name) for name, own in marks.items()]
    named = [table.text(name, required=name in item_key(table, columns)) for name in key]
    if not named:
        return replace(table, frame=pl.DataFrame([*lists, *map(table.raw, kept)]))
    table.reject(named[0].str.contains(_SUMMARY), named[0], "is no item: remove that row")
    items = pl.DataFrame(named).select(pl.struct(pl.all()).rank("dense")).to_series()
    firsts = items.is_first_distinct()
    for cells in (table.column(name) for name in kept if name not in key):
        usual = items.replace_strict(items.filter(firsts), cells.filter(firsts))
        table.reject(cells.ne_missing(usual), cells, "differs from this item's first row")
    gathered = (
        pl.DataFrame(lists)
        .group_by(items.alias(""), maintain_order=True)
        .agg(pl.col(name).explode(empty_as_null=False, keep_nulls=False) for name in marks)
    )
    own = table.keep(firsts)
    return replace(own, frame=own.frame[list(dict.fromkeys(key + kept))].hstack(gathered[:, 1:]))


def _marks(table: Table, names: list[str], columns: Columns) -> pl.Series:
    """Each row's list of marks. Only among several samples may one be blank."""
    words = [name for name in names if numbers_if_any(table, name, columns) is None]
    table = replace(table, frame=table.frame.with_columns(_as_digits(table, n) for n in words))
    samples = []
    for name in names:
        given = table.column(name).is_not_null() | (len(names) == 1)
        values = np.full(len(given), np.nan)
        values[given.to_numpy()] = numbers_in(table.keep(given), [name], columns)[:, 0]
        table.reject(pl.Series(np.isinf(values)), table.column(name), "must be finite")
        samples.append(pl.Series(name, values, nan_to_null=True))
    marks = pl.DataFrame(samples).select(pl.concat_list(pl.all()).list.drop_nulls()).to_series()
    table.reject(marks.list.len() == 0, table.column(names[0]), "is missing")
    return marks


def read_scores(table: Table, name: str, columns: Columns) -> Scores:
    """One model's marks, from a table made by `by_item`."""
    lists = table.frame[name]
    counts = lists.list.len().to_numpy()
    scores = np.full((len(counts), counts.max()), np.nan)
    scores[np.arange(counts.max()) < counts[:, None]] = lists.explode(empty_as_null=False)
    said = f"scores from {name}"
    if counts.max() > 1:
        many = " to ".join(map(str, dict.fromkeys([counts.min(), counts.max()])))
        said += f", averaged over each item's {many} samples"
    return Scores(name, scores, columns.lower_is_better, origin=(said,))
