"""Guess which of a folder's files are which table, and what they call our columns."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from jaxprob import tables
from jaxprob.fleet.data.starter import names
from jaxprob.fleet.data.starter.sources import Candidate, numbered_alike
from jaxprob.tables import InputError, Table

_COLUMNS = {
    "assets": ("asset", "model", "station", "installed", "retired"),
    "sensors": ("asset", "time", "tag", "value", "quality", "flag"),
    "events": ("asset", "time", "event", "status", "component", "code", "flag"),
}
DATE_IN_NAME = r"\d{4}-?\d\d-?\d\d"
_NO_EVENT_DATE = ".*(install|status|creat|modif|updat|due|purchas|warrant|built|commission).*"


@dataclass(frozen=True)
class Guess:
    """One would-be table.

    Attributes:
        role: "assets", "sensors" or "events".
        columns: Its name for each of ours that it seems to have.
        table: Its rows or, of readings, a sample.
    """

    role: str
    source: Candidate
    columns: dict[str, str]
    table: Table

    @property
    def named(self) -> bool:
        """Whether it has our own name for its role."""
        return [tables.stem(path).lower() for path in self.source.paths] == [self.role]

    def cells(self, ours: str) -> pl.Series:
        """The distinct text in one of our columns, if the table has it."""
        return (
            self.distinct(self.columns[ours])
            if ours in self.columns
            else pl.Series([], dtype=pl.String)
        )

    def distinct(self, column: str) -> pl.Series:
        """The distinct text in one of its columns."""
        return self.table.text(column, required=False).drop_nulls().unique(maintain_order=True)

    def others(self) -> list[str]:
        """The columns that are none of ours."""
        taken = {*self.columns.values(), self.table.find("date")}
        return [name for name in self.table.frame.columns if name not in taken]


def survey(folder: Path, doubts: list[str]) -> list[Guess]:
    """At most one register, one table of readings and any logs. Our own names have no rivals."""
    guesses = [guess for source in numbered_alike(folder) for guess in _guesses(source)]
    guesses = _joined_readings(guesses, doubts)
    named = {guess.role for guess in guesses if guess.named}
    chosen = [guess for guess in guesses if guess.named or guess.role not in named]
    for role in ("assets", "sensors"):
        rivals = [guess for guess in chosen if guess.role == role]
        best = max(rivals, key=lambda g: (len(g.columns), len(g.table.rows)), default=None)
        chosen = [guess for guess in chosen if guess.role != role or guess is best]
    for guess in guesses:
        if not any(guess is own for own in chosen):
            doubts.append(f"{guess.source.name} looks like {guess.role} too, but is left out.")
    return _linked(chosen, doubts)


def _guesses(source: Candidate) -> list[Guess]:
    """One table or, if its files or sheets are unlike, each of those."""
    first = source.paths[0]
    try:
        if len(source.paths) > 1:
            ends = [_guesses(Candidate((path,))) for path in (first, source.paths[-1])]
            if any(len(own) != 1 for own in ends) or not _alike(ends[0][0], ends[1][0]):
                return [guess for path in source.paths for guess in _guesses(Candidate((path,)))]
        elif not source.sheets and first.is_file() and len(sheets := tables.sheet_names(first)) > 1:
            each = [guess for name in sheets for guess in _guesses(Candidate((first,), (name,)))]
            if not all(_alike(guess, each[0]) for guess in each):
                return each
        return _guess(source)
    except InputError:
        if tables.stem(first).lower() in _COLUMNS and not source.sheets:
            raise
        return []  # It may be notes, or some other stray.


def _alike(one: Guess, other: Guess) -> bool:
    return (one.role, one.columns) == (other.role, other.columns)


def _guess(source: Candidate) -> list[Guess]:
    table = source.sample()
    found = names.find_columns(table)
    if "time" not in found and (date := _date_of_event(source, table, found)):
        found["time"] = date
    if not (role := _role(source, table, found)):
        return []
    if role != "sensors":
        table = source.whole(list(found.values()))
    columns = {name: found[name] for name in _COLUMNS[role] if name in found}
    if role == "events" and columns.get("event") == columns.get("code"):
        is_alarms = names.meaning(names.EVENTS, source.name) == "alarm"
        columns.pop("event" if is_alarms else "code", None)
    return [Guess(role, source, columns, table)]


def _date_of_event(source: Candidate, table: Table, found: dict[str, str]) -> str | None:
    """In what is no register, the fullest column with a date's name."""
    repeats = "asset" in found and not table.raw(found["asset"]).is_unique().all()
    dates = [
        name
        for name in table.frame.columns
        if re.search("date|time", name.lower()) and not names.is_like(_NO_EVENT_DATE, name)
    ]
    is_log = repeats or names.is_like(names.LOG, source.name)
    return max(dates, key=lambda name: table.raw(name).count(), default=None) if is_log else None


def _role(source: Candidate, table: Table, found: dict[str, str]) -> str | None:
    if (stem := tables.stem(source.paths[0]).lower()) in _COLUMNS and not source.sheets:
        return stem
    if table.find("as_of"):  # A plan, or a simulation's truth.
        return None
    numeric = any(names.is_numeric(c) for c in table.frame if c.name not in found.values())
    daily = len(source.files) > 1 and re.search(DATE_IN_NAME, source.files[0].name)
    if "time" not in found and not daily:
        return "assets" if "asset" in found or _ids(table) else None
    if {"tag", "value"} <= found.keys() or ("flag" in found and numeric):
        return "sensors"
    if names.is_like(names.LOG, source.name) or (
        "asset" in found and found.keys() & {"event", "flag"}
    ):
        return "events"
    return "sensors" if numeric else None


def _ids(table: Table) -> list[str]:
    """The columns that could name a register's assets."""
    named = (c for c in table.frame if re.search("(id|no|number|name|tag)$", names.plain(c.name)))
    return [cells.name for cells in named if len(cells) > 1 and cells.is_unique().all()]


def _joined_readings(guesses: list[Guess], doubts: list[str]) -> list[Guess]:
    """Files or sheets of readings with the same columns are one table, whatever their names."""
    joined: dict[object, Guess] = {}
    for guess in guesses:
        is_part = guess.role == "sensors" and not guess.named
        key = frozenset(guess.table.frame.columns) if is_part else id(guess)
        if earlier := joined.get(key):
            paths = tuple(dict.fromkeys(earlier.source.paths + guess.source.paths))
            sheets = tuple(dict.fromkeys(earlier.source.sheets + guess.source.sheets))
            guess = replace(earlier, source=Candidate(paths, sheets))
        joined[key] = guess
    if len(joined) < len(guesses):
        doubts.append("all the files or sheets of readings with the same columns are one table.")
    return list(joined.values())


def _linked(guesses: list[Guess], doubts: list[str]) -> list[Guess]:
    """Where a name does not say which column is the asset, the values that tables share do."""
    register = next((guess for guess in guesses if guess.role == "assets"), None)
    if register is None:
        return guesses
    for guess in guesses:
        if guess is register or all("asset" in own.columns for own in (guess, register)):
            continue
        keys = [register.columns["asset"]] if "asset" in register.columns else _ids(register.table)
        columns = [guess.columns["asset"]] if "asset" in guess.columns else guess.others()
        matches = {
            (key, column): count
            for column in columns
            if len(cells := guess.distinct(column)) > 1
            for key in keys
            if 2 * (count := cells.is_in(register.distinct(key).implode()).sum()) > len(cells)
        }
        if matches:
            best = max(matches, key=lambda pair: matches[pair])
            register.columns["asset"], guess.columns["asset"] = best
            doubts.append(
                f"the asset is {best[0]} in {register.source.name} and {best[1]} in "
                f"{guess.source.name}, since their values match."
            )
    return [guess for guess in guesses if guess is not register or "asset" in register.columns]
