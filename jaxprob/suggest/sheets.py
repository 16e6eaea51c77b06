"""Sheets of results, and tables of candidates."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl

from jaxprob import bayesopt, tables
from jaxprob.bayesopt._parameters import Parameter
from jaxprob.suggest.settings import Candidates, Settings
from jaxprob.tables import InputError, Table

_FAILED = r"(?i)^fail(ed|ure)?$"
_NOT_APPLICABLE = r"(?i)^([-\u2013\u2014]|n/?a)$"
_SUMMARY = r"(?i)^\s*((grand |sub)?totals?|sum|mean|average):?\s*$"
_WORDS = {True: ("true", "yes", "1"), False: ("false", "no", "0")}


class Run(NamedTuple):
    """One row of a sheet. A blank cell is None."""

    place: str
    params: dict[str, Any]
    outcomes: dict[str, float | None]
    stds: dict[str, float | None]
    failed: bool

    @property
    def state(self) -> Literal["complete", "failed", "pending"]:
        """A run is under way until it has every outcome, or has failed."""
        return (
            "failed" if self.failed else "pending" if None in self.outcomes.values() else "complete"
        )


def read_runs(table: Table, parameters: dict[str, Parameter], settings: Settings) -> list[Run]:
    """The rows that say anything about the parameters or the outcomes."""
    choices = {n: p for n, p in parameters.items() if isinstance(p, bayesopt.Categorical)}
    if (first := table.frame.columns[0]) not in map(table.find, choices):
        cells = table.frame[first].cast(pl.String)
        table.reject(cells.str.contains(_SUMMARY), cells, "is not a run; move it to another sheet")
    optional = [name for name, p in parameters.items() if p.when and name not in choices]
    table, _ = _blanked(table, optional, _NOT_APPLICABLE)
    table, failures = _blanked(table, settings.outcomes, _FAILED)
    stds = {name: f"{name}_std" for name in settings.objectives if table.find(f"{name}_std")}
    numeric = [*(n for n in parameters if n not in choices), *settings.outcomes, *stds.values()]
    frame = tables.numbers(table, numeric, decimal=settings.decimal).frame.fill_nan(None)
    for name in numeric:
        table.reject(frame[name].is_infinite(), table.column(name), "is not a number")
    columns = {name: frame[name].to_list() for name in numeric}
    columns |= {n: _chosen(table, n, p.choices, settings.decimal) for n, p in choices.items()}
    runs = []
    for i, (number, failed) in enumerate(zip(table.rows, failures.iter_rows(), strict=True)):
        row = {name: column[i] for name, column in columns.items()}
        if any(failed) or any(cell is not None for cell in row.values()):
            params = {name: row[name] for name in parameters}
            outcomes = {name: row[name] for name in settings.outcomes}
            known = {name: row[column] for name, column in stds.items()}
            runs.append(Run(f"{table.source}, row {number}", params, outcomes, known, any(failed)))
    return runs


class Catalogue:
    """A pool of candidates, each of which a sheet names by its key columns.

    Attributes:
        pool: For the optimiser.
        keys: The key columns, as choices.
    """

    def __init__(self, folder: Path, candidates: Candidates, settings: Settings) -> None:
        table = tables.read(folder / candidates.file, expect=candidates.key)
        # The pool may be a copy of the sheet, and what is measured must not describe a candidate.
        measured = {table.find(f"{n}{end}") for n in settings.outcomes for end in ("", "_std")}
        names = [name for name in table.frame.columns if name not in measured]
        columns = {name: _cells(table, name, settings.decimal) for name in names}
        key = [table.raw(name).name for name in candidates.key] or names
        self.pool = bayesopt.Pool(columns)
        self.keys: dict[str, Parameter] = {
            name: bayesopt.Categorical(list(dict.fromkeys(columns[name]))) for name in key
        }
        self._rows: dict[tuple[Any, ...], dict[str, Any]] = {}
        for number, cells in zip(table.rows, zip(*columns.values(), strict=True), strict=True):
            row = dict(zip(names, cells, strict=True))
            if self._rows.setdefault(tuple(row[name] for name in key), row) != row:
                raise InputError(f"{table.source}, row {number}: an earlier row has this {key}")

    def completed(self, run: Run) -> Run:
        """The run, with all of its candidate's columns."""
        if (row := self._rows.get(tuple(run.params.values()))) is None:
            raise InputError(f"{run.place}: the pool has no candidate {run.params}")
        return run._replace(params=row)


def _blanked(table: Table, names: list[str], words: str) -> tuple[Table, pl.DataFrame]:
    """The table without these words in the named columns, and where they were."""
    text = {name: table.text(name, required=False) for name in names}
    found = {name: cells.str.contains(words).fill_null(False) for name, cells in text.items()}
    kept = [table.raw(name).clone().scatter(found[name].arg_true(), None) for name in names]
    return replace(table, frame=table.frame.with_columns(kept)), pl.DataFrame(found)


def _cells(table: Table, name: str, decimal: Any) -> list[Any]:
    """Numbers if most cells look like them, so that a slip is refused, and otherwise text."""
    text = table.text(name)
    numeric = text.str.contains(r"^[-+\u2212]?[\d.,]+([eE][-+]?\d+)?$")
    if numeric.sum() <= len(text) / 2 or text.str.contains(r"^0\d+$").any():  # Or a code, as 007.
        return text.to_list()
    return tables.numbers(table, [name], decimal=decimal).frame[name].to_list()


def _chosen(table: Table, name: str, choices: Sequence[Any], decimal: Any) -> list[Any]:
    """Each cell as one of `choices`, whatever its case and spacing."""
    text = table.text(name, required=False)
    cells: list[Any] = text.to_list()
    if all(isinstance(c, int | float) and not isinstance(c, bool) for c in choices):
        cells = tables.numbers(table, [name], decimal=decimal).frame[name].to_list()
    found = {cell: _match(cell, choices) for cell in set(cells) - {None}}
    unknown = pl.Series(
        [cell is not None and found[cell] is None for cell in cells], dtype=pl.Boolean
    )
    shown = ", ".join(map(str, choices[:12])) + ", ..." * (len(choices) > 12)
    table.reject(unknown, text, f"is not one of {shown}")
    return [found.get(cell) for cell in cells]


def _match(cell: Any, choices: Sequence[Any]) -> Any:
    if cell in choices:
        return choices[choices.index(cell)]
    # We write an apostrophe before text that a spreadsheet would take for a formula.
    text = str(cell).removeprefix("'")
    for spelt in (str, str.casefold, tables.fold):
        alike = [c for c in choices if spelt(text) in map(spelt, _spellings(c))]
        if len(alike) == 1:
            return alike[0]
    return None


def _spellings(choice: Any) -> Sequence[str]:
    return _WORDS[choice] if isinstance(choice, bool) else [str(choice)]
