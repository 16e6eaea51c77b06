"""Numbers as people write them: decimal commas, thousands marks and status text."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import polars as pl

from jaxprob.tables.table import AmbiguousError, Table

type DecimalMark = Literal[".", ","]

_MARKS: tuple[DecimalMark, ...] = (".", ",")


class Numbers(NamedTuple):
    """Float64 columns, null where a cell was blank, and a count of each status text."""

    frame: pl.DataFrame
    statuses: Counter[str]


def numbers(
    table: Table,
    names: Sequence[str],
    *,
    decimal: DecimalMark | None = None,
    allow_status: bool = False,
) -> Numbers:
    """Read columns as numbers.

    Args:
        table: The table.
        names: The columns, which keep these names in the result.
        decimal: The decimal mark. By default the values themselves must settle it.
        allow_status: Read text such as "Bad Input", NaN and infinity as missing.

    Raises:
        InputError: On a cell that is no number, or on a value like 1,234 that nothing settles.
    """
    cells, marks = {name: table.raw(name) for name in names}, {}
    for name, raw in cells.items():
        if not (raw.dtype.is_numeric() or raw.dtype == pl.Boolean):
            cells[name] = (text := raw.cast(pl.String)).cast(pl.Float64, strict=False)
            marks[name] = {decimal} if decimal else _marks(table, text, cells[name])
    statuses: Counter[str] = Counter()
    shown_anywhere = set().union(*marks.values())
    for name, own in marks.items():
        settled = own or shown_anywhere
        if "," not in settled and cells[name].null_count() == table.raw(name).null_count():
            continue
        text = table.column(name).cast(pl.String)
        cells[name] = _parse(table, text, settled)
        unread = text.is_not_null() & cells[name].is_null()
        if allow_status:
            words = text.filter(unread)
            status = words.filter(words.str.contains(r"^\D*$|^(\[-?\d+\])?\W*\p{L}{3}"))
            statuses.update(dict(status.value_counts(name="").rows()))
            unread &= len(status) < len(words) and ~text.is_in(status.implode())
        table.reject(unread, text, "is not a number")
    frame = pl.DataFrame({name: column.cast(pl.Float64) for name, column in cells.items()})
    if allow_status:
        frame = frame.select(pl.when(pl.col(pl.Float64).is_finite()).then(pl.col(pl.Float64)))
    return Numbers(frame, statuses)


def _marks(table: Table, text: pl.Series, plain: pl.Series) -> set[DecimalMark]:
    """The marks that some cell uses in a way no thousands mark could be used."""

    def shows(cells: pl.Series, mark: str, other: str) -> bool:
        mark, other = "\\" + mark, "\\" + other
        odd_group = rf"\d*{mark}(\d{{1,2}}|\d{{4,}})|(0?|\d{{4,}}){mark}\d+|\d{mark}\d+[eE][-+]?\d+"
        grouped = rf"\d+([{other}\s']\d{{3}})+{mark}\d+|\d+({other}\d{{3}}){{2,}}"
        return cells.str.contains(rf"^\s*[-+\u2212]?({odd_group}|{grouped})\s*$").any()

    for cells, mark, other in ((text, ".", ","), (text.filter(plain.is_null()), ",", ".")):
        if (text.name, mark) not in table.evidence and shows(cells, mark, other):
            table.evidence.add((text.name, mark))
    return {mark for mark in _MARKS if (text.name, mark) in table.evidence}


def _parse(table: Table, text: pl.Series, marks: set[DecimalMark]) -> pl.Series:
    if "," not in marks:
        plain = text.cast(pl.Float64, strict=False)
        if not text.filter(plain.is_null()).str.contains(r"\d").any():
            return plain
    bare = text.str.replace_all(r"[\s'\u2019]+(\d{3})", "$1").str.replace("\N{MINUS SIGN}", "-")
    if len(marks) != 1:
        advice = 'could be read two ways; set decimal = "," or "."'
        # Among decimal commas, a dot before three digits may mark thousands.
        mark = "[.,]" if marks else ","
        doubtful = bare.str.contains(rf"^[-+]?[1-9]\d{{0,2}}{mark}\d{{3}}$")
        table.reject(doubtful, text, advice, AmbiguousError)
        return bare.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    thousands = r"\." if marks == {","} else ","
    bare = bare.str.replace_all(thousands + r"(\d{3})\b", "$1")
    if marks == {","}:
        bare = bare.str.replace(",", ".", literal=True)
    return bare.cast(pl.Float64, strict=False)
