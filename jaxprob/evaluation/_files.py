"""A file of predictions as a flat table, whatever its format."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jaxprob import tables
from jaxprob.tables import InputError, Table, fold

MAX_ARRAY_BYTES = 4 * 2**30


def read_table(path: Path, label_names: Sequence[str], other_names: Sequence[str]) -> Table:
    """Read a table or an npz. A column of vectors, `probs`, becomes `probs_0`, `probs_1`, ..."""
    if path.suffix.lower() == ".npz" and path.is_file():
        table = _from_arrays(path, _load(path), label_names)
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
    if not any(array.dtype.kind == "f" for array in usable.values()):
        raise InputError(f"{path}: need ({count},) or ({count}, k) floats; found {shapes}")
    return Table(str(path), pl.DataFrame(usable), pl.int_range(count, eager=True))


def _spread(cells: pl.Series) -> list[pl.Series]:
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
