"""Replay the past: forecast at each step from earlier rows only."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob._progress import progress
from jaxprob.fleet.clock import Time
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.evaluation import scoring
from jaxprob.fleet.evaluation.rivals import Rivals, following_the_level
from jaxprob.fleet.features import Layout, Timeline, build_timeline
from jaxprob.fleet.features.timeline import history_start
from jaxprob.fleet.following import follow
from jaxprob.fleet.model import FleetModel, study
from jaxprob.fleet.planning import Planner
from jaxprob.tables import InputError

MAX_FORECASTS = 20_000_000
_HORIZONS_BETWEEN_FITS = 13


@dataclass(frozen=True, repr=False)
class Backtest:
    """The result of `backtest`.

    Attributes:
        forecasts: A plan for each step. Unless a model was given, also the rivals' risks.
        outcomes: The forecasts that can be scored, one horizon apart, with the rivals' risks,
            `failed` and `weight`.
    """

    forecasts: pl.DataFrame
    outcomes: pl.DataFrame
    notes: tuple[str, ...]

    @property
    def scores(self) -> pl.DataFrame:
        """One row for each forecaster, or none if no horizon has passed."""
        return scoring.score_table(self.outcomes) if self.outcomes.height else pl.DataFrame()

    @property
    def verdict(self) -> str:
        """How the model did against the best of its rivals, in a sentence. Empty if it has none."""
        rivals = [name for name in scoring.FORECASTERS if name in self.outcomes][1:]
        if not rivals or not self.outcomes["failed"].any():
            return ""
        best = min(rivals, key=lambda name: scoring.lead_over(self.outcomes, name)[0])
        (lead, error), name = (
            scoring.lead_over(self.outcomes, best),
            scoring.FORECASTERS[best].lower(),
        )
        result = "beat its best rival," if lead > 0 else "lost to"
        size = f"its log loss was {abs(lead):.1%} {'lower' if lead > 0 else 'higher'}"
        chance = "more than chance explains" if abs(lead) > 2 * error else "within chance"
        return f"In held-out time this model {result} {name}: {size}, which is {chance}."

    def __repr__(self) -> str:
        lines = [
            f"{row['forecast']}: log loss {row['log_loss']:.4f}; {row['expected']:.1f} failures "
            f"expected and {row['observed']} seen."
            for row in self.scores.iter_rows(named=True)
        ]
        lines += filter(None, [self.verdict])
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

    Returns:
        The plans, and their scores beside those of rivals that were fitted on the same rows. With
        scikit-learn installed, one rival is gradient boosting on the uncleaned readings.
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

    fixed, others = model is not None, list[pl.DataFrame]()
    for stretch in _stretches(times, data) if refit and not fixed else [times]:
        if model is None or not fixed:
            fitted = study(data, stretch[0], seed).model
            if model is None or not fitted.problems:
                model = fitted
            else:
                notes.append(
                    f"The refit at {clock.say(stretch[0])} did not converge; it was not used."
                )
        frames += _plans(Planner(model, data), stretch)
        if data.events.filter(pl.col("time") < stretch[0], event="failure").height or not fixed:
            rivals = Rivals.fit(data, stretch[0])
            others += (rivals.predict(data, *on) for on in _timelines(data, rivals.layout, stretch))
    plans = pl.concat(frames, how="diagonal_relaxed")
    compared = plans
    if others:
        rival_risks = pl.concat(others, how="diagonal").drop_nulls("p_base")
        if "p_boosting" in rival_risks:  # It cannot be fitted before the first failure.
            rival_risks = rival_risks.with_columns(pl.col("p_boosting").fill_null(pl.col("p_base")))
        compared = plans.join(rival_risks, ["asset", "time"], "left", maintain_order="left")
    spaced = compared.filter(pl.col("time").is_in(times[::apart].tolist()))
    outcomes = following_the_level(scoring.with_outcomes(spaced, data, end))
    return Backtest((plans if fixed else compared).drop("time"), outcomes, tuple(notes))


def _stretches(times: Floats, data: FleetData) -> Iterator[Floats]:
    """Runs of times that share a fit. Where each begins depends on nothing later."""
    origin = min(data.first, times[0])
    while len(times):
        length = max(_HORIZONS_BETWEEN_FITS * data.config.horizon, (times[0] - origin) / 7)
        yield times[times < times[0] + length]
        times = times[times >= times[0] + length]


def _plans(planner: Planner, times: Floats) -> Iterator[pl.DataFrame]:
    """The plan at each time, with that `time` as one more column."""
    for timeline, periods in _timelines(planner.data, planner.layout, times):
        moments = follow(planner.model, planner.data, timeline)
        for index in progress(range(len(timeline.ends)), "Replaying"):
            moment = next(moments)
            if index in periods:
                yield planner.plan(moment).with_columns(time=moment.as_of)


def _timelines(
    data: FleetData, layout: Layout, times: Floats
) -> Iterator[tuple[Timeline, NDArray[np.intp]]]:
    """Timelines, with the periods that end at `times`. One serves all if they are periods apart."""
    period = data.config.period
    back = (times[-1] - times) / period
    if not np.allclose(back, back.round(), rtol=0, atol=1e-6):
        for time in times:
            yield from _timelines(data, layout, np.array([time]))
        return
    begin = min(history_start(data, layout), times[0] - period)
    timeline = build_timeline(data, times[-1], layout, begin=begin)
    periods = len(timeline.ends) - 1 - back.round().astype(np.intp)
    timeline.ends[periods] = times  # Rounding must not keep two tables' times from matching.
    yield timeline, periods
