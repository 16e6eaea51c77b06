"""Numbers as people write them: decimal commas, thousands marks and status text."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import polars as pl

from jaxprob.tables.table import Table

type DecimalMark = Literal[".", ","]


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
    cells = {name: table.column(name) for name in names}
    texts = {
        name: c for name, c in cells.items() if not (c.dtype.is_numeric() or c.dtype == pl.Boolean)
    }
    marks = {name: _marks(text.cast(pl.String)) for name, text in texts.items()}
    statuses: Counter[str] = Counter()
    for name, text in texts.items():
        settled = {decimal} if decimal else marks[name] or set().union(*marks.values())
        text = text.cast(pl.String)
        cells[name] = _parse(table, text, settled)
        unread = text.is_not_null() & cells[name].is_null()
        if allow_status:
            status = unread & text.str.contains(r"^\D*$|^(\[-?\d+\])?\W*\p{L}{3}")
            statuses.update(dict(text.filter(status).value_counts(name="").rows()))
            unread &= ~status
        table.reject(unread, text, "is not a number")
    frame = pl.DataFrame({name: column.cast(pl.Float64) for name, column in cells.items()})
    if allow_status:
        frame = frame.select(pl.when(pl.col(pl.Float64).is_finite()).then(pl.col(pl.Float64)))
    return Numbers(frame, statuses)


def _marks(text: pl.Series) -> set[DecimalMark]:
    """The marks that some cell uses in a way no thousands mark could be used."""

    def shows(mark: str, other: str) -> bool:
        mark, other = "\\" + mark, "\\" + other
        odd_group = rf"\d*{mark}(\d{{1,2}}|\d{{4,}})|(0?|\d{{4,}}){mark}\d+|\d{mark}\d+[eE][-+]?\d+"
        grouped = rf"\d+([{other}\s']\d{{3}})+{mark}\d+|\d+({other}\d{{3}}){{2,}}"
        return text.str.contains(rf"^[-+\u2212]?({odd_group}|{grouped})$").any()

    pairs: list[tuple[DecimalMark, str]] = [(".", ","), (",", ".")]
    return {mark for mark, other in pairs if shows(mark, other)}


def _parse(table: Table, text: pl.Series, marks: set[DecimalMark]) -> pl.Series:
    if "," not in marks:
        plain = text.cast(pl.Float64, strict=False)
        if plain.null_count() == text.null_count():
            return plain
    bare = text.str.replace_all(r"[\s'\u2019]+(\d{3})", "$1").str.replace("\N{MINUS SIGN}", "-")
    if len(marks) != 1:
        advice = 'could be read two ways; set decimal = "," or "."'
        table.reject(bare.str.contains(r"^[-+]?[1-9]\d{0,2},\d{3}$"), text, advice)
        return bare.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    thousands = r"\." if marks == {","} else ","
    bare = bare.str.replace_all(thousands + r"(\d{3})\b", "$1")
    if marks == {","}:
        bare = bare.str.replace(",", ".", literal=True)
    return bare.cast(pl.Float64, strict=False)
