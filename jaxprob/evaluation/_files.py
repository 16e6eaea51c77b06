"""A file of predictions as a flat table, whatever its format."""

import gzip
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jaxprob import tables
from jaxprob.evaluation._items import SCORES
from jaxprob.tables import InputError, Table, fold
from jaxprob.tables.table import check_size
from jaxprob.tables.text import MAX_TEXT_BYTES

MAX_ARRAY_BYTES = 4 * 2**30
_JSON = (".jsonl", ".ndjson", ".json")


def read_table(path: Path, label_names: Sequence[str], other_names: Sequence[str]) -> Table:
    """Read a table, JSON or an npz. A column of vectors, `probs`, becomes `probs_0`, and so on."""
    if path.suffix.lower() == ".npz" and path.is_file():
        table = _from_arrays(path, _load(path), [*label_names, *SCORES])
    elif path.name.lower().removesuffix(".gz").endswith(_JSON) and path.is_file():
        table = _from_json(path)
    else:
        table = tables.read(path, expect=[*label_names, *other_names])
    if table.frame.is_empty():
        raise InputError(f"{path} has no rows")
    return replace(table, frame=pl.DataFrame([c for cells in table.frame for c in _spread(cells)]))


def _load(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            assert archive.zip is not None
            if sum(member.file_size for member in archive.zip.infolist()) <= MAX_ARRAY_BYTES:
                return {name: np.asarray(array) for name, array in archive.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, ValueError) as error:
        raise InputError(f"{path} cannot be read as an npz of plain arrays: {error}") from None
    raise InputError(f"{path} holds over {MAX_ARRAY_BYTES // 2**30} GiB of arrays")


def _from_arrays(path: Path, arrays: dict[str, NDArray[Any]], label_names: Sequence[str]) -> Table:
    def find_labels() -> str | None:
        return next((n for label in label_names for n in arrays if fold(n) == fold(label)), None)

    shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
    if find_labels() is None:
        arrays = {name[5:]: array for name, array in arrays.items() if name.startswith("test_")}
    if (label := find_labels()) is None or arrays[label].ndim != 1:
        raise InputError(f"{path}: name a vector of labels with --label; its arrays are {shapes}")
    count = len(arrays[label])
    usable = {
        name: array.astype(str) if array.dtype.kind == "S" else array
        for name, array in arrays.items()
        if array.ndim in (1, 2) and len(array) == count and array.dtype.kind in "biufSU"
    }
    if len(usable) < 2 and fold(label) not in map(fold, SCORES):
        raise InputError(f"{path}: need ({count},) or ({count}, k) predictions; found {shapes}")
    return Table(str(path), pl.DataFrame(usable), pl.int_range(count, eager=True))


def _from_json(path: Path) -> Table:
    """One object a line, or a list of them. Rows are numbered by line, or by place in the list."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    check_size(path, len(content), MAX_TEXT_BYTES)
    records = dict(_records(tables.decode(content, path), path))
    for row, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f'{path}, row {row}: expected an object, such as {{"id": 1, ...}}')
    flat = [dict(_flattened(record)) for record in records.values()]
    names = dict.fromkeys(name for record in flat for name in record)
    cells = [_json_column(name, [record.get(name) for record in flat]) for name in names]
    return Table(str(path), pl.DataFrame(cells), pl.Series(list(records), dtype=pl.UInt32))


def _records(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    row = 1
    try:
        if text.lstrip().startswith("["):
            yield from enumerate(json.loads(text), 1)
            return
        for row, line in enumerate(re.split(r"\r\n?|\n", text), 1):
            if line.strip():
                yield row, json.loads(line)
    except json.JSONDecodeError as error:
        place = f"{path}, line {row + error.lineno - 1}"
        raise InputError(f"{place} is not JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{path}, line {row} is nested too deeply") from None


def _flattened(record: dict[str, Any], start: str = "") -> Iterator[tuple[str, Any]]:
    """`{"probs": {"cat": 1}}` gives `probs_cat`."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{start}{key}_")
        else:
            yield start + key, value


def _json_column(name: str, values: list[Any]) -> pl.Series:
    """Lists of numbers, or else text as a CSV file would hold it, so that types may be mixed."""

    def is_vector(value: Any) -> bool:
        return isinstance(value, list) and all(isinstance(x, int | float | None) for x in value)

    if any(values) and all(value is None or is_vector(value) for value in values):
        vectors = [own and [x if x is None else float(x) for x in own] for own in values]
        return pl.Series(name, vectors, pl.List(pl.Float64))
    return pl.Series(name, [x if x is None else str(x) for x in values], pl.String)


def _spread(cells: pl.Series) -> list[pl.Series]:
    if isinstance(cells.dtype, pl.Struct):
        parts = (part.alias(f"{cells.name}_{part.name}") for part in cells.struct.unnest())
        return [column for part in parts for column in _spread(part)]
    if not isinstance(cells.dtype, pl.List | pl.Array):
        return [cells]
    if isinstance(cells.dtype, pl.List):
        names = [
            f"{cells.name}_{i}" for i in range(int(cells.list.len().fill_null(0).to_numpy().max()))
        ]
        return cells.list.to_struct(fields=names).struct.unnest().get_columns()
    if cells.dtype.size == 1:
        return [cells.arr.first()]
    names = [f"{cells.name}_{i}" for i in range(cells.dtype.size)]
    return cells.arr.to_struct(fields=names).struct.unnest().get_columns()
