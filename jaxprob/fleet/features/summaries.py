"""A fleet's readings, summarised for each asset and period in one pass."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob._threads import in_threads
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.data.readings import Block
from jaxprob.fleet.features.cleaning import Flags, RowRules

# With this many rows in a period, the highest and the lowest can be spared.
_FEWEST_TO_TRIM = 3


class Summaries(NamedTuple):
    """Arrays whose first axes are `(periods, assets)`. Some have a third, for the sensors.

    Attributes:
        means: Of the cleaned readings, without the highest and the lowest. NaN if there are none.
        scatter: Their standard deviation. It has no columns where readings are not dense.
        held: The value in its own units if every row had the same one, and otherwise NaN.
        wild: Whether most of the rows lay outside the sensor's range.
        rows: How many rows there were, and `running`, how many of them found the asset running.
        use: The sum of the usage column, or NaN.
    """

    means: Floats
    scatter: Floats
    held: Floats
    wild: Flags
    rows: Floats
    running: Floats
    use: Floats


class Tally(NamedTuple):
    """For each sensor: how many readings there were, and how many were masked, by cause."""

    read: Floats
    idle: Floats
    glitches: Floats


def summarise(
    data: FleetData, ends: Floats, rules: RowRules | None, renewals: pl.DataFrame, *, dense: bool
) -> tuple[Summaries, Floats, Tally]:
    """Also return the time of each asset's latest row before each end, and what was masked."""
    shape, sensors = (len(ends), data.assets.height), len(rules.origin) if rules else 0
    conditions = len(data.config.sensors.condition) if rules and dense else 0
    widths = Summaries(sensors, conditions, sensors, sensors, None, None, None)  # type: ignore[arg-type]
    blanks = Summaries(np.nan, np.nan, np.nan, False, 0.0, 0.0, np.nan)  # type: ignore[arg-type]
    summaries = Summaries._make(
        np.full(shape if width is None else (*shape, width), blank, _dtype(blank))
        for width, blank in zip(widths, blanks, strict=True)
    )
    latest, tally = np.full(shape, -np.inf), np.zeros((3, sensors))
    if rules is None:
        return summaries, latest, Tally(*tally)
    begin = ends[0] - data.config.period * (1 + 1e-9)
    first_renewal = np.full(shape, np.inf)
    recent = renewals.filter(pl.col("time") >= begin)
    np.minimum.at(first_renewal, cells_of(recent, ends), recent["time"].to_numpy())

    def work(block: Block) -> list[Floats]:
        rows = block.rows()
        periods, assets = cells_of(rows, ends)
        times = rows["time"].to_numpy()
        starts = _starts(periods, assets)
        last = times[np.append(starts, len(times))[1:] - 1]
        heard = periods[starts], assets[starts], last
        # What is read after a repair, or from a failed asset, must not describe the old life.
        kept = (times >= begin) & (times <= first_renewal[periods, assets])
        if not kept.all():
            rows, periods, assets = rows.filter(kept), periods[kept], assets[kept]
            starts = _starts(periods, assets)
        own, counts = _reduce(rows, starts, rules, data.config.sensors.usage, conditions)
        return [*heard, periods[starts], assets[starts], np.array(counts), *own]

    for blocks in data.sensors.processes.gather(in_threads(work, data.sensors.blocks)):
        for heard_in, heard_from, last, periods, assets, counts, *own in blocks:
            latest[heard_in, heard_from] = last
            tally += counts
            for whole, part in zip(summaries, own, strict=True):
                whole[periods, assets] = part
    return summaries, np.maximum.accumulate(latest), Tally(*tally)


def cells_of(rows: pl.DataFrame, ends: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each row's period and asset. Rows from before the first period are put in it."""
    periods = np.searchsorted(ends, rows["time"].to_numpy(), "right")
    return periods, rows["asset"].to_numpy().astype(np.intp)


def _dtype(blank: object) -> type:
    return bool if isinstance(blank, bool) else np.float32


def _starts(periods: NDArray[np.intp], assets: NDArray[np.intp]) -> NDArray[np.intp]:
    """The first row of each run that shares a period and an asset."""
    return np.flatnonzero((np.diff(periods, prepend=-1) != 0) | (np.diff(assets, prepend=-1) != 0))


def _reduce(
    rows: pl.DataFrame, starts: NDArray[np.intp], rules: RowRules, usage: str | None, scattered: int
) -> tuple[Summaries, Tally]:
    """Summarise each run of rows."""
    sizes, sensors = np.diff(starts, append=rows.height), len(rules.origin)

    def reduced(operation: np.ufunc, values: Floats | Flags) -> Floats:
        if len(starts) == len(values):
            return values.astype(np.float32)
        return np.asarray(operation.reduceat(values, starts, dtype=np.float32))

    def by_row(values: Flags) -> Flags:
        return values.repeat(sizes, axis=0)

    readings = rows.drop("asset", "time").to_numpy(order="fortran")[:, :sensors]
    used = rows[usage].to_numpy() if usage else np.full(rows.height, np.nan)
    values, idle, wild = rules.apply(readings)
    idle |= used == 0
    values[idle] = np.nan
    # A lone wild reading is a glitch. A period full of them is evidence.
    mostly_wild = 2 * reduced(np.add, wild) > reduced(np.add, ~np.isnan(values))
    glitches = wild & ~by_row(mostly_wild)
    values[glitches] = np.nan

    count, total = reduced(np.add, ~np.isnan(values)), reduced(np.add, np.nan_to_num(values))
    extremes = reduced(np.fmin, values) + reduced(np.fmax, values)
    with np.errstate(divide="ignore", invalid="ignore"):
        means = np.where(count >= _FEWEST_TO_TRIM, (total - extremes) / (count - 2), total / count)
        squares = reduced(np.add, np.nan_to_num(values[:, :scattered]) ** 2)
        variance = (squares - (total**2 / count)[:, :scattered]) / (count[:, :scattered] - 1)

    running = reduced(np.add, ~idle)
    raw = (readings - rules.origin).astype(np.float32)
    raw[idle & by_row(running > 0)] = np.nan
    least = reduced(np.fmin, raw)
    summaries = Summaries(
        means=means,
        scatter=np.sqrt(np.where(count[:, :scattered] > 1, variance.clip(min=0), np.nan)),
        held=np.where(least == reduced(np.fmax, raw), least, np.nan),
        wild=mostly_wild,
        rows=sizes,
        running=running,
        use=np.where(reduced(np.add, used >= 0), reduced(np.add, np.fmax(used, 0)), np.nan),
    )
    read = ~np.isnan(readings)
    return summaries, Tally(read.sum(0), read[idle].sum(0), glitches.sum(0))
