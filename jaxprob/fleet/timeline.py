"""A fleet's history cut into equal periods, which end at the moment of the forecast."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import polars as pl
from jax import Array
from numpy.typing import NDArray

from jaxprob._arrays import Floats, padded_size
from jaxprob.fleet.cleaning import RowRules, Tally
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.loading.folder import MAX_PERIODS
from jaxprob.statespace.wear import Lives
from jaxprob.tables import InputError

MAX_CELLS = 50_000_000
_CHUNK_ROWS = 2**16


class Timeline(NamedTuple):
    """Arrays of shape `(periods, assets)`. Each period's values use only rows before its end.

    Attributes:
        ends: `(periods,)` times.
        means: `(periods, assets, sensors)` cleaned readings from before any renewal in the period.
        started: Whether the asset had been installed or heard from.
        down: It has sent readings, but none since it last failed.
        age: Periods since it was last renewed, installed or first heard from.
        quiet: Periods since its last reading; infinite before the first.
    """

    ends: Floats
    means: Floats
    started: NDArray[np.bool_]
    failed: NDArray[np.bool_]
    renewed: NDArray[np.bool_]
    down: NDArray[np.bool_]
    age: Floats
    quiet: Floats

    def lives(self) -> Lives:
        """When each asset was at risk. One that has fallen silent for good is no longer watched."""
        heard = (self.quiet <= 1) | self.renewed
        heard_again = np.logical_or.accumulate(heard[::-1])[::-1]
        was_down = np.vstack([np.zeros_like(self.down[:1]), self.down[:-1]])
        watched = self.started & ~(was_down & self.down) & (heard_again | np.isinf(self.quiet[-1]))
        return Lives(watched, self.failed & watched, self.renewed)


def build_timeline(
    data: FleetData, end: float, rules: RowRules | None, *, begin: float | None = None
) -> Timeline:
    """Cut the time from `begin`, by default the first record, to `end` into periods."""
    data, period, assets = data.before(end), data.config.period, data.assets.height
    first = first_record(data, rules) if begin is None else begin
    periods = max(1, math.ceil(max(end - first, 0) / period - 1e-9))
    if periods > MAX_PERIODS or periods * assets > MAX_CELLS:
        raise InputError(
            f"{assets:,} assets over the {periods:,} periods to {data.config.clock.say(end)} are "
            f"past the limits of {MAX_PERIODS:,} periods and {MAX_CELLS:,} asset-periods"
        )
    ends = end - period * np.arange(periods)[::-1]
    event = pl.col("event")
    failures, renewals = (
        data.events.filter(event == "failure"),
        data.events.filter(event != "inspection"),
    )
    reading, failure, renewal = (
        _latest(f, ends, assets) for f in (data.sensors, failures, renewals)
    )
    installed = data.assets["installed"].to_numpy()
    heard = np.minimum(_earliest(data.sensors, assets), _earliest(renewals, assets))
    born = np.where(np.isnan(installed), heard, np.minimum(installed, heard))
    # An asset with no date and no rows has been there all along only if nothing is monitored.
    if rules is None:
        born = np.where(np.isnan(installed), first_record(data, rules), born)
    now, begun = ends[:, None], ends[:, None] - period
    return Timeline(
        ends=ends,
        means=_means(data, renewals, ends, rules),
        started=born < now,
        failed=failure >= begun,
        renewed=renewal >= begun,
        down=np.isfinite(reading) & (failure >= reading),
        age=np.maximum(now - np.maximum(renewal, born), 0) / period,
        quiet=(now - reading) / period,
    )


def first_record(data: FleetData, rules: RowRules | None) -> float:
    """When watching began: the first reading or, for a model without sensors, the first event."""
    records = data.events if rules is None else data.sensors
    times = records["time"] if records.height else data.assets["installed"].drop_nulls()
    return float(times.to_numpy().min(initial=np.inf))


def _bounds(rows: pl.DataFrame, assets: int) -> NDArray[np.intp]:
    return np.searchsorted(rows["asset"].to_numpy(), np.arange(assets + 1, dtype=np.uint32))


def _earliest(rows: pl.DataFrame, assets: int) -> Floats:
    bounds, earliest = _bounds(rows, assets), np.full(assets, np.inf)
    present = np.diff(bounds) > 0
    earliest[present] = rows["time"].to_numpy()[bounds[:-1][present]]
    return earliest


def _latest(rows: pl.DataFrame, ends: Floats, assets: int) -> Floats:
    """The time of each asset's last row before each end, or minus infinity."""
    latest = np.full((assets, len(ends)), -np.inf)
    for asset, times in enumerate(np.split(rows["time"].to_numpy(), _bounds(rows, assets)[1:-1])):
        if len(times):
            position = np.searchsorted(times, ends)
            latest[asset] = np.where(position > 0, times[position - 1], -np.inf)
    return np.ascontiguousarray(latest.T)


def _means(data: FleetData, renewals: pl.DataFrame, ends: Floats, rules: RowRules | None) -> Floats:
    assets, cells = data.assets.height, len(ends) * data.assets.height
    if rules is None:
        return np.empty((len(ends), assets, 0), np.float32)

    def cell_of(rows: pl.DataFrame) -> Any:
        ago = np.ceil((ends[-1] - rows["time"].to_numpy()) / data.config.period - 1e-9)
        step = len(ends) - np.maximum(ago, 1).astype(np.intp)
        return np.where(step < 0, cells, step * assets + rows["asset"].to_numpy())

    # What is read after a repair, or from a failed asset, must not describe the life that ended.
    cut_off = np.full(cells + 1, np.inf)
    np.minimum.at(cut_off, cell_of(renewals), renewals["time"].to_numpy())
    size, sensors = padded_size(cells), len(rules.origin)
    tally, device_rules = Tally.empty(size, sensors), jax.device_put(rules)
    recent = data.sensors
    if recent["time"].to_numpy().min(initial=np.inf) < ends[0] - data.config.period:
        recent = recent.filter(pl.col("time") >= ends[0] - data.config.period)
    for chunk in recent.iter_slices(_CHUNK_ROWS):
        rows, cell = (
            np.zeros((_CHUNK_ROWS, sensors), np.float32),
            np.full(_CHUNK_ROWS, size, np.int32),
        )
        own = cell_of(chunk)
        rows[: len(own)] = chunk.drop("asset", "time").to_numpy() - rules.origin
        cell[: len(own)] = np.where(chunk["time"].to_numpy() <= cut_off[own], own, size)
        tally = _add(tally, device_rules, rows, cell)
    return np.asarray(jax.jit(Tally.mean)(tally))[:cells].reshape(len(ends), assets, sensors)


@partial(jax.jit, donate_argnums=0)
def _add(tally: Tally, rules: RowRules, rows: Array, cells: Array) -> Any:
    return tally.add(rules.apply(rows), cells)
