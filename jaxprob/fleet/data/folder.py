"""What the readers of the three tables share: files, times and notes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from glob import glob
from pathlib import Path

import polars as pl

from jaxprob import tables
from jaxprob.fleet.config import Assets, Config, Source
from jaxprob.fleet.processes import Processes
from jaxprob.tables import InputError, Piece, Table

# A pipe may be far older than any log of it.
_EARLIEST_INSTALLED, _EARLIEST_YEAR, _LATEST_YEAR = 1700, 1900, 2100
_OUR_OWN = ("plan.csv", "forecasts.csv", "truth.csv", "SIMULATED.txt")
_TOTALS = r"(?i)^\s*(grand |sub)?totals?:?\s*$"
_MOST_NAMED = 20
_TIME_OF_DAY = r"(?i)^(?:1899-12-3\d )?(\d{1,2}:\d\d(?::[\d.]+)?\s*(?:[ap]m)?)$"


@dataclass
class Folder:
    """A fleet's folder while it is being read."""

    path: Path
    config: Config
    notes: list[str] = field(default_factory=list)
    _local: str | None = None
    _zoned: str | None = None
    _found: set[Path] = field(default_factory=set)
    _passed_over: dict[Path, set[str]] = field(default_factory=dict)

    def files(self, table: str, source: Source) -> list[Path]:
        """The parts of a table, which has the given file name or else its own, in any case."""
        named = (file for name in source.file for file in self._named(name))
        found = list(dict.fromkeys(named)) or self._usual(table)
        self._found.update(found)
        return found

    def _named(self, name: str) -> list[Path]:
        """A file, a folder of parts, or a pattern such as 2025-*.csv."""
        paths = [self.path / name]
        if "*" in name and not paths[0].exists():
            matches = sorted(glob(name, root_dir=self.path))  # noqa: PTH207 It may be absolute.
            paths = [self.path / match for match in matches]
            paths = [path for path in paths if path.is_dir() or tables.is_table(path.name)]
        if not (found := [file for path in paths for file in tables.parts(path)]):
            raise InputError(f"{self.path / name} holds no tables")
        return found

    def _usual(self, table: str) -> list[Path]:
        names = {table + suffix for suffix in ("", *tables.SUFFIXES)}
        found = [path for path in sorted(self.path.iterdir()) if path.name.lower() in names]
        if len(found) > 1:
            raise InputError(
                f"{found[0]} and {found[1].name} could each be the {table} table; remove one, "
                f"or set file under [{table}]"
            )
        return tables.parts(found[0]) if found else []

    def required_files(self, table: str, source: Source) -> list[Path]:
        """`files`, of which there must be some."""
        if not (files := self.files(table, source)):
            other = ", and if there is none, listed = false" * (table == "assets")
            raise InputError(
                f"{self.path} has no {table} table (.csv, .csv.gz, .parquet or .xlsx); if it has "
                f'another name, set file = "NAME" under [{table}] in fleet.toml{other}'
            )
        return files

    def read(self, table: str, source: Source) -> Iterator[Table]:
        """Each file or sheet of a table in turn."""
        for file in self.required_files(table, source):
            expect, constants = _expected(source), self._constants(file, source)
            for sheet in tables.read_sheets(
                file, expect=expect, sheets=source.sheet, constants=constants
            ):
                self._note_sheets(file, sheet)
                yield self._without_totals(sheet, source)

    def read_in_pieces[T](
        self,
        file: Path,
        source: Source,
        convert: Callable[[Table], T],
        skip: Callable[[Piece], T | None] = lambda _: None,
    ) -> list[tuple[str | None, T]]:
        """`tables.read_in_pieces`, for one file of a table that may be large."""

        def noted(table: Table) -> T:
            self._note_sheets(file, table)
            return convert(self._without_totals(table, source))

        expect, constants = _expected(source), self._constants(file, source)
        return tables.read_in_pieces(
            file, noted, expect=expect, sheets=source.sheet, constants=constants, skip=skip
        )

    def times(self, table: Table, source: Source, column: str = "time") -> pl.Series:
        """A column of times as floats, null where blank."""
        names = source.columns.get(column, (column,))
        if names == ("time",) and table.find("date"):
            names = ("date", "time") if table.find("time") else ("date",)
        if not self.config.calendar:
            values = tables.numbers(table, names[:1], decimal=self.config.decimal).frame.to_series()
            table.reject(~values.is_finite(), values, "is not a finite number")
            return values
        table, name = _joined(table, names)
        zone = self.config.clock.zone
        read = tables.times(table, name, order=self.config.date_order, zone=zone)
        if column == "time":
            self._local = table.source if read.local else self._local
            self._zoned = table.source if read.offset else self._zoned
        years = 1970 + read.seconds / (365.25 * 86_400)
        earliest = _EARLIEST_INSTALLED if column == "installed" else _EARLIEST_YEAR
        mistyped = ~years.is_between(earliest, _LATEST_YEAR)
        table.reject(mistyped, table.raw(name), "has a mistyped year")
        return read.seconds

    def required_times(self, table: Table, source: Source) -> pl.Series:
        """The `time` column, which must be filled."""
        times = self.times(table, source).alias("time")
        table.reject(times.is_null(), times, "is empty")
        return times

    def check_zones(self, processes: Processes) -> None:
        """Refuse to guess whose clock the times without a zone are on."""
        seen = zip(*processes.gather((self._local, self._zoned)), strict=True)
        local, zoned = (next(filter(None, files), None) for files in seen)
        if local and zoned and not self.config.timezone:
            raise InputError(
                f"{zoned} has times with a zone and {local} has times without; "
                'say whose clock those are on, as in timezone = "Europe/Berlin"'
            )

    def note_unused(self, table: str, columns: Iterable[str]) -> None:
        """Name the columns of a table that nothing read."""
        if names := list(dict.fromkeys(columns)):
            self.notes.append(f"Not used in the {table} table: {', '.join(names)}.")

    def note_unread(self) -> None:
        """Name the files and sheets that look like tables, and that no setting points to."""
        visited = {path for file in self._found for path in (file, *file.parents)}
        others = [path for path in sorted(self.path.iterdir()) if path not in visited]
        names = [path.name for path in others if tables.is_table(path.name)]
        names += [f"sheet {sheet!r} of {file.name}" for file, sheet in self._unread_sheets()]
        if names := [name for name in names if name not in _OUR_OWN]:
            more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
            self.notes.append(f"Not read: {', '.join(names[:_MOST_NAMED])}{more}.")

    def _unread_sheets(self) -> Iterator[tuple[Path, str]]:
        for file, sheets in self._passed_over.items():
            yield from ((file, sheet) for sheet in sorted(sheets))

    def _note_sheets(self, file: Path, table: Table) -> None:
        """A sheet is unread only if it was passed over for every table in its workbook."""
        unread = set(table.unread)
        self._passed_over[file] = self._passed_over.get(file, unread) & unread

    def _without_totals(self, table: Table, source: Source) -> Table:
        """A register may have subtotals anywhere. In longer tables, the last row decides."""
        if not (column := table.find(source.name("asset"))):
            return table
        names = table.frame[column]
        if names.dtype != pl.String or not (
            isinstance(source, Assets) or names.tail(1).str.contains(_TOTALS).any()
        ):
            return table
        totals = names.str.contains(_TOTALS).fill_null(False)
        note = f"Dropped a row of totals from {table.source}."
        if totals.any() and note not in self.notes:
            self.notes.append(note)
        return table.keep(~totals)

    def _constants(self, file: Path, source: Source) -> dict[str, str | None]:
        """The columns that a file's name and folders stand for."""
        constants = tables.partition(file, self.path)
        if pattern := source.name_pattern:
            if not (match := pattern.fullmatch(tables.stem(file))):
                raise InputError(f"{file}: its name does not match name_pattern {pattern.pattern}")
            constants |= {source.name(ours): text for ours, text in match.groupdict().items()}
        return constants


def _expected(source: Source) -> list[str]:
    names = [name for ours in source.ours for name in source.columns.get(ours, [ours])]
    return [*names, "date"] if "time" in names else names


def _joined(table: Table, names: tuple[str, ...]) -> tuple[Table, str]:
    """Make one column of a date and a time of day."""
    if len(names) == 1:
        return table, names[0]
    day, time = (table.text(name, required=False) for name in names[:2])
    time_of_day = time.str.extract(_TIME_OF_DAY)
    if time_of_day.null_count() > time.null_count() and names == ("date", "time"):
        return table, "time"
    day = day.str.replace(r"[ T]00:00:00(\.0+)?$", "")
    both = (day + (" " + time_of_day.fill_null(time)).fill_null("")).alias(" and ".join(names))
    return replace(table, frame=both.to_frame()), both.name
