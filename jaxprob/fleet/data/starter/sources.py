"""Gather a folder's files and sheets into would-be tables, and look at some rows of each."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatch
from glob import escape
from pathlib import Path
from typing import NamedTuple

import polars as pl

from jaxprob import tables
from jaxprob.fleet.data.starter.names import COLUMNS, find_columns, shared_start
from jaxprob.tables import Table

_MOST_PARTS, _MOST_ROWS = 30, 2000
_EXPECTED = [name for names in COLUMNS.values() for name in names]


class Candidate(NamedTuple):
    """Some files or folders, which lie side by side, or some sheets of them."""

    paths: tuple[Path, ...]
    sheets: tuple[str, ...] = ()

    @property
    def files(self) -> list[Path]:
        """Every file."""
        return [file for path in self.paths for file in tables.parts(path)]

    @property
    def name(self) -> str:
        """For a person, and as a hint of what it holds."""
        return " ".join([self.paths[0].name, *self.sheets[:1]])

    def setting(self) -> str | list[str]:
        """For `file`: a pattern that will also find next week's file, if one fits these alone."""
        names = [path.name for path in self.paths]
        if len(names) == 1:
            return names[0]
        start = re.sub(r"\d[\d\W_]*$", "", shared_start(names))
        digit = "[0-9]" * all(name[len(start) :][:1].isdecimal() for name in names)
        ending = names[0].removeprefix(tables.stem(self.paths[0]))
        pattern = f"{escape(start)}{digit}*{ending}"
        beside = (path.name for path in self.paths[0].parent.iterdir())
        found = {name for name in beside if tables.is_table(name) and fnmatch(name, pattern)}
        return pattern if found == set(names) else names

    def sample(self) -> Table:
        """Some rows of some of the files, with a row for every tag, in the columns all share."""
        files = self.files
        return _stacked([t for f in files[:: -(-len(files) // _MOST_PARTS)] for t in self._some(f)])

    def whole(self, expect: list[str]) -> Table:
        """All the rows."""
        return _stacked(
            [
                sheet
                for file in self.files
                for sheet in tables.read_sheets(
                    file, expect=expect, sheets=self.sheets, constants=self._partition(file)
                )
            ]
        )

    def _partition(self, file: Path) -> dict[str, str | None]:
        return tables.partition(file, self.paths[0].parent)

    def _some(self, file: Path) -> list[Table]:
        samples: list[Table] = []

        def enough(_: object = None) -> Table | None:
            return samples[0] if samples and "tag" not in find_columns(samples[0]) else None

        def keep(table: Table) -> None:
            if not enough():
                tag, position = find_columns(table).get("tag"), table.rows.rank("ordinal") - 1
                spread = position % (len(position) // _MOST_ROWS + 1) == 0
                samples.append(table.keep(table.raw(tag).is_first_distinct() if tag else spread))

        sheets, constants = self.sheets, self._partition(file)
        tables.read_in_pieces(
            file, keep, expect=_EXPECTED, sheets=sheets, constants=constants, skip=enough
        )
        return samples


def numbered_alike(folder: Path) -> Iterator[Candidate]:
    """The tables in a folder. Those whose names differ only in their digits come together."""
    groups = defaultdict[str, list[Path]](list)
    for path in sorted(folder.iterdir()):
        is_parts = path.is_dir() and not path.name.startswith((".", "_")) and tables.parts(path)
        if is_parts or (path.is_file() and tables.is_table(path.name)):
            groups[re.sub(r"\d+", "0", path.name)].append(path)
    return (Candidate(tuple(paths)) for paths in groups.values())


def _stacked(parts: list[Table]) -> Table:
    shared = {name: [part.find(name) for part in parts] for name in parts[0].frame.columns}
    frames = (
        part.frame.select(
            pl.col(str(own[n])).alias(name) for name, own in shared.items() if all(own)
        )
        for n, part in enumerate(parts)
    )
    frame, rows = pl.concat(frames, how="vertical_relaxed"), pl.concat(t.rows for t in parts)
    return replace(parts[0], frame=frame, rows=rows)
