"""Carry the filters on from a checkpoint, without reading the history behind it again.

The checkpoint trails the plan by four horizons, so rows that come late by less are simply read. If
anything older has changed, it is not used, and the filters run from the beginning.
"""

import hashlib
import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import polars as pl

from jaxprob._arrays import Floats
from jaxprob._record import Record
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.health import HealthState, stack
from jaxprob.fleet.loading.sensors import Part
from jaxprob.fleet.model import FleetModel
from jaxprob.fleet.planning import Snapshot
from jaxprob.fleet.review import Recent
from jaxprob.fleet.timeline import build_timeline

_HORIZONS_BEHIND = 4


class Checkpoint(Record):
    """The filters at one time, and enough to tell whether the rows before it are still the same.

    Attributes:
        context: A digest of the model's version, the settings, the assets and the earlier events.
        parts: For each sensor file: its stamp, its last time, and a digest of its earlier rows.
        heard: `(3, rows)` an asset, and the times of its first and last earlier reading.
    """

    time: float
    context: str
    parts: dict[str, tuple[str, float, int]]
    heard: Floats
    health: HealthState
    recent: Recent

    def settled(self, file: Path, stamp: str) -> bool:
        """Whether a sensor file is unchanged, and holds nothing after the checkpoint."""
        was, last, _ = self.parts.get(str(file), ("", math.inf, 0))
        return was == stamp and last < self.time

    def holds(self, data: FleetData, parts: dict[str, Part], version: int, now: float) -> bool:
        """Whether resuming would give what a run from the beginning gives."""
        periods = (now - self.time) / data.config.period
        digests = {name: digest for name, (_, _, digest) in self.parts.items()}
        return (
            periods > 0.5
            and abs(periods - round(periods)) < 1e-6
            and self.context == _context(data, version, self.time)
            and digests.keys() <= parts.keys()
            and all(
                part.rows is None or _digest(part.rows, self.time) == digests.get(name, 0)
                for name, part in parts.items()
            )
        )

    def restore(self, data: FleetData) -> FleetData:
        """Stand in for the files not read, with a blank row at each asset's first and last time."""
        asset, *times = self.heard
        blank = pl.DataFrame(
            {"asset": np.tile(asset, 2).astype(np.uint32), "time": np.ravel(times)}
        )
        later = data.sensors.filter(pl.col("time") >= self.time)
        return replace(
            data, sensors=pl.concat([blank, later], how="diagonal").sort("asset", "time")
        )


class Advance(NamedTuple):
    """Where the filters got to."""

    now: Snapshot
    recent: Recent
    checkpoint: Checkpoint


def advance(
    model: FleetModel,
    version: int,
    data: FleetData,
    parts: dict[str, Part],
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
    times = pl.col("time")
    heard = (
        data.sensors.filter(times < time).group_by("asset").agg(first=times.min(), last=times.max())
    )
    known = start.parts if start else {}
    summaries = {
        name: known[name]
        if part.rows is None
        else (
            part.stamp,
            float(part.rows["time"].to_numpy().max(initial=-math.inf)),
            _digest(part.rows, time),
        )
        for name, part in parts.items()
    }
    context, health = _context(data, version, time), jax.device_get(saved)
    checkpoint = Checkpoint(
        time, context, summaries, heard.to_numpy().T, health, recent.until(time)
    )
    return Advance(Snapshot.of(timeline, -1, state), recent, checkpoint)


def _digest(rows: pl.DataFrame, before: float) -> int:
    """The same for the same rows in any order."""
    earlier = rows.filter(pl.col("time") < before).select(sorted(rows.columns))
    return int(earlier.hash_rows().to_numpy().sum())


def _context(data: FleetData, version: int, before: float) -> str:
    facts = version, data.config, data.assets.write_csv(), _digest(data.events, before)
    return hashlib.sha256(repr(facts).encode()).hexdigest()
