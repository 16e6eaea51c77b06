"""Carry the filters on from a checkpoint, without reading the history behind it again.

The checkpoint trails the plan by four horizons, so rows that come late by less are simply read. If
anything older has changed, it is not used, and the filters run from the beginning.
"""

import hashlib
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
from jaxprob.fleet.health import HealthState, stack
from jaxprob.fleet.model import FleetModel
from jaxprob.fleet.planning import Snapshot
from jaxprob.fleet.review import Recent
from jaxprob.fleet.timeline import build_timeline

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
    health: HealthState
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
    checkpoint: Checkpoint


def advance(
    model: FleetModel,
    version: int,
    data: FleetData,
    parts: Parts,
    now: float,
    start: Checkpoint | None,
) -> Advance:
    """Filter up to `now`, from a checkpoint that `holds` or else from the beginning."""
    config = data.config
    timeline = build_timeline(
        data, now, model.health.row_rules, begin=start.time if start else None
    )
    kept = max(len(timeline.ends) - _HORIZONS_BEHIND * config.horizon_periods, 0)
    saved = state = start.health if start else model.health.start(data.assets.height)
    traces = []
    for state, trace in model.health.follow(timeline, saved):
        traces.append(trace)
        saved = state if len(traces) == kept else saved
    recent = Recent.of(timeline, stack(traces), start.recent if start else None)
    time = float(timeline.ends[0] + (kept - 1) * config.period)
    heard = data.sensors.before(time).census.select("asset", "first", "last").to_numpy().T
    total, settled = _digests(parts, time)
    checkpoint = Checkpoint(
        time=time,
        context=_context(data, version, time),
        digest=total,
        settled=(start.settled if start else {}) | settled,
        heard=heard,
        health=jax.device_get(saved),
        recent=recent.until(time),
    )
    return Advance(Snapshot.of(timeline, -1, state), recent, checkpoint)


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
    facts = version, data.config, data.assets.write_csv(), digest(data.events, before)
    return hashlib.sha256(repr(facts).encode()).hexdigest()
