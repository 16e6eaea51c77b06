"""The sensors table, read a piece at a time and sorted a few assets at a time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from jaxprob import tables
from jaxprob.fleet.loading.folder import Folder, Roster
from jaxprob.fleet.loading.layouts import ROW, RowReader
from jaxprob.fleet.processes import Processes
from jaxprob.fleet.readings import Block, Readings, Shelf, Stored
from jaxprob.tables import InputError, Piece, Table

_BUCKETS, _BLOCK_ROWS = 64, 2**19


class Known(NamedTuple):
    """What an earlier run has dealt with: the rows before `time`.

    Attributes:
        digests: By its stamp, the digest of each file or piece that holds no later row.
    """

    time: float
    digests: Mapping[str, int]


class Part(NamedTuple):
    """What came of one piece of a sensor file.

    Attributes:
        digest: Of its rows that were known. They are not kept.
        rows: The rest as they were read, in buckets of assets, each with its length.
        visits: For `Folder.check_span`.
        missing: The cells that were passed over, counted by cause.
    """

    digest: int = 0
    rows: Mapping[int, tuple[Stored, int]] = {}
    last: float = -math.inf
    visits: pl.DataFrame | None = None
    missing: Mapping[str, int] = {}


type Parts = dict[str, list[tuple[str | None, Part]]]
"""By the stamp of each file, its parts with theirs. A stamp changes when the rows do."""


def digest(rows: pl.DataFrame, before: float) -> int:
    """Of the rows before a time. It is a sum modulo 2**64, so their order does not matter."""
    earlier = rows.filter(pl.col("time") < before)
    return int(earlier.hash_rows().to_numpy().sum())


def read_sensors(
    folder: Folder, roster: Roster, processes: Processes, known: Known | None
) -> tuple[Readings, Parts]:
    """One row for each asset and time, with nulls for missing readings."""
    source, own, shelf = folder.config.sensors, processes.share(len(roster.names)), Shelf()
    columns = {"asset": pl.UInt32} | dict.fromkeys(["time", *source.names], pl.Float64)
    empty = pl.DataFrame(schema=columns)
    if not source.names:
        if files := folder.files("sensors", source):
            raise InputError(f"{files[0]}: list its sensors in fleet.toml, under [sensors]")
        folder.notes.append("Read no sensors: risk will come from age and history alone.")
        return Readings((Block.of(empty),), processes), {}
    since, digests = known or (-math.inf, {})

    def convert(table: Table) -> Part:
        reader = RowReader(folder, roster, own)
        read = pl.concat([empty, reader.read(table)], how="diagonal")
        earlier = digest(read.drop(ROW), since) if known else 0
        read = read.filter(pl.col("time") >= since) if known else read
        bucket = pl.col("asset").cast(pl.Int64).sub(own.start) * _BUCKETS // max(len(own), 1)
        buckets = read.with_columns(bucket.alias(ROW)).partition_by(
            ROW, as_dict=True, include_key=False
        )
        return Part(
            digest=earlier,
            rows={key: (shelf.put(rows), len(rows)) for (key,), rows in buckets.items()},
            last=float(read["time"].to_numpy().max(initial=-math.inf)),
            visits=folder.visits(table.source, read["time"], read[ROW]),
            missing=reader.missing,
        )

    def skip(piece: Piece) -> Part | None:
        if piece.checksum and piece.checksum in digests:
            return Part(digests[piece.checksum])
        elsewhere = processes.count > 1 and _belongs_elsewhere(
            piece, source.name("asset"), roster, own
        )
        return Part() if elsewhere else None

    expect = [source.name(name) for name in ("asset", "time", "tag", "value", *source.names)]
    files, parts = (
        folder.required_files("sensors", source),
        dict[str, list[tuple[str | None, Part]]](),
    )
    for file in files:
        if (stamp := _stamp(file)) in digests:
            parts[stamp] = [(None, Part(digests[stamp]))]
        else:
            parts[stamp] = tables.read_in_pieces(file, convert, expect=expect, skip=skip)
    found = [part for pieces in parts.values() for _, part in pieces]
    nothing = folder.visits("", empty["time"], empty["asset"])
    visits = processes.stack(
        pl.concat([nothing, *(p.visits for p in found if p.visits is not None)])
    )
    folder.check_span(visits)
    blocks, extremes = zip(*_sorted_blocks(found, empty, shelf), strict=True)
    readings, rows_read = Readings(blocks, processes), int(visits["count"].sum())
    if known:
        folder.notes.append(f"Read {rows_read:,} rows since {folder.config.clock.say(since)}.")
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
    return readings, parts


def _stamp(file: Path) -> str:
    status = file.stat()
    return f"{file.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _belongs_elsewhere(piece: Piece, column: str, roster: Roster, own: range) -> bool:
    """Whether a look at its asset column shows that other processes own all of its rows."""
    if piece.scan is None:
        return False
    names = [n for n in piece.scan.collect_schema() if tables.fold(n) == tables.fold(column)]
    if len(names) != 1:
        return False
    assets = roster.exact_rows(piece.scan.select(names).unique().collect().to_series())
    return all(asset is not None and asset not in own for asset in assets)


def _sorted_blocks(
    parts: list[Part], empty: pl.DataFrame, shelf: Shelf
) -> Iterator[tuple[Block, pl.DataFrame]]:
    """Join buckets into blocks of a useful size. Give each with its sensors' least and most."""
    groups, size = defaultdict[int, list[Stored]](list, {0: []}), 0
    for bucket in range(_BUCKETS):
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
        notes.append(f"Suspect: {silent:,} assets have no readings.")
    return notes
