"""From a file to a `Table`, whole or a piece at a time, and from a frame to CSV."""

import csv
import gzip
import io
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import fastexcel
import polars as pl

from jaxprob._files import PathLike
from jaxprob.tables.header import HEADER_WITHIN, find_header, regularity, under_header
from jaxprob.tables.table import AmbiguousError, InputError, Table, fold

SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".txt", ".txt.gz", ".parquet", ".xlsx")
MAX_TEXT_BYTES = 2**30
MAX_STREAMED_BYTES = 16 * 2**30
MAX_ROWS = 200_000_000
# Small enough for the allocator to reuse one piece's memory for the next.
_PIECE_BYTES, _PIECE_CELLS = 2**24, 2_500_000
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_UNREADABLE = (
    OSError,
    EOFError,
    csv.Error,
    zlib.error,
    zipfile.BadZipFile,
    fastexcel.FastExcelError,
    pl.exceptions.PolarsError,
)


class Piece(NamedTuple):
    """Consecutive rows of a file, not yet parsed.

    Attributes:
        checksum: For text, something that changes if these rows do.
        scan: For Parquet, a way to look at some columns without reading the rest.
    """

    table: Callable[[], Table]
    checksum: str | None = None
    scan: pl.LazyFrame | None = None


def parts(path: Path) -> list[Path]:
    """The file itself, or the tables in a folder, without hidden files and Excel's lock files."""
    if not path.is_dir():
        return [path]
    tables = [file for file in sorted(path.rglob("*")) if file.name.lower().endswith(SUFFIXES)]
    hidden = (".", "~$", "__")
    return [f for f in tables if not any(p.startswith(hidden) for p in f.relative_to(path).parts)]


def read(path: PathLike, *, expect: Collection[str] = ()) -> Table:
    """Read a table, finding its separator and header, and skipping titles and empty rows.

    Args:
        path: A Parquet file, an xlsx workbook, or delimited text, which may be gzipped.
        expect: Column names that help to find the header, and the sheet of a workbook.

    Raises:
        InputError: If the file is missing, unreadable, ragged or past a size limit.
    """
    with _reading(file := Path(path)):
        tables = [piece.table() for piece in _pieces(file, expect, MAX_TEXT_BYTES)]
    frame, rows = pl.concat(t.frame for t in tables), pl.concat(t.rows for t in tables)
    return Table(str(file), frame, rows)


def read_in_pieces[T](
    path: PathLike,
    convert: Callable[[Table], T],
    *,
    expect: Collection[str] = (),
    skip: Callable[[Piece], T | None] = lambda _: None,
) -> list[tuple[str | None, T]]:
    """`read` a file too large to hold. Return each piece's checksum, and what `convert` made of it.

    Numbers and dates come out as from the whole file: a piece is converted again if a later one
    shows more of how they are spelled. A piece for which `skip` has a result is not parsed.
    """
    file, evidence = Path(path), set[tuple[str, str]]()
    results: dict[int, tuple[str | None, T]] = {}
    doubts: dict[int, AmbiguousError] = {}
    known_then: dict[int, int] = {}

    def parsed(again: list[int]) -> Iterator[tuple[int, str | None, Table]]:
        pieces = islice(
            _pieces(file, expect, MAX_STREAMED_BYTES), max(again) + 1 if again else None
        )
        for number, piece in enumerate(pieces):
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


def decode(data: bytes, source: object) -> str:
    """Text from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    text = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best()
    if text is None:
        raise InputError(f"{source} is not text; save it as UTF-8")
    return str(text).removeprefix("\ufeff")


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


def _pieces(file: Path, expect: Collection[str], most_bytes: int) -> Iterator[Piece]:
    wanted = {fold(name) for name in expect}
    if file.suffix.lower() == ".parquet":
        return _parquet_pieces(file)
    if file.suffix.lower() == ".xlsx":
        return iter([Piece(partial(_read_workbook, file, wanted))])
    return _text_pieces(file, wanted, most_bytes)


def _numbered(file: Path, cells: pl.DataFrame, first_row: int) -> Table:
    rows = pl.int_range(first_row, first_row + cells.height, dtype=pl.UInt32, eager=True)
    return Table(str(file), cells, rows)


def _parquet_pieces(file: Path) -> Iterator[Piece]:
    def parse(rows: pl.LazyFrame, start: int) -> Table:
        table = _numbered(file, rows.collect(), start + 1)
        return table.keep(table.frame.select(pl.any_horizontal(pl.all().is_not_null()))[:, 0])

    scan = pl.scan_parquet(file, glob=False)
    if (count := scan.select(pl.len()).collect().item()) > MAX_ROWS:
        raise InputError(f"{file} has {count:,} rows, and the limit is {MAX_ROWS:,}")
    size = _PIECE_CELLS // max(len(scan.collect_schema()), 1) + 1
    for start in range(0, max(count, 1), size):
        rows = scan.slice(start, size)
        yield Piece(partial(parse, rows, start), scan=rows)


def _read_workbook(file: Path, wanted: set[str]) -> Table:
    with zipfile.ZipFile(file) as archive:
        _check_size(file, sum(member.file_size for member in archive.infolist()), MAX_TEXT_BYTES)
    book = fastexcel.read_excel(file)
    sheets = [
        book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
        for name in book.sheet_names
    ]
    headers = [find_header(sheet.head(HEADER_WITHIN).rows(), wanted) for sheet in sheets]
    (_, header), cells = max(zip(headers, sheets, strict=True), key=lambda s: (s[0][0], len(s[1])))
    return under_header(_numbered(file, cells.slice(header), header + 1))


def _text_pieces(file: Path, wanted: set[str], most_bytes: int) -> Iterator[Piece]:
    blocks = _blocks(file, most_bytes)
    first = next(blocks, b"")
    opening = _as_utf8(first, file)
    lines = list(islice(io.StringIO(opening[: 2**22].decode(errors="ignore")), HEADER_WITHIN))
    splits = {
        separator: [next(csv.reader([line], delimiter=separator), []) for line in lines]
        for separator in "\t;,|"
    }
    separator = max(
        splits, key=lambda s: (find_header(splits[s], wanted)[0], regularity(splits[s]))
    )
    _, header = find_header(splits[separator], wanted)
    # One spare column shows the rows that have too many cells.
    width = 1 + max(map(len, splits[separator]), default=0)
    split = partial(
        pl.read_csv,
        has_header=False,
        separator=separator,
        schema={f"column_{i}": pl.String for i in range(width)},
        truncate_ragged_lines=True,
        missing_columns="insert",
        raise_if_empty=False,
    )
    names = split(opening, skip_lines=header, n_rows=1)

    def parse(block: bytes, lines_before: int) -> Table:
        if not lines_before:
            return under_header(_numbered(file, split(opening, skip_lines=header), header + 1))
        cells = pl.concat([names, split(_as_utf8(block, file))])
        return under_header(_numbered(file, cells, lines_before))

    lines_before, layout = 0, zlib.crc32(repr(names.rows()).encode())
    for block in chain([first], blocks):
        yield Piece(
            partial(parse, block, lines_before), f"{len(block)} {zlib.crc32(block, layout)}"
        )
        lines_before += block.count(b"\n")


def _blocks(file: Path, most_bytes: int) -> Iterator[bytes]:
    """The file's bytes, cut at line ends outside quotes. UTF-16 and UTF-32 are left whole."""
    _check_size(file, file.stat().st_size, most_bytes)
    with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
        held, size, quotes, wide = list[bytes](), 0, 0, False
        while block := stream.read(_PIECE_BYTES) + stream.readline(_PIECE_BYTES):
            wide |= not size and b"\0" in block[:1000]
            held.append(block)
            size, quotes = size + len(block), quotes + (b'"' in block and block.count(b'"'))
            _check_size(file, size, most_bytes)
            _check_size(file, sum(map(len, held)), MAX_TEXT_BYTES)
            if block.endswith(b"\n") and quotes % 2 == 0 and not wide:
                yield b"".join(held)
                held.clear()
        if held:
            yield b"".join(held)


def _as_utf8(block: bytes, file: Path) -> bytes:
    text = block if block.isascii() and b"\0" not in block else decode(block, file).encode()
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _check_size(file: Path, size: int, most: int) -> None:
    if size > most:
        raise InputError(
            f"{file} holds over {most / 2**30:g} GiB of text; split it into a folder of parts, "
            "or save it as Parquet"
        )
