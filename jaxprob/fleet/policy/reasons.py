"""Why each asset is, or is not, on the list, in a planner's words."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from jaxprob._arrays import Floats
from jaxprob.fleet.config import Config
from jaxprob.fleet.features import Tracker
from jaxprob.fleet.features.timeline import YEAR
from jaxprob.fleet.policy.wording import allowing, describe_move, join

# A source is named if it adds this much to the log odds of failure.
_WORTH_NAMING = 0.4
_MANY_YEARS = 5


def wear_signs(tracker: Tracker, weights: Floats, excess: Floats, units: Mapping[str, str]) -> str:
    """The sensors that say most about one unit's wear, and how far they have moved."""
    evidence = np.where(np.abs(excess) > 1, excess * weights, 0)
    leading = [s for s in np.argsort(-evidence)[:2] if evidence[s] > 0.1 * evidence.max() > 0]
    if not leading:
        return ""
    moves = join([describe_move(tracker, s, excess[s], units) for s in leading])
    return f"{moves} against its usual level{allowing(tracker)}"


def learned_signs(drivers: Mapping[str, float], failures: float, skipped: str) -> str:
    """The sources that raise one unit's risk the most, other than those named in `skipped`."""
    leading = sorted(drivers, key=lambda source: -drivers[source])
    named = [s for s in leading if drivers[s] > _WORTH_NAMING and s != "wear" and s not in skipped]
    named = [source for source in named if failures or source != "past failures"]
    past = f"{failures:.0f} past failure{'s' * int(failures != 1)}"
    return join([past if source == "past failures" else source for source in named[:3]])


def explain(plan: pl.DataFrame, config: Config) -> pl.Series:
    """A few short sentences for each row."""
    return pl.Series([_reason(row, config) for row in plan.iter_rows(named=True)], dtype=pl.String)


def _reason(row: dict[str, Any], config: Config) -> str:
    if row["down"]:
        return "Down: it has failed and sent no reading since. The risk shown is after repair."
    told = row["drivers"] and not row["blind"]  # With no readings, a sensor's effect is a guess.
    raised = f"Its risk is raised by {row['drivers']}." if told else ""
    doubted = f"Left out, for moving away from wear: {row['doubted']}." if row["doubted"] else ""
    sentences = [_condition(row, config), doubted, raised, _advice(row, config)]
    return " ".join(filter(None, sentences))


def _condition(row: dict[str, Any], config: Config) -> str:
    clock, part = config.clock, f" in the {row['leading']}" if row["leading"] else ""
    origin = row["renewed_by"]
    if config.after_failure != "renewed":
        origin = origin.replace("its last service", "it was replaced")
    years = row["age"] * clock.unit / YEAR if config.calendar else 0
    length = (
        f"{years:.0f} years" if years > _MANY_YEARS else clock.say_length(row["age"] * clock.unit)
    )
    age = f"{length} since {origin}."
    match row["health"]:
        case "healthy" if row["signs"] and row["action"] != "wait":
            return f"No clear wear, but {row['signs']}, which may be early wear{part}."
        case "healthy":
            return f"No clear wear; {age}"
        case "unknown" if not config.sensors.condition:
            return age
        case "unknown" if math.isinf(row["quiet"]):
            return f"No readings; {age}"
        case "unknown" if not row["vouched"]:
            return f"Too few recent readings can be trusted; {age}"
        case "unknown" if row["alert"]:
            return f"Its readings are unusual; {age}"
        case "unknown":
            return f"Sensors have not been seen to warn of failure; {age}"
    verdict = (
        "Close to failure"
        if row["health"] == "failing"
        else "Wear shows"
        if part
        else "Wear has set in"
    )
    return f"{verdict}{part}: {row['signs']}." if row["signs"] else f"{verdict}{part}."


def _advice(row: dict[str, Any], config: Config) -> str:
    work = "Service" if config.after_failure == "renewed" else "Replacing it"
    if row["gone"]:
        return "No work is ordered for an asset that may have left the fleet."
    if row["action"] == "inspect":
        return "A look would settle whether it needs service."
    if row["action"] == "service" and row["urgent"]:
        return "It may well fail before the order is carried out."
    if row["forward"] and row["shares_a_trip"]:
        return "Brought forward, to share a trip to its station."
    if row["forward"]:
        later = "later trips" if config.crew.max_services is None else "the crew's later plans"
        return f"Brought forward, to ease {later}."
    if row["action"] == "service":
        pays = row["expected_saving"] > 0 or config.policy.service_above is None
        return f"{work} now costs less than waiting." if pays else "Risk is over your threshold."
    if row["urgent"]:
        return (
            "It will probably fail within the lead time, so an ordinary order would come too late."
        )
    if row["wanted"] and row["expected_saving"] <= 0 and config.policy.service_above is None:
        return "Nearly due: worth doing on the next trip to its station."
    if row["wanted"]:
        return "Worth servicing, but the crew's limit leaves no room for it."
    if row["expected_saving"] > 0:
        return "A service would pay, but its risk is under your threshold."
    if row["health"] not in ("worn", "failing"):
        return ""
    caveat = "" if row["vouched"] else ", as far as the trusted readings show"
    return f"Waiting still costs less{caveat}."
