"""From a file to a `Table`, and from a frame to CSV."""

import csv
import gzip
import io
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

import charset_normalizer
import fastexcel
import polars as pl

from jaxprob._files import PathLike
from jaxprob.tables.table import InputError, Table, fold

SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".txt", ".txt.gz", ".parquet", ".xlsx")
MAX_TEXT_BYTES = 2**30
MAX_ROWS = 200_000_000
_HEADER_WITHIN = 50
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

type _Cells = Sequence[Sequence[str | None]]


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
    file, wanted = Path(path), {fold(name) for name in expect}
    if not file.is_file():
        raise InputError(f"{file}: no such file")
    reader = {".parquet": _read_parquet, ".xlsx": _read_workbook}.get(file.suffix.lower())
    try:
        return (reader or _read_text)(file, wanted)
    except _UNREADABLE as error:
        raise InputError(f"{file} cannot be read: {str(error).strip().splitlines()[0]}") from None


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


def _read_parquet(file: Path, _: set[str]) -> Table:
    scan = pl.scan_parquet(file, glob=False)
    if (count := scan.select(pl.len()).collect().item()) > MAX_ROWS:
        raise InputError(f"{file} has {count:,} rows, and the limit is {MAX_ROWS:,}")
    rows = pl.int_range(1, count + 1, dtype=pl.UInt32, eager=True)
    table = Table(str(file), scan.collect(), rows)
    filled = table.frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    return table if filled.all() else table.keep(filled)


def _read_workbook(file: Path, wanted: set[str]) -> Table:
    with zipfile.ZipFile(file) as archive:
        _check_size(file, sum(member.file_size for member in archive.infolist()))
    book = fastexcel.read_excel(file)
    sheets = [
        book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
        for name in book.sheet_names
    ]
    cells = max(sheets, key=lambda s: (_header(s.head(_HEADER_WITHIN).rows(), wanted)[0], s.height))
    _, header = _header(cells.head(_HEADER_WITHIN).rows(), wanted)
    return _under_header(file, cells.slice(header), header + 1)


def _read_text(file: Path, wanted: set[str]) -> Table:
    _check_size(file, file.stat().st_size)
    with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
        data = stream.read(MAX_TEXT_BYTES + 1)
    _check_size(file, len(data))
    text = decode(data, file).replace("\r\n", "\n").replace("\r", "\n")
    lines = list(islice(io.StringIO(text[: 2**22]), _HEADER_WITHIN))
    splits = {
        separator: [next(csv.reader([line], delimiter=separator), []) for line in lines]
        for separator in "\t;,|"
    }
    separator = max(splits, key=lambda s: (_header(splits[s], wanted)[0], _regularity(splits[s])))
    _, header = _header(splits[separator], wanted)
    # One spare column shows the rows that have too many cells.
    width = 1 + max(map(len, splits[separator]), default=0)
    cells = pl.read_csv(
        text.encode(),
        has_header=False,
        separator=separator,
        skip_lines=header,
        schema={f"column_{i}": pl.String for i in range(width)},
        truncate_ragged_lines=True,
        missing_columns="insert",
        raise_if_empty=False,
    )
    return _under_header(file, cells, header + 1)


def _check_size(file: Path, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(
            f"{file} holds over {MAX_TEXT_BYTES / 2**30:g} GiB of text; split it into a folder "
            "of parts, or save it as Parquet"
        )


def _regularity(rows: _Cells) -> int:
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def _header(rows: _Cells, wanted: set[str]) -> tuple[int, int]:
    """How many wanted names the likeliest header holds, and its position."""
    names = [[fold(cell) for cell in row if cell and cell.strip()] for row in rows]
    widths = Counter(len(row) for row in names if row)
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    fitness = [
        (len(wanted.intersection(row)), len(row) >= max(usual - 1, min(usual, 2))) for row in names
    ]
    best = max(fitness, default=(0, False))
    return best[0], fitness.index(best) if fitness else 0


def _under_header(file: Path, cells: pl.DataFrame, first_row: int) -> Table:
    """Name the columns by the first row, and drop empty rows and repeats of the header."""
    header = [(cell or "").strip() for cell in cells.row(0)] if cells.height else []
    named = {old: new for old, new in zip(cells.columns, header, strict=False) if new}
    if not named:
        raise InputError(f"{file} is empty")
    if repeated := [name for name, count in Counter(named.values()).items() if count > 1]:
        raise InputError(f"{file}, row {first_row}: two columns are named {repeated[0]!r}")
    filled = pl.any_horizontal(pl.all().str.contains(r"\S")).fill_null(False)
    is_header = pl.all_horizontal(
        pl.col(c).str.strip_chars().eq_missing(n) for c, n in named.items()
    )
    rows = pl.int_range(first_row, first_row + cells.height, dtype=pl.UInt32, eager=True)
    table = Table(str(file), cells, rows).keep(cells.select(filled & ~is_header).to_series())
    for spare in cells.columns[cells.columns.index(list(named)[-1]) + 1 :]:
        extra = table.column(spare).alias("the cell")
        table.reject(extra.is_not_null(), extra, "lies beyond the last named column")
    return Table(str(file), table.frame.select(list(named)).rename(named), table.rows)
