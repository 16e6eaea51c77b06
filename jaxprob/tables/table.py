"""A table that remembers where each row came from, so that errors can say so."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl


class InputError(ValueError):
    """A user's file or setting is wrong. The message names the place and the cause."""


class AmbiguousError(InputError):
    """Cells could be read in two ways, unless other rows of the file settle which."""


class MissingColumnError(InputError):
    """A table lacks a column."""


def fold(name: str) -> str:
    """A name without the case, spacing and punctuation that people vary freely."""
    return re.sub(r"[\s_\-]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Table:
    """The cells of one file, or of a piece of it.

    Attributes:
        source: The file's name, for messages.
        frame: Text for a CSV or workbook, and the stored types for Parquet.
        rows: Each row's number, as a spreadsheet would show it.
        evidence: For each column, the spellings that it has shown, such as a decimal comma. The
            pieces of a file share this.
        used: The columns that have been asked for.
        unread: The workbook's visible sheets that were passed over for lack of the columns.
    """

    source: str
    frame: pl.DataFrame
    rows: pl.Series
    evidence: set[tuple[str, str]] = field(default_factory=set)
    used: set[str] = field(default_factory=set)
    unread: tuple[str, ...] = ()

    @classmethod
    def numbered(cls, file: Path | str, cells: pl.DataFrame, first_row: int) -> Self:
        """Consecutive rows of a file."""
        rows = pl.int_range(first_row, first_row + cells.height, dtype=pl.UInt32, eager=True)
        return cls(str(file), cells, rows)

    def find(self, name: str) -> str | None:
        """The column called `name`, whatever its case and spacing, if there is one."""
        if self.frame.get_column(name, default=None) is not None:
            return name
        found = [column for column in self.frame.columns if fold(column) == fold(name)]
        if len(found) > 1:
            raise InputError(f"{self.source}: columns {found} could each be {name!r}; rename one")
        return next(iter(found), None)

    def raw(self, name: str) -> pl.Series:
        """The column called `name`, as it was stored."""
        if (found := self.find(name)) is None:
            present = ", ".join(self.frame.columns[:30])
            raise MissingColumnError(
                f"{self.source}: no column {name!r}; its columns are {present}"
            )
        self.used.add(found)
        return self.frame[found]

    def unused(self) -> list[str]:
        """The columns that nothing has asked for."""
        return [column for column in self.frame.columns if column not in self.used]

    def column(self, name: str) -> pl.Series:
        """The column called `name`, with text trimmed and blanks as nulls."""
        cells = self.raw(name)
        if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
            return cells.cast(pl.String).str.strip_chars().replace("", None)
        return cells

    def text(self, name: str, *, required: bool = True) -> pl.Series:
        """A column as text. An id such as 007 stays as it was typed."""
        cells = self.column(name)
        if cells.dtype.is_float():
            cells = cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        if required:
            self.reject(cells.is_null(), cells, "is empty")
        return cells.cast(pl.String)

    def reject(
        self, bad: pl.Series, cells: pl.Series, cause: str, error: type[InputError] = InputError
    ) -> None:
        """Raise an error about the first of `cells` that is `bad`, if any is."""
        if not bad.any():
            return
        where = bad.arg_true()
        value = cells[where[0]]
        shown = "" if value is None else f" {str(value)[:60]!r}"
        others = f" (and at least {len(where) - 1:,} more)" if len(where) > 1 else ""
        place = f"{self.source}, row {self.rows[where[0]]}"
        raise error(f"{place}{others}: {cells.name}{shown} {cause}")

    def keep(self, wanted: pl.Series) -> Self:
        """Only the `wanted` rows."""
        if wanted.all(ignore_nulls=False):
            return self
        return replace(self, frame=self.frame.filter(wanted), rows=self.rows.filter(wanted))


class Piece(NamedTuple):
    """Consecutive rows of a file, not yet parsed.

    Attributes:
        checksum: For text, something that changes if these rows do.
        scan: For Parquet, a way to look at some columns without reading the rest.
    """

    table: Callable[[], Table]
    checksum: str | None = None
    scan: pl.LazyFrame | None = None


def check_size(file: Path, size: int, most: int) -> None:
    """Refuse a file that holds more than `most` bytes of text."""
    if size > most:
        raise InputError(
            f"{file} holds over {most / 2**30:g} GiB of text; split it into a folder of parts, "
            "or save it as Parquet"
        )


def recode(cells: pl.Series, old: pl.Series, new: pl.Series) -> pl.Series:
    """For each cell, the entry of `new` at its place in the distinct text `old`, or else null."""
    return new.gather(cells.cast(pl.Enum(old), strict=False).to_physical())
