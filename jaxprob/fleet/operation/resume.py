"""Carry the filters on from a checkpoint, without reading the history behind it again.

The checkpoint trails the plan by four horizons, so rows that come late by less are simply read. If
anything older has changed, it is not used, and the filters run from the beginning.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
import polars as pl

from jaxprob._arrays import Floats
from jaxprob._record import Record
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.data.parts import Parts, digest
from jaxprob.fleet.data.readings import Readings
from jaxprob.fleet.features import Timeline, build_timeline
from jaxprob.fleet.following import Memory, Snapshot, follow
from jaxprob.fleet.planning import Planner
from jaxprob.fleet.recent import Recent, watch_recent

_HORIZONS_BEHIND = 4


class Checkpoint(Record):
    """The filters at one time, and enough to tell whether the rows before it are still the same.

    Attributes:
        context: A digest of the model's version, the settings, the assets and the earlier events.
        digest: Of the earlier readings.
        settled: As `Known.digests`.
        heard: `(3, rows)` an asset, and the times of its first and last earlier reading.
    """

    time: float
    context: str
    digest: int
    settled: dict[str, int]
    heard: Floats
    memory: Memory
    recent: Recent

    def holds(self, data: FleetData, parts: Parts, version: int, now: float) -> bool:
        """Whether resuming would give what a run from the beginning gives."""
        periods = (now - self.time) / data.config.period
        earlier = sum(part.digest for pieces in parts.values() for _, part in pieces)
        return (
            periods > 0.5
            and abs(periods - round(periods)) < 1e-6
            and self.context == _context(data, version, self.time)
            and earlier % 2**64 == self.digest
        )

    def restore(self, data: FleetData) -> FleetData:
        """Stand in for the rows not read, with a blank one at each asset's first and last time."""
        asset, *times = self.heard
        blank = pl.DataFrame(
            {"asset": np.tile(asset, 2).astype(np.uint32), "time": np.ravel(times)}
        )
        rows = pl.concat([blank, data.sensors.frame()], how="diagonal")
        return replace(data, sensors=Readings.of(rows.sort("asset", maintain_order=True)))


class Advance(NamedTuple):
    """Where the filters got to."""

    now: Snapshot
    recent: Recent
    checkpoint: Checkpoint | None
    timeline: Timeline


def advance(
    planner: Planner, version: int, parts: Parts, now: float, start: Checkpoint | None
) -> Advance:
    """Filter up to `now`, from a checkpoint that `holds` or else from the beginning."""
    data, config = planner.data, planner.data.config
    timeline = build_timeline(data, now, planner.layout, begin=start.time if start else None)
    kept = max(len(timeline.ends) - _HORIZONS_BEHIND * config.horizon_periods, 0)
    saved = start.memory if start else None

    def saving(moments: Iterator[Snapshot]) -> Iterator[Snapshot]:
        nonlocal saved
        for count, moment in enumerate(moments, 1):
            saved = moment.memory if count == kept else saved
            yield moment

    moments = saving(follow(planner.model, data, timeline, saved))
    last, recent = watch_recent(planner, moments, timeline.ends, start.recent if start else None)
    if saved is None:  # The history is too short to leave any of it behind.
        return Advance(last, recent, None, timeline)
    time = float(timeline.ends[0] + (kept - 1) * config.period)
    heard = data.sensors.before(time).census.select("asset", "first", "last").to_numpy().T
    total, settled = _digests(parts, time)
    checkpoint = Checkpoint(
        time=time,
        context=_context(data, version, time),
        digest=total,
        settled=(start.settled if start else {}) | settled,
        heard=heard,
        memory=jax.device_get(saved),
        recent=recent.until(time),
    )
    return Advance(last, recent, checkpoint, timeline)


def _digests(parts: Parts, before: float) -> tuple[int, dict[str, int]]:
    """Of all the readings before a time, and of each file and piece that holds no others."""
    total, settled = 0, {}
    for file, pieces in parts.items():
        of_file = 0
        for stamp, part in pieces:
            earlier = part.digest + sum(digest(rows(), before) for rows, _ in part.rows.values())
            if stamp and part.last < before:
                settled[stamp] = earlier % 2**64
            of_file += earlier
        if all(part.last < before for _, part in pieces):
            settled[file] = of_file % 2**64
        total += of_file
    return total % 2**64, settled


def _context(data: FleetData, version: int, before: float) -> str:
    assets = data.assets.with_columns(pl.when(pl.col("retired") < before).then("retired"))
    register = assets.write_csv(), data.attributes.write_csv()
    facts = version, data.config, register, digest(data.events, before)
    return hashlib.sha256(repr(facts).encode()).hexdigest()
