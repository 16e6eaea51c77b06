"""What a site spends now, by its own log, beside what the plan would."""

from typing import NamedTuple

import numpy as np
import polars as pl

from jaxprob._arrays import Floats
from jaxprob.fleet.following import Snapshot
from jaxprob.fleet.planning import Planner

_FEWEST_EVENTS = 5


class Practice(NamedTuple):
    """Costs for today's fleet, over a number of `horizons`.

    Attributes:
        logged: Of the failures and services in the last so many.
        planned: The mean under the plan, in the next so many.
        saving_low: With `saving_high`, a 90% interval for the difference.
    """

    horizons: int
    logged: float
    planned: float
    saving_low: float
    saving_high: float
    assumptions: tuple[str, ...]


def compare_with_log(planner: Planner, moment: Snapshot, costs: Floats) -> Practice | None:
    """From `(futures, horizons)` running costs under the plan. None if the log is too thin."""
    data, config = planner.data, planner.data.config
    horizons = min(costs.shape[1], int((moment.as_of - data.start) / config.horizon))
    since = moment.as_of - horizons * config.horizon
    is_recent = pl.col("time").is_between(since, moment.as_of, closed="left")
    work = data.events.filter(is_recent, pl.col("event").is_in(["failure", "service"]))
    if horizons < 1 or work.height < _FEWEST_EVENTS:
        return None
    scale = planner.listed(moment).sum() / max(_mean_size(planner, since, moment.as_of), 1)
    bills = scale * _bills(planner, work)
    # The log's own total owes something to chance, as a sum of independent events does.
    noise = np.random.default_rng(0).standard_normal(len(costs))
    planned = costs[:, horizons - 1]
    low, high = np.quantile(bills.sum() + np.linalg.norm(bills) * noise - planned, [0.05, 0.95])
    assumptions = [
        "Every failure and service is in the log, and costs what fleet.toml says.",
        "The crew follows each plan, and does no other service.",
        "A service makes a part as good as new, and assets go on wearing as the model has learned.",
    ]
    if not work.filter(event="service").height:
        assumptions.append("The log has no service in that time, so it shows only failures' cost.")
    figures = bills.sum(), planned.mean(), low, high
    return Practice(horizons, *map(float, figures), tuple(assumptions))  # type: ignore[call-arg, arg-type]


def _bills(planner: Planner, work: pl.DataFrame) -> Floats:
    """The cost of each failure and service, and of each trip that the services took."""
    config, asset = planner.data.config, work["asset"].to_numpy()
    failed = (work["event"] == "failure").to_numpy()
    whole = planner.data.assets["service_cost", "failure_cost"].to_numpy()[asset]
    bills = np.where(failed, whole[:, 1], whole[:, 0])
    for part, name in enumerate(planner.layout.components):
        own = np.where(failed, planner.failure_cost[asset, part], planner.service_cost[asset, part])
        bills = np.where(work["component"].eq_missing(name), own, bills)
    trips = np.column_stack([planner.station[asset], work["time"].to_numpy() // config.period])
    return np.append(bills, np.full(len(np.unique(trips[~failed], axis=0)), config.costs.visit))


def _mean_size(planner: Planner, since: float, until: float) -> float:
    """How many assets the fleet had, on average, between these times."""
    data = planner.data.before(until)
    first = data.assets["installed"].fill_null(-np.inf).to_numpy()
    last = data.assets["retired"].fill_null(np.inf).to_numpy(writable=True)
    if data.config.after_failure == "retired":
        failures = data.events.filter(event="failure")
        np.minimum.at(last, failures["asset"].to_numpy(), failures["time"].to_numpy())
    lived = last.clip(since, until) - first.clip(since, until)
    return float(lived.clip(min=0).sum() / (until - since))
