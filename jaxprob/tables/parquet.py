"""A Parquet file, some rows at a time."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from jaxprob.tables.table import InputError, Piece, Table

MAX_ROWS = 200_000_000
# Small enough for the allocator to reuse one piece's memory for the next.
_PIECE_CELLS = 2_500_000


def parquet_pieces(file: Path) -> Iterator[Piece]:
    """Slices of the file, without their empty rows."""

    def parse(rows: pl.LazyFrame, start: int) -> Table:
        table = Table.numbered(file, rows.collect(), start + 1)
        return table.keep(table.frame.select(pl.any_horizontal(pl.all().is_not_null()))[:, 0])

    # Polars panics on a zone such as pandas' "+05:30", and has only this switch to accept one.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    scan = pl.scan_parquet(file, glob=False, hive_partitioning=False)
    if (count := scan.select(pl.len()).collect().item()) > MAX_ROWS:
        raise InputError(f"{file} has {count:,} rows, and the limit is {MAX_ROWS:,}")
    size = _PIECE_CELLS // max(len(scan.collect_schema()), 1) + 1
    for start in range(0, max(count, 1), size):
        rows = scan.slice(start, size)
        yield Piece(partial(parse, rows, start), scan=rows)
