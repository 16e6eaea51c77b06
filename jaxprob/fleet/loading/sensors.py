"""The sensors table: a column for each sensor, a row for each tag, or a column for each tag."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import polars as pl

from jaxprob import tables
from jaxprob.fleet.config import Sensors
from jaxprob.fleet.loading.folder import Folder, asset_rows
from jaxprob.tables import InputError, Table


class Part(NamedTuple):
    """One sensor file: a stamp that changes when it does, and its rows unless it was skipped."""

    stamp: str
    rows: pl.DataFrame | None


def read_sensors(
    folder: Folder, assets: pl.DataFrame, skip: Callable[[Path, str], bool] | None
) -> tuple[pl.DataFrame, dict[str, Part]]:
    """One row for each asset and time, sorted, with nulls for missing readings."""
    source = folder.config.sensors
    names = [*source.condition, *source.context]
    empty = pl.DataFrame(schema={"asset": pl.UInt32} | dict.fromkeys(["time", *names], pl.Float64))
    if not names:
        if files := folder.files("sensors", source):
            raise InputError(f"{files[0]}: list its sensors in fleet.toml, under [sensors]")
        folder.notes.append("Read no sensors: risk will come from age and history alone.")
        return empty, {}
    expect = [source.name(name) for name in ("asset", "time", "tag", "value", *names)]
    parts, places, skipped = dict[str, Part](), [], Counter[str]()
    for file in folder.required_files("sensors", source):
        status, name, rows = file.stat(), file.resolve(), None
        stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        if not (skip and skip(name, stamp)):
            table = _good_rows(tables.read(file, expect=expect), source, skipped)
            rows, numbers = _read_part(folder, table, assets, skipped)
            places.append((table.source, numbers))
        parts[str(name)] = Part(stamp, rows)
    read = [part.rows for part in parts.values() if part.rows is not None]
    readings = pl.concat([empty, *read], how="diagonal")
    folder.check_span(readings["time"], places)
    rows_read, readings = readings.height, _one_row_each(readings)
    if len(read) < len(parts):
        folder.notes.append(f"Read {rows_read:,} rows from the {len(read)} newest sensor files.")
        return readings, parts
    for sensor in names:
        if rows_read and readings[sensor].count() == 0:
            raise InputError(f"{places[0][0]}: sensor {sensor!r} has no readings")
    folder.notes += _describe(folder, readings, assets.height, rows_read, skipped)
    return readings, parts


def _good_rows(table: Table, source: Sensors, skipped: Counter[str]) -> Table:
    if "quality" not in source.columns and not (table.find("quality") and table.find("value")):
        return table
    quality = table.text(source.name("quality"), required=False)
    good = quality.str.to_lowercase().is_in([word.lower() for word in source.good_quality])
    if good.count() and not good.any():
        table.reject(~good, quality, "is not good, nor is any other row; set good_quality")
    skipped.update(f"quality {word}" for word in quality.filter(~good))
    return table.keep(good.fill_null(True))


def _read_part(
    folder: Folder, table: Table, assets: pl.DataFrame, skipped: Counter[str]
) -> tuple[pl.DataFrame, pl.Series]:
    """The part's readings, and the row that each came from."""
    source = folder.config.sensors
    sensors = {tables.fold(source.name(n)): n for n in (*source.condition, *source.context)}
    time = folder.required_times(table, source)

    def values(columns: list[str]) -> pl.DataFrame:
        read = tables.numbers(table, columns, decimal=folder.config.decimal, allow_status=True)
        skipped.update(read.statuses)
        return read.frame

    has_assets = table.find(source.name("asset"))
    tag = table.find(source.name("tag")) or table.find("sensor")
    tagged = {c: split for c in table.frame.columns if (split := _split(c, source, sensors))}
    if tag and table.find(source.name("value")):
        tags = table.text(tag)
        splits = {
            text: (None, sensors[tables.fold(text)])
            if has_assets and tables.fold(text) in sensors
            else _split(text, source, sensors)
            for text in tags.unique()
        }
        wanted = tags.is_in([text for text, split in splits.items() if split])
        skipped["another tag"] += int((~wanted).sum())
        table, tags, time = table.keep(wanted), tags.filter(wanted), time.filter(wanted)
        owner, sensor = (
            tags.replace_strict({t: s[i] for t, s in splits.items() if s}, return_dtype=pl.String)
            for i in (0, 1)
        )
        owner = table.text(source.name("asset")) if has_assets else owner
        value = values([source.name("value")]).to_series()
        columns = [value.set(sensor != name, None).alias(name) for name in sensor.unique()]
        return pl.DataFrame([asset_rows(table, owner, assets), time, *columns]), table.rows
    if tagged and not has_assets:
        cells, header = values(list(tagged)), Table(table.source, table.frame, table.rows[:1] - 1)
        pieces = [
            pl.DataFrame([time, cells[column].alias(name)]).with_columns(
                asset_rows(header, pl.Series("the asset", [owner]), assets)[0:1].new_from_index(
                    0, len(time)
                )
            )
            for column, (owner, name) in tagged.items()
        ]
        return pl.concat(pieces, how="diagonal"), pl.concat([table.rows] * len(pieces))
    owners = asset_rows(table, table.text(source.name("asset")), assets)
    cells = values([source.name(name) for name in sensors.values()])
    columns = [cells[source.name(name)].alias(name) for name in sensors.values()]
    return pl.DataFrame([owners, time, *columns]), table.rows


def _split(tag: str, source: Sensors, sensors: dict[str, str]) -> tuple[str, str] | None:
    """The asset and our sensor in a tag such as P001.vibration, if it is one of ours."""
    endings = "|".join(re.escape(source.name(name)) for name in sensors.values())
    pattern = source.tag_pattern or rf"(?i)(?P<asset>.+?)[._/:| -]+(?P<sensor>{endings})"
    match = re.fullmatch(pattern, tag)
    if match and (name := sensors.get(tables.fold(match["sensor"]))):
        return match["asset"], name
    return None


def _one_row_each(readings: pl.DataFrame) -> pl.DataFrame:
    """Sort, average the rows that share an asset and a time, and drop those with no reading."""
    asset, time = pl.col("asset"), pl.col("time")
    filled = readings.select(pl.any_horizontal(pl.exclude("asset", "time").is_not_null()))
    if not filled.to_series().all():
        readings = readings.filter(filled.to_series())
    in_order = ((asset > asset.shift()) | ((asset == asset.shift()) & (time > time.shift()))).all()
    if not readings.select(in_order).item():
        readings = readings.sort("asset", "time")
    if not readings.select(in_order).item():
        readings = readings.group_by("asset", "time", maintain_order=True).mean()
    return readings


def _describe(
    folder: Folder, readings: pl.DataFrame, assets: int, rows_read: int, skipped: Counter[str]
) -> list[str]:
    if readings.is_empty():
        return ["Read no readings: risk will come from age and history alone."]
    clock, times = folder.config.clock, readings["time"].to_numpy()
    notes = [
        f"Read {readings.height:,} rows of readings, from {clock.say(times.min())} "
        f"to {clock.say(times.max())}."
    ]
    if merged := rows_read - readings.height:
        notes.append(
            f"Merged or dropped {merged:,} rows that repeat an asset and time, or are blank."
        )
    if skipped := +skipped:
        counts = ", ".join(f"{text} ({count:,})" for text, count in skipped.most_common(8))
        notes.append(f"Read as missing: {counts}.")
    if silent := assets - readings["asset"].n_unique():
        notes.append(f"Suspect: {silent:,} assets have no readings.")
    constant = [
        name for name in readings.columns[2:] if readings[name].min() == readings[name].max()
    ]
    if constant:
        notes.append(f"Suspect: these sensors never change: {', '.join(constant)}.")
    return notes
