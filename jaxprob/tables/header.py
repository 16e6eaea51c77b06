"""Find the header among a sheet's first rows, and the rows of data below it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from jaxprob.tables.table import InputError, Table, fold

HEADER_WITHIN = 50
_FOOTER = r"""(?ix: ^\s* (?:
    (?:grand\s|sub)?totals? \s* (?::|$)
    | \(?\d[\d,.]* \s (?:row|record)s?\b
    | (?:printed|exported|generated|end\sof)\s ))"""

type _Cells = Sequence[Sequence[str | None]]


def regularity(rows: _Cells) -> int:
    """How many rows share the commonest number of cells."""
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def find_header(rows: _Cells, wanted: set[str]) -> tuple[int, int]:
    """How many wanted names the likeliest header holds, and its position."""
    names = [[fold(cell) for cell in row if cell and cell.strip()] for row in rows]
    widths = Counter(len(row) for row in names if row)
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    fitness = [
        (len(wanted.intersection(row)), len(row) >= max(usual - 1, min(usual, 2))) for row in names
    ]
    best = max(fitness, default=(0, False))
    return best[0], fitness.index(best) if fitness else 0


def under_header(table: Table) -> Table:
    """Name the columns by the first row, and drop the rows that hold no data."""
    cells = table.frame
    header = [(cell or "").strip() for cell in cells.row(0)] if cells.height else []
    named = {old: new for old, new in zip(cells.columns, header, strict=False) if new}
    if not named:
        raise InputError(f"{table.source} is empty")
    if repeated := [name for name, count in Counter(named.values()).items() if count > 1]:
        place = f"{table.source}, row {table.rows[0]}"
        raise InputError(f"{place}: two columns are named {repeated[0]!r}")
    table = replace(table, frame=cells[1:], rows=table.rows[1:])
    table = table.keep(~_clutter(table.frame, named))
    for spare in cells.columns[cells.columns.index(list(named)[-1]) + 1 :]:
        if table.raw(spare).count():
            extra = table.column(spare).alias("the cell")
            table.reject(extra.is_not_null(), extra, "lies beyond the last named column")
    return replace(table, frame=table.frame.select(list(named)).rename(named), used=set())


def _clutter(cells: pl.DataFrame, named: dict[str, str]) -> pl.Series:
    """Empty rows, repeats of the header, a report's footer, and the fences of pasted text."""
    blank = r"^\s*(?:(?:```|~~~)\w*|:?[-=]{3,}:?)?\s*$"
    column, name = next(iter(named.items()))
    lead = f"{blank}|{_FOOTER}" if len(named) > 1 else blank
    empty = pl.all_horizontal(
        pl.col(column).str.contains(lead).fill_null(True),
        pl.exclude(column).str.contains(blank).fill_null(True),
    )
    repeat = pl.all_horizontal(pl.col(c).str.strip_chars().eq_missing(n) for c, n in named.items())
    # The first cell clears nearly every row, which spares a look at the others.
    doubtful = cells[column].str.contains(f"{lead}|^\\s*{pl.escape_regex(name)}").fill_null(True)
    if doubtful.any():
        doubtful.scatter(doubtful.arg_true(), cells.filter(doubtful).select(empty | repeat)[:, 0])
    return doubtful
