"""The sensors table: its parts sorted a few assets at a time, checked and described."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from jaxprob import tables
from jaxprob.fleet.config import Config
from jaxprob.fleet.data import strays
from jaxprob.fleet.data.folder import Folder
from jaxprob.fleet.data.parts import BUCKETS, Known, Part, PartReader, Parts, no_rows
from jaxprob.fleet.data.readings import Block, Readings, Shelf, Stored
from jaxprob.fleet.data.roster import Roster
from jaxprob.fleet.plurals import counted
from jaxprob.fleet.processes import Processes
from jaxprob.tables import InputError

_BLOCK_ROWS = 2**19


def read_sensors(
    folder: Folder, roster: Roster, processes: Processes, known: Known | None
) -> tuple[Readings, Parts]:
    """One row for each asset and time, with nulls for missing readings."""
    source = folder.config.sensors
    empty = no_rows(source)
    if not source.names:
        if files := folder.files("sensors", source):
            raise InputError(f"{files[0]}: list its sensors in fleet.toml, under [sensors]")
        folder.notes.append("Read no sensors: risk will come from age and history alone.")
        return Readings((Block.of(empty),), processes), {}
    files = folder.required_files("sensors", source)
    reader = PartReader(folder, roster, processes.share(len(roster.names)), known)
    parts = reader.read(files)
    found = [part for pieces in parts.values() for _, part in pieces]
    seen = [part.visits for part in found if part.visits is not None]
    none = strays.visits_of(folder.config, "", empty["time"], empty["asset"])
    visits = processes.stack(pl.concat([none, *seen]))
    strays.check_readings(folder.config, visits)
    blocks, extremes = zip(*_sorted_blocks(found, empty, reader.shelf), strict=True)
    readings, rows_read = Readings(blocks, processes), int(visits["count"].sum())
    if known:
        folder.notes.append(f"Read {rows_read:,} rows since {folder.config.clock.say(known.time)}.")
        return readings, parts
    gathered = processes.gather([dict(part.missing) for part in found])
    missing = sum((Counter(counts) for own in gathered for counts in own), Counter[str]())
    if readings:
        folder.notes += _describe(folder, readings, len(roster.names), rows_read, missing)
        folder.notes += _check_sensors(files[0], processes.stack(pl.concat(extremes)))
    elif missing:
        raise InputError(
            f"{files[0]} holds no readings of the sensors in fleet.toml, only {_list(missing)}; "
            "check their names, and set tag_pattern if tags are not like P001.vibration"
        )
    else:
        folder.notes.append("Read no readings: risk will come from age and history alone.")
    unused = processes.gather(list(dict.fromkeys(name for part in found for name in part.unused)))
    lent = _used_by_other_tables(folder.config)
    names = (name for own in unused for name in own if tables.fold(name) not in lent)
    folder.note_unused("sensors", names)
    return readings, parts


def _used_by_other_tables(config: Config) -> set[str]:
    """The readings' files may also hold a failure flag, and stand in for the register."""
    names = [log.name("flag") for log in config.events if "flag" in log.columns]
    if not config.assets.listed:
        names += map(config.assets.name, config.assets.ours)
    return set(map(tables.fold, names))


def _sorted_blocks(
    parts: list[Part], empty: pl.DataFrame, shelf: Shelf
) -> Iterator[tuple[Block, pl.DataFrame]]:
    """Join buckets into blocks of a useful size. Give each with its sensors' least and most."""
    groups, size = defaultdict[int, list[Stored]](list, {0: []}), 0
    for bucket in range(BUCKETS):
        group = size // _BLOCK_ROWS
        for stored, length in (part.rows[bucket] for part in parts if bucket in part.rows):
            groups[group].append(stored)
            size += length
    for group_rows in groups.values():
        stored = partial(_joined, (empty.clone, *group_rows))
        rows = _one_row_each(read := stored())
        sensors = rows.drop("asset", "time")
        block = Block.of(rows, stored if rows is read else shelf.put(rows))
        yield block, pl.concat([sensors.min(), sensors.max()])


def _joined(pieces: tuple[Stored, ...]) -> pl.DataFrame:
    """Rows in order of time, as a log has them, need only this quick sort and no second copy."""
    rows = pl.concat(rows() for rows in pieces)
    return rows if rows["asset"].is_sorted() else rows.sort("asset", maintain_order=True)


def _one_row_each(readings: pl.DataFrame) -> pl.DataFrame:
    """Sort, average the rows that share an asset and a time, and drop those with no reading."""
    asset, time = pl.col("asset"), pl.col("time")
    filled = readings.select(pl.any_horizontal(pl.exclude("asset", "time").is_not_null()))
    if not filled.to_series().all():
        readings = readings.filter(filled.to_series())
    in_order = ((asset > asset.shift()) | ((asset == asset.shift()) & (time > time.shift()))).all()
    if not readings.select(in_order).item():
        readings = readings.sort("asset", "time", maintain_order=True)
    if not readings.select(in_order).item():
        readings = readings.group_by("asset", "time", maintain_order=True).mean()
    return readings


def _list(missing: Counter[str]) -> str:
    commonest = sorted(missing.items(), key=lambda item: (-item[1], item[0]))[:8]
    return ", ".join(f"{text} ({count:,})" for text, count in commonest)


def _check_sensors(file: Path, extremes: pl.DataFrame) -> list[str]:
    for sensor in extremes:
        if sensor.count() == 0:
            raise InputError(f"{file}: sensor {sensor.name!r} has no readings")
    constant = [sensor.name for sensor in extremes if sensor.min() == sensor.max()]
    return [f"Suspect: these sensors never change: {', '.join(constant)}."] if constant else []


def _describe(
    folder: Folder, readings: Readings, assets: int, rows_read: int, missing: Counter[str]
) -> list[str]:
    first, last = map(folder.config.clock.say, (readings.first, readings.last))
    notes = [f"Read {len(readings):,} rows of readings, from {first} to {last}."]
    if rows_read > len(readings):
        notes.append(f"They came from {rows_read:,} rows, less blanks, joined by asset and time.")
    if missing:
        notes.append(f"Read as missing: {_list(missing)}.")
    if silent := assets - readings.census.height:
        notes.append(f"Suspect: there are no readings from {counted(silent, 'asset')}.")
    return notes
