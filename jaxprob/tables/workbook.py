"""The sheets of an xlsx workbook."""

import zipfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from jaxprob.tables.header import HEADER_WITHIN, find_header, under_header
from jaxprob.tables.table import InputError, Piece, Table, check_size, fold

_LARGEST_EXACT_INTEGER = 2**53


class _Sheet(NamedTuple):
    """A sheet's cells from its header down, and the folded names in that header."""

    name: str
    table: Table
    columns: frozenset[str]


def sheet_names(file: Path) -> list[str]:
    """The sheets that a person sees on opening the workbook."""
    with CalamineWorkbook.from_path(file) as book:
        return [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]


def workbook_pieces(
    file: Path, wanted: set[str], names: Collection[str], most_bytes: int
) -> Iterator[Piece]:
    """A piece for each of the named sheets, or else for each visible one that has the columns."""
    with zipfile.ZipFile(file) as archive:
        check_size(file, sum(member.file_size for member in archive.infolist()), most_bytes)
    with CalamineWorkbook.from_path(file) as book:
        if absent := [name for name in names if name not in book.sheet_names]:
            raise InputError(f"{file} has no sheet {absent[0]!r}, only {book.sheet_names}")
        sheets = [_read_sheet(book, file, name, wanted) for name in names or sheet_names(file)]
    if not (sheets := [sheet for sheet in sheets if sheet.columns]):
        raise InputError(f"{file} is empty")
    chosen = sheets if names else _with_the_columns(file, sheets, wanted)
    unread = tuple(sheet.name for sheet in sheets if all(sheet is not own for own in chosen))
    for sheet in chosen:
        source = f"{file}, sheet {sheet.name!r}" if len(sheets) > 1 else str(file)
        yield Piece(partial(under_header, replace(sheet.table, source=source, unread=unread)))


def _read_sheet(book: CalamineWorkbook, file: Path, name: str, wanted: set[str]) -> _Sheet:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    rows = sheet.to_python(preserve_errors=True, empty_as_none=True)
    columns = zip(*rows, strict=True)
    cells = pl.DataFrame(
        [pl.Series(str(n), list(map(_text, own)), pl.String) for n, own in enumerate(columns)]
    )
    _, header = find_header(cells.head(HEADER_WITHIN).rows(), wanted)
    names = frozenset(fold(cell) for cell in cells.row(header) if cell) if rows else frozenset()
    rows_above = sheet.start[0] if sheet.start else 0
    return _Sheet(name, Table.numbered(file, cells.slice(header), rows_above + header + 1), names)


def _text(cell: object) -> str | None:
    """A cell as a CSV would hold it, with all of a number's digits."""
    if isinstance(cell, float):
        whole = cell.is_integer() and abs(cell) < _LARGEST_EXACT_INTEGER
        return str(int(cell)) if whole else repr(cell)
    if isinstance(cell, CellError):
        return cell.value
    return None if cell is None else str(cell)


def _with_the_columns(file: Path, sheets: list[_Sheet], wanted: set[str]) -> list[_Sheet]:
    """The sheet with the most wanted columns, and those that are laid out like it."""
    best = max(sheets, key=lambda sheet: (len(sheet.columns & wanted), len(sheet.table.rows)))
    most, chosen = len(best.columns & wanted), []
    for sheet in sheets:
        alike = 2 * len(sheet.columns & best.columns) > len(best.columns)
        as_good = len(sheet.columns & wanted) == most
        if alike and (as_good or sheet.columns <= best.columns):
            chosen.append(sheet)
        elif as_good and most:
            raise InputError(
                f"{file}: sheets {best.name!r} and {sheet.name!r} could each be the table; hide "
                "one, or name the right one with sheet in fleet.toml"
            )
    return chosen
