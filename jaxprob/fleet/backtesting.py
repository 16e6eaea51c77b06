"""Replay the past: forecast at each step from earlier rows only."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from jaxprob._arrays import Floats
from jaxprob._progress import progress
from jaxprob.fleet import scoring
from jaxprob.fleet.clock import Time
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.model import FleetModel, study
from jaxprob.fleet.planning import Planner, Snapshot
from jaxprob.fleet.timeline import build_timeline, first_record
from jaxprob.tables import InputError

MAX_FORECASTS = 20_000_000
_HORIZONS_BETWEEN_FITS = 13


@dataclass(frozen=True, repr=False)
class Backtest:
    """The result of `backtest`.

    Attributes:
        forecasts: A plan for each step. With refits, also the simpler forecasts of `scoring`.
        outcomes: The forecasts that can be scored, one horizon apart, with `failed` and `weight`.
    """

    forecasts: pl.DataFrame
    outcomes: pl.DataFrame
    notes: tuple[str, ...]

    @property
    def scores(self) -> pl.DataFrame:
        """One row for each forecaster, or none if no horizon has passed."""
        return scoring.score_table(self.outcomes) if self.outcomes.height else pl.DataFrame()

    def __repr__(self) -> str:
        lines = [
            f"{row['forecast']}: log loss {row['log_loss']:.4f}; {row['expected']:.1f} failures "
            f"expected and {row['observed']} seen."
            for row in self.scores.iter_rows(named=True)
        ]
        return "\n".join([f"{self.forecasts.height:,} forecasts.", *lines, *self.notes])


def backtest(
    data: FleetData,
    start: Time,
    *,
    step: str | float | timedelta | None = None,
    model: FleetModel | None = None,
    refit: bool = True,
    seed: int = 0,
) -> Backtest:
    """Plan at `start` and at each step after it, up to the fleet's last reading.

    Args:
        data: From `load`.
        start: The first forecast's time.
        step: By default, the horizon.
        model: Use this one throughout. Otherwise one is fitted on the rows before `start`.
        refit: Fit again every 13 horizons, or less often once that adds under a seventh to the
            history. A refit that does not converge is passed over.
        seed: For the fits.
    """
    config, clock = data.config, data.config.clock
    first, end = clock.read(start), data.moment(None)
    stride = config.horizon if step is None else clock.length(step)
    count = int((end - first) / stride + 1e-9) + 1
    if first > end:
        raise InputError(f"the backtest starts after the data end, at {clock.say(end)}")
    if count * data.assets.height > MAX_FORECASTS:
        raise InputError(f"{count:,} steps would pass the limit of {MAX_FORECASTS:,} forecasts")
    times, frames, notes = first + stride * np.arange(count), list[pl.DataFrame](), []
    apart = max(1, int(np.ceil(config.horizon / stride - 1e-9)))
    if model and first < model.until:
        notes.append(
            f"The model was fitted on rows up to {clock.say(model.until)}. If they were this "
            "fleet's, earlier forecasts are not held out."
        )

    def outcomes(until: float) -> pl.DataFrame:
        return scoring.with_outcomes(pl.concat(frames[::apart]), data, until)

    fixed, baselines = model is not None, None
    for stretch in _stretches(times, data) if refit and not fixed else [times]:
        if model is None or not fixed:
            fitted = study(data, stretch[0], seed)
            if model is None or fitted.model.converged:
                repair = scoring.fit_repair(outcomes(stretch[0])) if frames else None
                model = fitted.model.replace(repair=repair)
                loudest = model.health.loudest(np.asarray(fitted.trace.excess))
                baselines = scoring.Baselines.fit(fitted.timeline, loudest, config.horizon_periods)
            else:
                notes.append(
                    f"The refit at {clock.say(stretch[0])} did not converge; it was not used."
                )
        planner = Planner(model, data)
        for now in _snapshots(model, data, stretch):
            loudest = model.health.loudest(np.asarray(now.health.excess))
            simpler = baselines.predict(now.age, loudest) if baselines else {}
            frames.append(planner.plan(now, simpler))
    return Backtest(pl.concat(frames, how="vertical_relaxed"), outcomes(end), tuple(notes))


def _stretches(times: Floats, data: FleetData) -> Iterator[Floats]:
    """Runs of times that share a fit. Where each begins depends on nothing later."""
    origin = min(data.first, times[0])
    while len(times):
        length = max(_HORIZONS_BETWEEN_FITS * data.config.horizon, (times[0] - origin) / 7)
        yield times[times < times[0] + length]
        times = times[times >= times[0] + length]


def _snapshots(model: FleetModel, data: FleetData, times: Floats) -> Iterator[Snapshot]:
    """One pass of the filter serves all the times, if they are whole periods apart."""
    period, rules = data.config.period, model.health.row_rules
    back = (times[-1] - times) / period
    if not np.allclose(back, back.round(), rtol=0, atol=1e-6):
        for time in times:
            yield from _snapshots(model, data, np.array([time]))
        return
    begin = min(first_record(data, rules), times[0] - period)
    timeline = build_timeline(data, times[-1], rules, begin=begin)
    wanted, states = set(len(timeline.ends) - 1 - back.round()), model.health.follow(timeline)
    for index in progress(range(len(timeline.ends)), "Replaying"):
        state, _ = next(states)
        if index in wanted:
            yield Snapshot.of(timeline, index, state)
