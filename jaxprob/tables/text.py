"""Delimited text, a block at a time."""

import csv
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path

import polars as pl
from bs4 import UnicodeDammit

from jaxprob.tables.header import HEADER_WITHIN, find_header, regularity, under_header
from jaxprob.tables.table import InputError, Piece, Table, check_size

MAX_TEXT_BYTES = 2**30
_SEPARATORS = "\t;,|"
# Small enough for the allocator to reuse one piece's memory for the next.
_PIECE_BYTES = 2**24
_OPENING_CHARACTERS = 2**22
_QUOTED = r'"(?:[^"]|"")*"'
# Whole rows, whatever the separator: no cell that opens with a quote is left open.
_WHOLE_ROWS = rf'\A(?:(?:(?:{_QUOTED})?(?:[^"\t;,|\n][^\t;,|\n]*)?)[\t;,|\n])*\z'


def decode(data: bytes, source: object) -> str:
    """Text from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    text = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252"]).unicode_markup
    if text is None or "\0" in text[:_OPENING_CHARACTERS].partition("\n")[0]:
        raise InputError(f"{source} is not text; save it as UTF-8")
    return text


def text_pieces(file: Path, wanted: set[str], most_bytes: int) -> Iterator[Piece]:
    """The file's blocks, each under the header that the first one has."""
    blocks = _blocks(file, most_bytes)
    first = next(blocks, b"")
    opening = _lines(first, file)
    splits = {separator: _first_rows(opening, separator) for separator in _SEPARATORS}
    rows = {separator: [row for _, row in split] for separator, split in splits.items()}
    separator = max(rows, key=lambda s: (find_header(rows[s], wanted)[0], regularity(rows[s])))
    if not rows[separator]:
        raise InputError(f"{file} is empty")
    _, header = find_header(rows[separator], wanted)
    start, names = splits[separator][header]
    # One spare column shows the rows that have too many cells.
    width = 1 + max(map(len, rows[separator]))

    def parse(block: bytes, lines_before: int) -> Table:
        if not lines_before:
            cells = _split(opening[start:], separator, width, file, header)
            return under_header(Table.numbered(file, cells, header + 1))
        cells = _split(_lines(block, file), separator, width, file, lines_before)
        return under_header(
            Table.numbered(file, pl.concat([_frame([names], width), cells]), lines_before)
        )

    lines_before, layout = 0, zlib.crc32(repr(names).encode())
    for block in chain([first], blocks):
        checksum = f"{len(block)} {zlib.crc32(block, layout)}"
        yield Piece(partial(parse, block, lines_before), checksum)
        lines_before += block.count(b"\n")


def _lines(block: bytes, file: Path) -> str:
    text = decode(block, file)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _first_rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    """Where each of the first rows starts in `text`, and its cells."""
    lines, rows, start = io.StringIO(text[:_OPENING_CHARACTERS]), [], 0
    with suppress(csv.Error):  # Under the wrong separator, a quote may never close.
        for row in islice(csv.reader(lines, delimiter=separator), HEADER_WITHIN):
            rows.append((start, row))
            start = lines.tell()
    return rows


def _split(text: str, separator: str, width: int, file: Path, lines_before: int) -> pl.DataFrame:
    """Polars is far quicker, but takes only quotes that enclose whole cells, and so no 2" pipe."""
    cell = rf'(?:{_QUOTED}|[^"{separator}\n]*)'
    if '"' not in text or _matches(text, rf"\A(?:{cell}[{separator}\n])*{cell}\z"):
        return pl.read_csv(
            text.encode(),
            has_header=False,
            separator=separator,
            schema=_frame([], width).schema,
            truncate_ragged_lines=True,
            missing_columns="insert",
            raise_if_empty=False,
        )
    rows: list[list[str]] = []
    try:
        rows.extend(
            csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        )
    except csv.Error:
        place = f"{file}, row {lines_before + len(rows) + 1}"
        raise InputError(f"{place}: a cell opens with a quote, but does not end with one") from None
    return _frame(rows, width)


def _frame(rows: list[list[str]], width: int) -> pl.DataFrame:
    cells = pl.Series("cells", rows, pl.List(pl.String)).to_frame()
    return cells.select(
        pl.col("cells").list.get(n, null_on_oob=True).replace("", None).alias(f"column_{n}")
        for n in range(width)
    )


def _matches(text: str, pattern: str) -> bool:
    """Polars' engine takes one pass over the text, where Python's would backtrack."""
    return bool(pl.Series([text]).str.contains(pattern).item())


def _ends_in_quotes(lines: bytes) -> bool:
    # In an open cell, the last quote either opened it or is the second of a pair.
    before = lines[max(lines.rfind(b'"') - 1, 0)]
    may_be_open = chr(before) in f'{_SEPARATORS}\r\n"'
    return may_be_open and not _matches(lines.decode("latin-1"), _WHOLE_ROWS)


def _blocks(file: Path, most_bytes: int) -> Iterator[bytes]:
    """The file's bytes, cut at the ends of rows. UTF-16 and UTF-32 hold zeros, and stay whole."""
    check_size(file, file.stat().st_size, most_bytes)
    with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
        held, size, in_quotes = list[bytes](), 0, False
        while block := stream.read(_PIECE_BYTES) + stream.readline(_PIECE_BYTES):
            held.append(block)
            check_size(file, size := size + len(block), most_bytes)
            check_size(file, sum(map(len, held)), MAX_TEXT_BYTES)
            if not block.endswith(b"\n") or b"\0" in held[0][:1000]:
                continue
            if b'"' in block:
                in_quotes = _ends_in_quotes(b"".join(held))
            if not in_quotes:
                yield b"".join(held)
                held.clear()
        if held:
            yield b"".join(held)
