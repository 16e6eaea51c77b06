"""Guess which of a folder's files are which table, and what they call our columns."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from jaxprob import tables
from jaxprob.tables import InputError, Table

_THINGS = ("asset", "equipment", "machine", "pump", "unit", "device")
_ENDINGS = ("", "id", "no", "nr", "num", "number", "code", "tag", "name")
_MOMENTS = ("actualstart", "actualfinish", "start", "event", "failure", "completion", "reported")
# The likeliest first.
_NAMES = {
    "asset": [thing + ending for thing in _THINGS for ending in _ENDINGS],
    "time": ["time", "timestamp", "datetime", "date", "cycle", "cycles"]
    + [moment + ending for moment in _MOMENTS for ending in ("date", "time")]
    + ["actualstart", "actualfinish", "start", "completed", "reported"],
    "model": ["model", "makemodel", "modelno", "type", "make"],
    "station": ["station", "site", "plant", "facility", "location"],
    "installed": ["installed", "installdate", "installationdate", "commissioned", "inservice"],
    "event": ["event", "eventtype", "ordertype", "worktype", "wotype", "type", "activity", "code"],
    "status": ["status", "orderstatus", "wostatus", "systemstatus", "state"],
    "tag": ["tag", "tagname", "sensor", "point", "pointname", "signal", "parameter"],
    "value": ["value", "reading"],
    "quality": ["quality"],
}
_COLUMNS = {
    "assets": ("asset", "model", "station", "installed"),
    "sensors": ("asset", "time", "tag", "value", "quality"),
    "events": ("asset", "time", "event", "status"),
}
_MOST_PARTS = 30


class Guess(NamedTuple):
    """One file or folder of parts.

    Attributes:
        role: "assets", "sensors" or "events".
        columns: Its name for each of ours that it seems to have.
        table: Its first rows, with a row for every tag.
    """

    role: str
    path: Path
    columns: dict[str, str]
    table: Table

    @property
    def named(self) -> bool:
        """Whether it has our own name for its role."""
        return _stem(self.path) == self.role


def survey(folder: Path) -> list[Guess]:
    """What seems to be a table of ours. One that has our own name for it has no rivals."""
    guesses = []
    for path in sorted(folder.iterdir()):
        files = [f for f in tables.parts(path) if f.name.lower().endswith(tables.SUFFIXES)]
        if files and not path.name.startswith((".", "~$")):
            try:
                guesses += _guess(path, files)
            except InputError:
                if _stem(path) in _COLUMNS:  # Any other may be notes, or some other stray.
                    raise
    named = {guess.role for guess in guesses if guess.named}
    return [guess for guess in guesses if guess.named or guess.role not in named]


def plain(name: str) -> str:
    """A name's letters and digits alone."""
    return re.sub(r"\W", "", tables.fold(name))


def is_numeric(cells: pl.Series) -> bool:
    """Whether a fair share of the cells look like numbers, however they are spelled."""
    text = cells.head(1000).cast(pl.String, strict=False).drop_nulls()
    return 4 * text.str.contains(r"^\s*[-+]?[\d.,' ]+([eE][-+]?\d+)?$").sum() > len(text)


def _stem(path: Path) -> str:
    name = path.name.lower()
    return next((name.removesuffix(end) for end in tables.SUFFIXES if name.endswith(end)), name)


def _columns(table: Table) -> dict[str, str]:
    theirs = {plain(name): name for name in reversed(table.frame.columns)}
    found = {ours: [theirs[n] for n in names if n in theirs] for ours, names in _NAMES.items()}
    return {ours: names[0] for ours, names in found.items() if names}


def _guess(path: Path, files: list[Path]) -> list[Guess]:
    table = _sample(files[0])
    found = _columns(table)
    numeric = sum(is_numeric(c) for c in table.frame[:, :50] if c.name not in found.values())
    log = re.search("event|order|maint|fail|break|repair|servic", path.name.lower())
    if _stem(path) in _COLUMNS:
        role = _stem(path)
    elif "time" not in found:
        ours = table.find("as_of")  # A plan, or a simulation's truth.
        role = "assets" if "asset" in found and not ours else ""
    elif {"tag", "value"} <= found.keys():
        role = "sensors"
    elif "asset" in found and (log or "event" in found):
        role = "events"
    else:
        role = "sensors" if numeric else ""
    if role != "sensors":
        table = tables.read(files[0], expect=found.values())
    elif {"tag", "value"} <= found.keys():
        others = (_sample(file).frame for file in files[1:_MOST_PARTS])
        table = replace(table, frame=pl.concat([table.frame, *others], how="diagonal_relaxed"))
    columns = {name: found[name] for name in _COLUMNS.get(role, ()) if name in found}
    return [Guess(role, path, columns, table)] if role else []


def _sample(file: Path) -> Table:
    samples: list[Table] = []

    def enough(_: object = None) -> Table | None:
        return samples[0] if samples and "tag" not in _columns(samples[0]) else None

    def keep(table: Table) -> None:
        if not enough():
            tag = _columns(table).get("tag")
            wanted = table.raw(tag).is_first_distinct() if tag else table.rows < 1000
            samples.append(table.keep(wanted))

    expect = [name for names in _NAMES.values() for name in names]
    tables.read_in_pieces(file, keep, expect=expect, skip=enough)
    return Table(str(file), pl.concat(t.frame for t in samples), pl.concat(t.rows for t in samples))
