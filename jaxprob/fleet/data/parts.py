"""The sensor files, read a piece at a time, with what an update needs to pass over old ones."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import polars as pl

from jaxprob import tables
from jaxprob.fleet.config import Sensors
from jaxprob.fleet.data.folder import Folder
from jaxprob.fleet.data.layouts import ROW, RowReader
from jaxprob.fleet.data.readings import Shelf, Stored
from jaxprob.fleet.data.roster import Roster
from jaxprob.fleet.data.strays import visits_of
from jaxprob.tables import Piece, Table

BUCKETS = 64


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
        visits: For `strays`.
        missing: The cells that were passed over, counted by cause.
        unused: The columns and tags that were not read.
    """

    digest: int = 0
    rows: Mapping[int, tuple[Stored, int]] = {}
    last: float = -math.inf
    visits: pl.DataFrame | None = None
    missing: Mapping[str, int] = {}
    unused: tuple[str, ...] = ()


type Parts = dict[str, list[tuple[str | None, Part]]]
"""By the stamp of each file, its parts with theirs. A stamp changes when the rows do."""


def digest(rows: pl.DataFrame, before: float) -> int:
    """Of the rows before a time. It is a sum modulo 2**64, so their order does not matter."""
    earlier = rows.filter(pl.col("time") < before)
    return int(earlier.hash_rows().to_numpy().sum())


def no_rows(source: Sensors) -> pl.DataFrame:
    """The columns that all readings have."""
    floats = dict.fromkeys(["time", *source.names], pl.Float64)
    return pl.DataFrame(schema={"asset": pl.UInt32} | floats)


@dataclass
class PartReader:
    """Puts the rows of the `own` assets on a shelf, unless they are `known`."""

    folder: Folder
    roster: Roster
    own: range
    known: Known | None
    shelf: Shelf = field(default_factory=Shelf)

    def read(self, files: list[Path]) -> Parts:
        """Every file's parts."""
        source = self.folder.config.sensors
        parts: Parts = {}
        for file in files:
            status = file.stat()
            stamp = f"{file.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            parts[stamp] = (
                [(None, settled)]
                if (settled := self._settled(stamp))
                else self.folder.read_in_pieces(file, source, self._convert, self._skip)
            )
        return parts

    def _settled(self, stamp: str | None) -> Part | None:
        digests = self.known.digests if self.known else {}
        return Part(digests[stamp]) if stamp and stamp in digests else None

    def _skip(self, piece: Piece) -> Part | None:
        if piece.scan is None or len(self.own) == len(self.roster.names):
            return self._settled(piece.checksum)
        # A look at the asset column may show that other processes own all of these rows.
        column = tables.fold(self.folder.config.sensors.name("asset"))
        names = [name for name in piece.scan.collect_schema() if tables.fold(name) == column]
        if len(names) != 1:
            return None
        assets = self.roster.exact_rows(piece.scan.select(names).unique().collect().to_series())
        return None if any(row is None or row in self.own for row in assets) else Part()

    def _convert(self, table: Table) -> Part:
        reader, earlier = RowReader(self.folder, self.roster, self.own), 0
        rows = pl.concat([no_rows(reader.source), reader.read(table)], how="diagonal")
        if self.known:
            earlier = digest(rows.drop(ROW), self.known.time)
            rows = rows.filter(pl.col("time") >= self.known.time)
        visits = visits_of(self.folder.config, table.source, rows["time"], rows[ROW])
        bucket = (rows["asset"].cast(pl.Int64) - self.own.start) * BUCKETS // max(len(self.own), 1)
        keyed = rows.with_columns(bucket.alias(ROW))
        buckets = keyed.partition_by(ROW, as_dict=True, include_key=False)
        return Part(
            digest=earlier,
            rows={key: (self.shelf.put(own), len(own)) for (key,), own in buckets.items()},
            last=float(rows["time"].to_numpy().max(initial=-math.inf)),
            visits=visits,
            missing=reader.missing,
            unused=(*table.unused(), *reader.other_tags),
        )
