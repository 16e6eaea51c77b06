"""From a file to a `Table`, whole or a piece at a time, and from a frame to CSV."""

import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path

import polars as pl
from python_calamine import CalamineError

from jaxprob._files import PathLike
from jaxprob.tables import workbook
from jaxprob.tables.parquet import parquet_pieces
from jaxprob.tables.table import AmbiguousError, InputError, Piece, Table, fold
from jaxprob.tables.text import MAX_TEXT_BYTES, text_pieces

MAX_STREAMED_BYTES = 16 * 2**30
_UNREADABLE = (
    OSError,
    EOFError,
    zlib.error,
    zipfile.BadZipFile,
    CalamineError,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)

type Constants = Mapping[str, str | None]


def read(path: PathLike, *, expect: Collection[str] = ()) -> Table:
    """Read a table, finding its separator and header, and skipping titles and empty rows.

    Args:
        path: A Parquet file, an xlsx workbook, or delimited text, which may be gzipped.
        expect: Column names that help to find the header, and the sheet of a workbook.

    Returns:
        The cells, with the row that each came from.

    Raises:
        InputError: If the file is missing, unreadable, ragged or past a size limit, or if several
            sheets have the columns.
    """
    first, *others = read_sheets(path, expect=expect)
    if others:
        rivals = " and ".join(table.source for table in (first, *others))
        raise InputError(f"{rivals} each have the columns; hide all but one")
    return first


def read_sheets(
    path: PathLike,
    *,
    expect: Collection[str] = (),
    sheets: Collection[str] = (),
    constants: Constants | None = None,
) -> list[Table]:
    """`read` a file whose table may go on over several sheets, such as one for each year.

    Args:
        path: As for `read`.
        expect: As for `read`.
        sheets: A workbook's sheets to read. By default, the visible ones that have the columns.
        constants: Columns with one value in every row, to add where the file lacks them.

    Returns:
        A table for each sheet. Any other kind of file has one.
    """
    with _reading(file := Path(path)):
        pieces = _pieces(file, expect, sheets, constants or {}, MAX_TEXT_BYTES)
        tables = [piece.table() for piece in pieces]
    return [_joined(list(own)) for _, own in groupby(tables, lambda table: table.source)]


def sheet_names(path: PathLike) -> list[str]:
    """The visible sheets of a workbook. Any other kind of file has none."""
    with _reading(file := Path(path)):
        return workbook.sheet_names(file) if file.suffix.lower() == ".xlsx" else []


def read_in_pieces[T](
    path: PathLike,
    convert: Callable[[Table], T],
    *,
    expect: Collection[str] = (),
    sheets: Collection[str] = (),
    constants: Constants | None = None,
    skip: Callable[[Piece], T | None] = lambda _: None,
) -> list[tuple[str | None, T]]:
    """`read` a file too large to hold. Return each piece's checksum, and what `convert` made of it.

    Numbers and dates come out as from the whole file: a piece is converted again if a later one
    shows more of how they are spelled. A piece for which `skip` has a result is not parsed. The
    other options are those of `read_sheets`.
    """
    file, evidence = Path(path), set[tuple[str, str]]()
    results: dict[int, tuple[str | None, T]] = {}
    doubts: dict[int, AmbiguousError] = {}
    known_then: dict[int, int] = {}

    def parsed(again: list[int]) -> Iterator[tuple[int, str | None, Table]]:
        pieces = _pieces(file, expect, sheets, constants or {}, MAX_STREAMED_BYTES)
        for number, piece in enumerate(islice(pieces, max(again) + 1 if again else None)):
            if not again and (result := skip(piece)) is not None:
                results[number] = piece.checksum, result
            elif not again or number in again:
                yield number, piece.checksum, replace(piece.table(), evidence=evidence)

    stale: list[int] = []
    with _reading(file):
        while stale or not (results or doubts):
            for number, checksum, table in _one_ahead(parsed(stale)):
                doubts.pop(number, None)
                try:
                    results[number] = checksum, convert(table)
                except AmbiguousError as doubt:
                    doubts[number] = AmbiguousError(str(doubt))  # Without its frames' cells.
                known_then[number] = len(evidence)
            stale = [number for number, known in known_then.items() if known < len(evidence)]
    if doubts:
        raise doubts[min(doubts)]
    return [results[number] for number in sorted(results)]


def csv_bytes(frame: pl.DataFrame) -> bytes:
    """A frame as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = pl.col(pl.String)
    formula = text.str.contains(r"^\s*[=+\-@]") & ~text.str.contains(r"^-\d+$")
    safe = frame.with_columns(pl.when(formula).then("'" + text).otherwise(text).name.keep())
    return safe.write_csv(datetime_format="%Y-%m-%dT%H:%M:%S%.f").encode()


def _one_ahead[T](items: Iterator[T]) -> Iterator[T]:
    """Make the next item on another core, while this one is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    if not file.is_file():
        raise InputError(f"{file}: no such file")
    try:
        yield
    except _UNREADABLE as error:
        raise InputError(f"{file} cannot be read: {str(error).strip().splitlines()[0]}") from None


def _pieces(
    file: Path,
    expect: Collection[str],
    sheets: Collection[str],
    constants: Constants,
    most_bytes: int,
) -> Iterator[Piece]:
    wanted = {fold(name) for name in expect}
    if file.suffix.lower() == ".parquet":
        pieces = parquet_pieces(file)
    elif file.suffix.lower() == ".xlsx":
        pieces = workbook.workbook_pieces(file, wanted, sheets, MAX_TEXT_BYTES)
    else:
        pieces = text_pieces(file, wanted, most_bytes)
    return map(partial(_with_constants, constants), pieces) if constants else pieces


def _with_constants(constants: Constants, piece: Piece) -> Piece:
    def table() -> Table:
        own = piece.table()
        added = {key: pl.lit(constants[key], pl.String) for key in constants if not own.find(key)}
        return replace(own, frame=own.frame.with_columns(**added))

    return Piece(table, piece.checksum and f"{piece.checksum} {constants}", piece.scan)


def _joined(pieces: list[Table]) -> Table:
    frame, rows = pl.concat(t.frame for t in pieces), pl.concat(t.rows for t in pieces)
    return replace(pieces[0], frame=frame, rows=rows)
