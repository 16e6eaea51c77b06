"""What the readers of the three tables share: files, times, asset names and notes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from jaxprob import tables
from jaxprob.fleet.config import Config, Source
from jaxprob.fleet.processes import Processes
from jaxprob.tables import InputError, Table

# A pipe may be far older than any log of it.
_EARLIEST_INSTALLED, _EARLIEST_YEAR, _LATEST_YEAR = 1700, 1900, 2100
_TIME_OF_DAY = r"(?i)^(?:1899-12-3\d )?(\d{1,2}:\d\d(?::[\d.]+)?\s*(?:[ap]m)?)$"


@dataclass
class Folder:
    """A fleet's folder while it is being read."""

    path: Path
    config: Config
    notes: list[str] = field(default_factory=list)
    _local: str | None = None
    _zoned: str | None = None

    def files(self, table: str, source: Source) -> list[Path]:
        """The parts of a table, which has the given file name or else its own, in any case."""
        if source.file:
            if not (found := tables.parts(self.path / source.file)):
                raise InputError(f"{self.path / source.file} holds no tables")
            return found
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
            raise InputError(
                f"{self.path} has no {table} table (.csv, .csv.gz, .parquet or .xlsx); if it has "
                f'another name, set file = "NAME" under [{table}] in fleet.toml'
            )
        return files

    def read(self, table: str, source: Source, expect: Iterable[str]) -> Iterator[Table]:
        """Each part of a table in turn."""
        names = [source.name(column) for column in expect]
        return (tables.read(file, expect=names) for file in self.required_files(table, source))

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

    def visits(self, source: str, times: pl.Series, rows: pl.Series) -> pl.DataFrame:
        """For each period among `times`: their `count`, and the place and `time` of the first."""
        periods = (times / self.config.period).floor().cast(pl.Int64, strict=False)
        frame = pl.DataFrame({"period": periods, "time": times, "row": rows})
        firsts = frame.group_by("period").agg(pl.col("time", "row").first(), count=pl.len())
        return firsts.sort("row").with_columns(source=pl.lit(source))

    def check_span(self, visits: pl.DataFrame) -> None:
        """Refuse a few times that lie far from all the rest."""
        if visits.is_empty():
            return
        total, ordered = int(visits["count"].sum()), visits.sort("time")
        few, periods = min(total // 20, 3 + total // 10_000), ordered["time"] // self.config.period
        reached = ordered["count"].cum_sum()
        low, high = (
            periods[reached.search_sorted(rank, "left")] for rank in (few + 1, total - few)
        )
        reach = max(120, (high - low) / 2)
        stray = ordered.filter(~periods.is_between(low - reach, high + reach))
        if stray.height:
            source, row, time = stray.select("source", "row", "time").row(0)
            raise InputError(
                f"{source}, row {row}: time {self.config.clock.say(time)} lies far from all the "
                "others; is it mistyped?"
            )


class Roster:
    """Finds each asset's row in the assets table from its name."""

    def __init__(self, names: pl.Series) -> None:
        self.names, self._enum = names, pl.Enum(names)
        self._exact = {name: row for row, name in enumerate(names)}
        self._loose: dict[str, int | None] = {}
        for name, row in self._exact.items():
            self._loose[_loose(name)] = None if _loose(name) in self._loose else row

    def exact_rows(self, cells: pl.Series) -> pl.Series:
        """Null where a name is not spelled just as it is in the assets table."""
        rows = cells.cast(pl.String).cast(self._enum, strict=False).to_physical()
        return rows.cast(pl.UInt32).alias("asset")

    def find(self, names: pl.Series) -> pl.Series:
        """Case and leading zeros count only where they tell two assets apart."""
        distinct = names.unique()
        found = [self._exact.get(name, self._loose.get(_loose(name))) for name in distinct]
        return tables.recode(names, distinct, pl.Series("asset", found, pl.UInt32))

    def rows(self, table: Table, cells: pl.Series, skip_unlisted: bool) -> pl.Series:
        """`find` a column's assets. One that is not listed is refused, or else null."""
        if not (rows := self.exact_rows(cells)).has_nulls():
            return rows
        rows = self.find(names := replace(table, frame=cells.to_frame()).text(cells.name))
        if not skip_unlisted:
            advice = "correct it, add it there, or set skip_unlisted = true for this table"
            table.reject(rows.is_null(), names, f"is not in the assets table; {advice}")
        return rows


def _loose(name: str) -> str:
    return name.casefold().lstrip("0")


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
