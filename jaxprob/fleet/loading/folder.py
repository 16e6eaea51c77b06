"""What the readers of the three tables share: files, times, asset names and notes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from jaxprob import tables
from jaxprob.fleet.config import Config, Source
from jaxprob.tables import InputError, Table

MAX_PERIODS = 20_000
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
            raise InputError(f"{self.path} has no {table} table (.csv, .csv.gz, .parquet or .xlsx)")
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
        table.reject(~years.is_between(1900, 2100), table.column(name), "has a mistyped year")
        return read.seconds

    def required_times(self, table: Table, source: Source) -> pl.Series:
        """The `time` column, which must be filled."""
        times = self.times(table, source).alias("time")
        table.reject(times.is_null(), times, "is empty")
        return times

    def check_zones(self) -> None:
        """Refuse to guess whose clock the times without a zone are on."""
        if self._local and self._zoned and not self.config.timezone:
            raise InputError(
                f"{self._zoned} has times with a zone and {self._local} has times without; "
                'say whose clock those are on, as in timezone = "Europe/Berlin"'
            )

    def check_span(self, times: pl.Series, places: list[tuple[str, pl.Series]]) -> None:
        """Refuse a few times that lie far from all the rest, and a history that is too long.

        `places` has the source and row numbers of each part of `times`.
        """
        periods = times.to_numpy() // self.config.period
        if len(periods) == 0:
            return
        few = min(len(periods) // 20, 3 + len(periods) // 10_000)
        low, high = np.partition(periods, [few, -few - 1])[[few, -few - 1]]
        reach = max(120, (high - low) / 2)
        stray = (periods < low - reach) | (periods > high + reach)
        if stray.any():
            position = int(stray.argmax())
            shown = self.config.clock.say(times[position])
            for source, rows in places:
                if position < len(rows):
                    raise InputError(
                        f"{source}, row {rows[position]}: time {shown} lies far from all the "
                        "others; is it mistyped?"
                    )
                position -= len(rows)
        if (span := np.ptp(periods)) > MAX_PERIODS:
            raise InputError(
                f"{places[0][0]} spans {span:,.0f} periods, and the limit is {MAX_PERIODS:,}; "
                "set a longer period"
            )


def asset_rows(table: Table, names: pl.Series, assets: pl.DataFrame) -> pl.Series:
    """Each name's row in `assets`. Case and leading zeros count only where they tell two apart."""
    known = assets["asset"].to_list()
    loose: dict[str, int | None] = {}
    for row, name in enumerate(known):
        loose[_loose(name)] = None if _loose(name) in loose else row
    exact = {name: row for row, name in enumerate(known)}
    lookup = {name: exact.get(name, loose.get(_loose(name))) for name in names.unique()}
    rows = names.replace_strict(lookup, default=None, return_dtype=pl.UInt32)
    table.reject(rows.is_null(), names, "is not in the assets table")
    return rows.alias("asset")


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
