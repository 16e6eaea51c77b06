"""The facts behind each row of a plan, from which `reasons.explain` builds its reason."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from jaxprob.fleet.features import Period
from jaxprob.fleet.health import FleetState, Monitor
from jaxprob.fleet.health.model import LEADS
from jaxprob.fleet.policy.reasons import learned_signs, wear_signs
from jaxprob.fleet.risk import Inputs, Risk

# Of a component's ways to wear, the one named has the most hazard by this one of `LEADS`.
_TELLING_LEAD = len(LEADS) // 4


def with_signs(
    plan: pl.DataFrame,
    monitor: Monitor,
    risk: Risk,
    state: FleetState,
    now: Period,
    inputs: Inputs,
    units: Mapping[str, str],
) -> pl.DataFrame:
    """Add the `signs` of wear and the other `drivers` of risk, to the rows that call for them.

    In `plan`, `row` is each asset's position in the arrays, and `part` its leading component's.
    """
    worn = pl.col("health").is_in(["worn", "failing"])
    notable = plan.with_row_index("place").filter((pl.col("action") != "wait") | worn | "wanted")
    signs, drivers = [""] * plan.height, [""] * plan.height
    for (part,), group in notable.group_by("part"):
        rows, modes = group["row"].to_numpy(), risk.hazards[part].modes
        own = Inputs(*(values[rows] for values in inputs))
        effects = risk.drivers(own, part)
        for number, (place, row) in enumerate(group["place", "row"].rows()):
            if modes:
                mode = modes[own.wear[number, list(modes), _TELLING_LEAD].argmax()]
                weights, excess = monitor.modes[mode].index.weights, state.tracks.excess[row]
                signs[place] = wear_signs(monitor.tracker, weights, np.asarray(excess), units)
            sizes = {source: effect[number] for source, effect in effects.items()}
            drivers[place] = learned_signs(sizes, now.failures[row, part], signs[place])
    return plan.with_columns(
        signs=pl.Series(signs, dtype=pl.String), drivers=pl.Series(drivers, dtype=pl.String)
    )


def renewed_by(plan: pl.DataFrame, now: Period, as_of: float, period: float) -> pl.Series:
    """For each row, the event from which its leading component's age is counted."""
    rows, parts = plan["row"].to_numpy(), plan["part"].to_numpy()
    age, installed = now.age[rows, parts], (as_of - plan["installed"].to_numpy()) / period
    origins = {
        "its last failure": np.isclose(now.since_failure[rows, parts], age),
        "it was installed": np.isclose(installed, age),
        "its record began": np.isnan(installed) & (age >= now.on_record[rows] - 1),
    }
    return pl.Series(np.select(list(origins.values()), list(origins), "its last service"))
