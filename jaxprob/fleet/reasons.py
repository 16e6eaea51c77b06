"""Why each asset is, or is not, on the list, in a planner's words."""

import math
from typing import Any

import numpy as np
import polars as pl

from jaxprob._arrays import Floats
from jaxprob.fleet.config import Config
from jaxprob.fleet.health import HealthModel


def signs(health: HealthModel, excess: Floats, config: Config) -> pl.Series:
    """For each asset, the sensors that say most about its wear, and how far they have moved."""
    if health.index is None or health.row_rules is None:
        return pl.repeat("", len(excess), eager=True)
    names, rules = config.sensors.condition, health.row_rules
    scales = np.ma.masked_invalid(rules.scales[:, : len(names)]).mean(0).filled(0)
    moves = excess * np.nan_to_num(health.period_rules.noise) * scales
    evidence = np.where(np.abs(excess) > 1, excess * health.index.weights, 0)

    def phrase(asset: int, sensor: int) -> str:
        move = moves[asset, sensor]
        size = (
            f"{abs(math.expm1(move)):.0%}"
            if rules.logged[sensor]
            else f"{float(f'{abs(move):.2g}'):g}"
        )
        rising = (move > 0) != bool(
            rules.logged[sensor] and rules.high[sensor] + rules.low[sensor] < 0
        )
        return f"{names[sensor]} is {'up' if rising else 'down'} {size}"

    leading = np.argsort(-evidence, axis=1)[:, :2]
    return pl.Series(
        " and ".join(phrase(asset, s) for s in sensors if evidence[asset, s] > 0)
        for asset, sensors in enumerate(leading)
    )


def explain(plan: pl.DataFrame, config: Config) -> pl.Series:
    """One or two sentences for each row."""
    return pl.Series([_reason(row, config) for row in plan.iter_rows(named=True)], dtype=pl.String)


def _reason(row: dict[str, Any], config: Config) -> str:
    if row["down"]:
        return "Down: it has failed and sent no reading since. The risk shown is after repair."
    return f"{_condition(row, config)} {_advice(row)}".strip()


def _condition(row: dict[str, Any], config: Config) -> str:
    clock = config.clock
    age = f"{clock.say_length(row['age'] * clock.unit)} into its life."
    match row["health"]:
        case "healthy":
            early = f"{row['signs']}, which may be early wear." if row["signs"] else age
            return f"No clear wear; {age if row['action'] == 'wait' else early}"
        case "unknown" if math.isinf(row["quiet"]):
            return f"No readings; {age}"
        case "unknown" if row["quiet"] * clock.unit > config.horizon:
            return f"No readings for {clock.say_length(row['quiet'] * clock.unit)}; {age}"
        case "unknown":
            return f"Sensors have not been seen to warn of failure; {age}"
    verdict = "Close to failure" if row["health"] == "failing" else "Wear has set in"
    return f"{verdict}: {row['signs']} against its usual level." if row["signs"] else f"{verdict}."


def _advice(row: dict[str, Any]) -> str:
    saves = row["expected_saving"] > 0
    if row["action"] == "inspect":
        return "A look would settle whether it needs service."
    if row["action"] == "service":
        pays = "Service now costs less than waiting."
        return (
            "" if row["health"] == "failing" else pays if saves else "Risk is over your threshold."
        )
    if saves:
        return "Worth servicing, but held back by the crew's limit or by your threshold."
    return "Waiting still costs less than service." if row["health"] in ("worn", "failing") else ""
