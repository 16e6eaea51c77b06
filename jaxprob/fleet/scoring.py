"""Forecasts against what then happened, beside simpler forecasts."""

from typing import NamedTuple, Self

import jax
import numpy as np
import polars as pl

from jaxprob import calibration
from jaxprob._arrays import Floats
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.risk import age_during
from jaxprob.fleet.timeline import Timeline

FORECASTERS = {
    "p_fail": "This model",
    "p_alarm": "Alarm rule",
    "p_age": "Age only",
    "p_base": "Base rate",
}
RISK_BINS = (0.0, 0.002, 0.005, 0.015, 0.05, 0.15, 0.4, 1.0)
_ALARM = 3.0
_FEWEST_TO_REPAIR = 30


class Baselines(NamedTuple):
    """Simple forecasters, fitted on the same history as the model. Lengths are in periods.

    Attributes:
        rate: Failures for each period at risk.
        weibull: The scale and shape of a hazard in age alone.
        after_alarm: The risk within the horizon, without and with an alarm.
    """

    horizon: int
    rate: float
    weibull: tuple[float, float]
    after_alarm: Floats

    @classmethod
    def fit(cls, timeline: Timeline, loudest: Floats, horizon: int) -> Self:
        """Half a failure is added to each count, so that no forecast is 0."""
        lives = timeline.lives()
        age, failed = age_during(timeline)[lives.watched].astype(float), lives.failed[lives.watched]
        ages, counts = np.unique(np.floor(age) + 0.5, return_counts=True)
        failures, shapes = failed.sum() + 0.5, np.geomspace(0.3, 12, 100)
        exposure = shapes * (ages ** (shapes[:, None] - 1) @ counts)
        profile = failures * np.log(shapes / exposure) + (shapes - 1) * np.log(age[failed]).sum()
        best = np.argmax(profile) if failed.sum() > 4 else np.abs(shapes - 1).argmin()
        scale = (exposure[best] / failures) ** (1 / shapes[best])
        alarm = (loudest[:-1] > _ALARM)[lives.watched[1:]]
        soon = (lives.steps_to_failure[1:] < horizon)[lives.watched[1:]]
        after_alarm = (np.bincount(alarm, soon, 2) + 0.5) / (np.bincount(alarm, minlength=2) + 1)
        return cls(horizon, failures / len(age), (scale, shapes[best]), after_alarm)

    def predict(self, age: Floats, loudest: Floats) -> dict[str, Floats]:
        """Each one's risk within the horizon."""
        scale, shape = self.weibull
        hazard = ((age + self.horizon) / scale) ** shape - (age / scale) ** shape
        return {
            "p_alarm": self.after_alarm[(loudest > _ALARM).astype(int)],
            "p_age": -np.expm1(-hazard).clip(-1 + 1e-6, -1e-9),
            "p_base": np.full(len(age), -np.expm1(-self.rate * self.horizon)),
        }


def with_outcomes(forecasts: pl.DataFrame, data: FleetData, end: float) -> pl.DataFrame:
    """The forecasts whose horizon is over by `end`, with `failed` and a `weight`.

    A forecast is of what happens if the asset is left alone, and a service hides that. So a
    serviced asset counts only for the share of the horizon before its service, as does one that
    fell silent for good, and one that was down does not count at all.
    """
    horizon = data.config.horizon
    as_of = pl.col("as_of").dt.epoch("us") / 1e6 if data.config.calendar else pl.col("as_of")
    if "time" in forecasts:
        forecasts, as_of = forecasts.rename({"time": "start"}), pl.col("start")
    data, start = data.before(end), pl.col("start")

    renewing = data.events.filter(pl.col("event").is_in(["failure", "service"]))
    renewals = data.named(renewing.select("asset", "time", "event")).sort("time", "event")
    last_reading = data.named(data.sensors.census.select("asset", "last"))
    joined = (
        forecasts.with_columns(start=as_of.cast(pl.Float64))
        .filter(start + horizon <= end, ~pl.col("down"))
        .sort("start", "asset")
        .join_asof(
            renewals,
            left_on="start",
            right_on="time",
            by="asset",
            strategy="forward",
            check_sortedness=False,
        )
        .join(last_reading, on="asset", how="left", maintain_order="left")
    )
    failed = ((pl.col("event") == "failure") & (pl.col("time") < start + horizon)).fill_null(False)
    watched_until = pl.coalesce("time", pl.col("last") + data.config.period, start + horizon)
    weight = pl.when(failed).then(1.0).otherwise(((watched_until - start) / horizon).clip(0, 1))
    scored = joined.with_columns(failed=failed, weight=weight).drop("time", "event", "last")
    return scored.filter(pl.col("weight") > 0)


def score_table(outcomes: pl.DataFrame) -> pl.DataFrame:
    """For each forecaster: log loss, failures expected, and those among its riskiest 5%."""
    failed, weights = outcomes["failed"].to_numpy(), outcomes["weight"].to_numpy()

    def scores(column: str, name: str) -> dict[str, str | float]:
        p = outcomes[column].to_numpy()
        cut = np.quantile(p, 0.95)
        # Forecasts tied at the cut share the places that are left.
        places = (0.05 * len(p) - (p > cut).sum()) / max((p == cut).sum(), 1)
        return {
            "forecast": name,
            "log_loss": float(calibration.log_loss(p, failed, weights=weights)),
            "expected": float(p @ weights),
            "observed": int(failed.sum()),
            "caught": float(failed @ ((p > cut) + max(places, 0) * (p == cut))),
        }

    return pl.DataFrame([scores(*item) for item in FORECASTERS.items() if item[0] in outcomes])


def watched_risk(outcomes: pl.DataFrame, column: str = "p_fail") -> Floats:
    """Each forecast's risk over the share of the horizon for which its asset was watched."""
    return np.asarray(1 - (1 - outcomes[column].to_numpy()) ** outcomes["weight"].to_numpy())


def miscalibration(outcomes: pl.DataFrame, column: str = "p_fail") -> float:
    """The p-value of the hypothesis that the forecasts are calibrated."""
    risk, key = watched_risk(outcomes, column), jax.random.key(0)
    return float(
        calibration.calibration_test(key, risk, outcomes["failed"], bins=RISK_BINS).p_value
    )


def fit_repair(outcomes: pl.DataFrame) -> tuple[float, float] | None:
    """Platt's slope and intercept for `p_model`, only if enough held-out failures call for it."""
    if outcomes["failed"].sum() < _FEWEST_TO_REPAIR or miscalibration(outcomes, "p_model") > 0.005:
        return None
    logits = calibration.to_logits(outcomes["p_model"])
    repair = calibration.fit_platt(
        logits, outcomes["failed"], weights=outcomes["weight"], from_probs=False
    )
    return (float(repair.slope), float(repair.intercept)) if repair.slope > 0 else None
