"""A fleet's history cut into equal periods, which end at the moment of the forecast."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import polars as pl
from jax import Array
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob._threads import in_threads
from jaxprob.fleet.cleaning import RowRules, trimmed_mean
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.data.readings import Block
from jaxprob.fleet.data.size import MAX_CELLS, MAX_PERIODS
from jaxprob.statespace.wear import Lives
from jaxprob.tables import InputError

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
        data.events.filter(event.is_in(["failure", "service"])),
    )
    failure, renewal = (_latest(rows, ends, assets) for rows in (failures, renewals))
    reading, means = _read_periods(data, renewals, ends, rules)
    installed = data.assets["installed"].to_numpy()
    heard, census = np.full(assets, np.inf), data.sensors.census
    heard[census["asset"]] = census["first"]
    np.minimum.at(heard, renewals["asset"].to_numpy(), renewals["time"].to_numpy())
    born = np.where(np.isnan(installed), heard, np.minimum(installed, heard))
    # An asset with no date and no rows has been there all along only if nothing is monitored.
    if rules is None:
        born = np.where(np.isnan(installed), first_record(data, rules), born)
    now, begun = ends[:, None], ends[:, None] - period
    return Timeline(
        ends=ends,
        means=means,
        started=born < now,
        failed=failure >= begun,
        renewed=renewal >= begun,
        down=np.isfinite(reading) & (failure >= reading),
        age=np.maximum(now - np.maximum(renewal, born), 0) / period,
        quiet=(now - reading) / period,
    )


def first_record(data: FleetData, rules: RowRules | None) -> float:
    """When watching began: the first reading or, for a model without sensors, the first event."""
    first = data.sensors.first if rules else data.events["time"].to_numpy().min(initial=np.inf)
    installed = data.assets["installed"].drop_nulls().to_numpy().min(initial=np.inf)
    return float(first if first < np.inf else installed)


def _by_asset(rows: pl.DataFrame) -> Iterator[tuple[int, int, Floats]]:
    """Each asset that has rows, where they start, and their times."""
    times, start = rows["time"].to_numpy(), 0
    for length, asset in rows["asset"].rle().struct.unnest().iter_rows():
        yield asset, start, times[start : start + length]
        start += length


def _last_before(times: Floats, ends: Floats) -> Floats:
    position = np.searchsorted(times, ends)
    return np.where(position > 0, times[position - 1], -np.inf)


def _latest(rows: pl.DataFrame, ends: Floats, assets: int) -> Floats:
    """The time of each asset's last row before each end, or minus infinity."""
    latest = np.full((len(ends), assets), -np.inf)
    for asset, _, times in _by_asset(rows):
        latest[:, asset] = _last_before(times, ends)
    return latest


def _read_periods(
    data: FleetData, renewals: pl.DataFrame, ends: Floats, rules: RowRules | None
) -> tuple[Floats, Floats]:
    """One pass over the readings: the time of the latest, and the means."""
    period, sensors = data.config.period, len(rules.origin) if rules else 0
    edges = np.append(ends - period * (1 + 1e-9), ends[-1])
    renewed = {asset: times for asset, _, times in _by_asset(renewals)}

    def summarise(block: Block) -> tuple[Floats, Floats, Floats]:
        rows, assets = block.rows(), block.census["asset"].to_numpy()
        latest = np.empty((len(assets), len(ends)))
        bounds = np.empty((len(assets), len(edges)), np.intp)
        cleaned = _cleaned(rows, rules) if rules else np.empty((0, rows.height + 1), np.float32)
        for row, (asset, start, times) in enumerate(_by_asset(rows)):
            latest[row] = _last_before(times, ends)
            bounds[row] = start + np.searchsorted(times, edges)
            # What is read after a repair, or from a failed asset, must not describe the old life.
            for time in renewed.get(asset, ()):
                stop = bounds[row, np.searchsorted(edges[:-1], time, "right")]
                cleaned[:, start + np.searchsorted(times, time, "right") : stop] = np.nan
        means = _means(cleaned, bounds.ravel()).reshape(sensors, *bounds.shape)[..., :-1]
        return assets, latest.T, means.T

    latest = np.full((len(ends), data.assets.height), -np.inf)
    means = np.full((*latest.shape, sensors), np.nan, np.float32)
    for blocks in data.sensors.processes.gather(in_threads(summarise, data.sensors.blocks)):
        for assets, own_latest, own_means in blocks:
            latest[:, assets], means[:, assets] = own_latest, own_means
    return latest, means


def _cleaned(rows: pl.DataFrame, rules: RowRules) -> Floats:
    """`(sensors, rows)`, then NaN. Chunks have one shape, so they are compiled for only once."""
    size = -(-(rows.height + 1) // _CHUNK_ROWS) * _CHUNK_ROWS
    values = np.full((len(rules.origin), size), np.nan, np.float32)
    for sensor, column in enumerate(rows.drop("asset", "time")):
        values[sensor, : rows.height] = column.to_numpy() - rules.origin[sensor]
    on_device = jax.device_put(rules)
    for chunk in np.split(values, size // _CHUNK_ROWS, axis=1):
        chunk[...] = _apply(on_device, chunk)
    return values


@jax.jit
def _apply(rules: RowRules, columns: Array) -> Any:
    return rules.apply(columns.T).T


def _means(cleaned: Floats, starts: NDArray[np.intp]) -> Floats:
    """`(sensors, starts)` over the rows from each start to the next."""
    seen, filled = ~np.isnan(cleaned), np.diff(starts, append=0) > 0
    count = np.add.reduceat(seen, starts, axis=1, dtype=np.float32) * filled
    total = np.add.reduceat(np.where(seen, cleaned, 0), starts, axis=1)
    least, most = (pick.reduceat(cleaned, starts, axis=1) for pick in (np.fmin, np.fmax))
    return np.asarray(trimmed_mean(count, total, least, most))
