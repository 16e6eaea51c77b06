"""Readings in each layout: a column for each sensor, a row for each tag, or a column for each."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import polars as pl

from jaxprob import tables
from jaxprob.fleet.config import Sensors
from jaxprob.fleet.data.folder import Folder
from jaxprob.fleet.data.roster import Roster
from jaxprob.tables import AmbiguousError, Table

# No sensor can have this name.
ROW = "_time"


@dataclass
class RowReader:
    """Turns a table into rows of `asset`, `time` and sensors, with the `ROW` that each came from.

    Attributes:
        own: The assets to keep.
        missing: The cells that were passed over, counted by cause.
        other_tags: Those that name none of our sensors.
    """

    folder: Folder
    roster: Roster
    own: range
    missing: Counter[str] = field(default_factory=Counter)
    other_tags: list[str] = field(default_factory=list)

    @property
    def source(self) -> Sensors:
        """The settings."""
        return self.folder.config.sensors

    def read(self, table: Table) -> pl.DataFrame:
        """Find the layout, and read it."""
        name = self.source.name
        if tag := _tag_column(table, self.source):
            return self._row_for_each_tag(table, tag)
        if tags := _tags_in_header(table, self.source):
            return self._column_for_each_tag(table, tags)
        table, keys = self._keyed(table, table.raw(name("asset")))
        cells = self._values(table, [name(sensor) for sensor in self.source.names])
        return keys.with_columns(cells[name(s)].alias(s) for s in self.source.names)

    def _row_for_each_tag(self, table: Table, tag: str) -> pl.DataFrame:
        asset, tags = table.find(self.source.name("asset")), table.text(tag)
        splits = {}
        for text in tags.unique().sort():
            bare = asset and _sensor(self.source, text)
            if split := (text, bare) if bare else _split(self.source, text):
                splits[text] = split
            else:
                self.other_tags.append(text)
        known = pl.Series(list(splits), dtype=pl.String)
        owners, sensors = (
            pl.Series([s[i] for s in splits.values()], dtype=pl.String) for i in (0, 1)
        )
        wanted = tags.is_in(known.implode())
        self.missing["another tag"] += int((~wanted).sum()) * (0 in self.own)
        table, tags = table.keep(wanted), tags.filter(wanted)
        names = table.raw(asset) if asset else tables.recode(tags, known, owners).alias("the asset")
        table, keys = self._keyed(table, names)
        sensor = tables.recode(table.text(tag), known, sensors)
        value = self._values(table, [self.source.name("value")]).to_series()
        return keys.with_columns(value.set(sensor != s, None).alias(s) for s in sensor.unique())

    def _column_for_each_tag(self, table: Table, tags: dict[str, tuple[str, str]]) -> pl.DataFrame:
        table.used.update(tags)  # Other processes read the rest.
        header = replace(table, rows=pl.Series([1] * len(tags)))
        owners = self._assets(header, pl.Series("the asset", [a for a, _ in tags.values()]))
        own = {tag: owner for tag, owner in zip(tags, owners, strict=True) if owner in self.own}
        keys = pl.DataFrame([self.folder.required_times(table, self.source), table.rows.alias(ROW)])
        cells, by_asset = self._values(table, list(own)), defaultdict(list)
        for tag, owner in own.items():
            by_asset[owner].append(cells[tag].alias(tags[tag][1]))
        frames = [keys.clear().with_columns(asset=pl.lit(0, pl.UInt32))]
        for owner, columns in by_asset.items():
            asset = pl.repeat(owner, keys.height, dtype=pl.UInt32, eager=True).alias("asset")
            distinct = len({column.name for column in columns}) == len(columns)
            groups = [columns] if distinct else [[column] for column in columns]
            frames += [keys.hstack([asset, *group]) for group in groups]
        return pl.concat(frames, how="diagonal")

    def _keyed(self, table: Table, names: pl.Series) -> tuple[Table, pl.DataFrame]:
        """The good rows of our own assets, and the asset, time and number of each."""
        assets = self._assets(table, names)
        wanted = self._good(table, assets.is_between(self.own.start, self.own.stop, "left"))
        table = table.keep(wanted)
        time = self.folder.required_times(table, self.source)
        return table, pl.DataFrame([assets.filter(wanted), time, table.rows.alias(ROW)])

    def _assets(self, table: Table, names: pl.Series) -> pl.Series:
        """An asset that is not listed gets a row that no process owns."""
        rows = self.roster.rows(table, names, self.source.skip_unlisted)
        self.missing["an unlisted asset"] += rows.null_count() * (0 in self.own)
        return rows.fill_null(len(self.roster.names))

    def _good(self, table: Table, own: pl.Series) -> pl.Series:
        source = self.source
        if "quality" not in source.columns and not (table.find("quality") and table.find("value")):
            return own
        quality = table.text(source.name("quality"), required=False)
        good = quality.str.to_lowercase().is_in([word.lower() for word in source.good_quality])
        if good.any():
            table.evidence.add((quality.name, "good"))
        elif (quality.name, "good") not in table.evidence:
            advice = "is not good, nor is any other row; set good_quality"
            table.reject(~good, quality, advice, AmbiguousError)
        counts = quality.filter(own & ~good).value_counts(name="").rows()
        self.missing.update({f"quality {word}": count for word, count in counts})
        return own & good.fill_null(True)

    def _values(self, table: Table, columns: list[str]) -> pl.DataFrame:
        read = tables.numbers(table, columns, decimal=self.folder.config.decimal, allow_status=True)
        self.missing.update(read.statuses)
        return read.frame


def assets_named(table: Table, source: Sensors) -> pl.Series:
    """The asset of each row or, where tags name them, each asset once."""
    if table.find(source.name("asset")):
        return table.text(source.name("asset"))
    tag = _tag_column(table, source)
    tags = table.text(tag).unique(maintain_order=True) if tag else table.frame.columns
    if not (splits := [split for text in tags if (split := _split(source, text))]) and not tag:
        table.raw(source.name("asset"))  # Raises, listing the columns.
    return pl.Series("asset", [asset for asset, _ in splits], pl.String)


def _tag_column(table: Table, source: Sensors) -> str | None:
    tag = table.find(source.name("tag")) or table.find("sensor")
    return tag if table.find(source.name("value")) else None


def _tags_in_header(table: Table, source: Sensors) -> dict[str, tuple[str, str]]:
    if table.find(source.name("asset")):
        return {}
    return {column: split for column in table.frame.columns if (split := _split(source, column))}


def _sensor(source: Sensors, name: str) -> str | None:
    """Our name for the table's, if it is one of our sensors."""
    theirs = {tables.fold(source.name(ours)): ours for ours in source.names}
    return theirs.get(tables.fold(name))


def _split(source: Sensors, tag: str) -> tuple[str, str] | None:
    """The asset and our sensor in a tag such as P001.vibration, if it is one of ours."""
    endings = "|".join(re.escape(source.name(name)) for name in source.names)
    pattern = source.tag_pattern or rf"(?i)(?P<asset>.+?)[._/:| -]+(?P<sensor>{endings})"
    if (match := re.fullmatch(pattern, tag)) and (sensor := _sensor(source, match["sensor"])):
        return match["asset"], sensor
    return None
