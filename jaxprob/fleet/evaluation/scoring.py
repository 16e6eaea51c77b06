"""Forecasts against what then happened."""

import jax
import numpy as np
import polars as pl

from jaxprob import calibration
from jaxprob._arrays import Floats
from jaxprob.fleet.data import FleetData

FORECASTERS = {
    "p_fail": "This model",
    "p_boosting": "Gradient boosting",
    "p_alarm": "Alarm rule",
    "p_age": "Age only",
    "p_base": "Base rate",
}
RISK_BINS = (0.0, 0.002, 0.005, 0.015, 0.05, 0.15, 0.4, 1.0)


def with_outcomes(forecasts: pl.DataFrame, data: FleetData, end: float) -> pl.DataFrame:
    """The forecasts whose horizon is over by `end`, with their `start`, `failed` and a `weight`.

    Each has a `time`, and the `horizon` that it was made for unless that is the fleet's.

    A forecast is of what happens if the asset is left alone, and a service hides that. So a
    serviced asset counts only for the share of the horizon before its service, as does one that
    was retired or fell silent for good, and one that was down does not count at all.
    """
    data, start, horizon = data.before(end), pl.col("start"), pl.col("horizon")
    if "horizon" not in forecasts:
        forecasts = forecasts.with_columns(horizon=data.config.horizon)
    work = data.named(data.events.filter(pl.col("event").is_in(["failure", "service"])))
    joined = (
        forecasts.rename({"time": "start"})
        .filter(start + horizon <= end, ~pl.col("down"))
        .sort("start", "asset")
        .join_asof(
            work.select("asset", "time", "event").sort("time", "event"),
            left_on="start",
            right_on="time",
            by="asset",
            strategy="forward",
            check_sortedness=False,
        )
        .join(_last_seen(data), on="asset", how="left", maintain_order="left")
    )
    failed = ((pl.col("event") == "failure") & (pl.col("time") < start + horizon)).fill_null(False)
    watched_until = pl.coalesce("time", "left", start + horizon)
    weight = pl.when(failed).then(1.0).otherwise(((watched_until - start) / horizon).clip(0, 1))
    scored = joined.with_columns(failed=failed, weight=weight).drop("time", "event", "left")
    return scored.filter(pl.col("weight") > 0)


def _last_seen(data: FleetData) -> pl.DataFrame:
    """When each asset `left`, by the register if that records it, and otherwise by its silence."""
    if data.assets["retired"].is_not_null().any() or not data.sensors:
        return data.assets.select("asset", left="retired")
    allowed = max(data.config.period, 2 * min(data.sensors.interval, 2 * data.config.horizon))
    return data.named(data.sensors.census.select("asset", left=pl.col("last") + allowed))


def row_losses(outcomes: pl.DataFrame, column: str) -> Floats:
    """Each forecast's log loss, for the share of the horizon that was watched."""
    risk = outcomes[column].to_numpy().clip(1e-7, 1 - 1e-7)
    survived = outcomes["weight"].to_numpy() * np.log1p(-risk)
    return np.array(-np.where(outcomes["failed"].to_numpy(), np.log(risk), survived))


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
            "log_loss": float(row_losses(outcomes, column).sum() / weights.sum()),
            "expected": float(p @ weights),
            "observed": int(failed.sum()),
            "caught": float(failed @ ((p > cut) + max(places, 0) * (p == cut))),
        }

    return pl.DataFrame([scores(*item) for item in FORECASTERS.items() if item[0] in outcomes])


def lead_over(outcomes: pl.DataFrame, rival: str) -> tuple[float, float]:
    """The share of a rival's log loss that the model saves, and its standard error over assets."""
    theirs = row_losses(outcomes, rival)
    asset = outcomes["asset"].rank("dense").to_numpy() - 1
    gains = np.bincount(asset, theirs - row_losses(outcomes, "p_fail")) / theirs.sum()
    return float(gains.sum()), float(gains.std() * len(gains) ** 0.5)


def watched_risk(outcomes: pl.DataFrame, column: str = "p_fail") -> Floats:
    """Each forecast's risk over the share of the horizon for which its asset was watched."""
    return np.asarray(1 - (1 - outcomes[column].to_numpy()) ** outcomes["weight"].to_numpy())


def miscalibration(outcomes: pl.DataFrame) -> float:
    """The p-value of the hypothesis that the forecasts are calibrated."""
    risk, key = watched_risk(outcomes), jax.random.key(0)
    return float(
        calibration.calibration_test(key, risk, outcomes["failed"], bins=RISK_BINS).p_value
    )
