"""The outlook in words, for a terminal."""

from typing import Any

import polars as pl

from jaxprob.fleet.clock import Time
from jaxprob.fleet.config import Config
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.model import FleetModel
from jaxprob.fleet.planning import Planner
from jaxprob.fleet.prospects import Futures

_MOST_ROWS = 20


def outlook(
    model: FleetModel,
    data: FleetData,
    horizons: int,
    policy: str,
    as_of: Time | None,
    by: str | None,
    seed: int,
) -> tuple[pl.DataFrame, str]:
    """The table of `fleet.outlook`, and its last horizon in words beside other crews'."""
    config, planner = data.config, Planner(model, data)
    futures = Futures(planner, planner.snapshot(data.moment(as_of)), horizons, seed)
    totals = futures.totals(0 if policy == "none" else config.crew.max_services, by)
    table, whole = futures.table(totals, by), futures.table(totals.sum(2, keepdims=True))
    until = config.clock.say(futures.moment.as_of + horizons * config.horizon)
    manner = "With nothing serviced" if policy == "none" else "Under the plan"
    lines = [f"{manner}, until {until}, with 90% intervals: {_totals(whole.row(-1, named=True))}"]
    if by:
        last = table.filter(horizon=horizons).sort("cost_mean", descending=True)
        lines += (f"  {row[by]}: {_totals(row)}" for row in last.head(_MOST_ROWS).to_dicts())
        lines += [f"  and {last.height - _MOST_ROWS:,} more."] * (last.height > _MOST_ROWS)
    if policy == "plan":
        lines.append(
            f"With a limit on the services in each {config.clock.say_length(config.horizon)}:"
        )
        crews = futures.crews(whole).to_dicts()
        lines += (f"  {row['max_services'] or 'none'}: {_totals(row)}" for row in crews)
    return table, "\n".join(lines)


def describe_replacements(ranked: pl.DataFrame, config: Config, horizons: int) -> str:
    """The totals of a table from `fleet.replacements`, and its first rows."""
    cost, failures, avoided = ranked["cost", "failures_avoided", "cost_avoided"].sum().row(0)
    span = config.clock.say_length(horizons * config.horizon)
    lines = [
        f"Replace {ranked.height:,} for {_amount(cost)}. Over {span} that should avoid "
        f"{_amount(failures)} failures, which would cost {_amount(avoided)}."
    ]
    lines += (
        f"  {row['asset']}: costs {_amount(row['cost'])}, avoids {_amount(row['cost_avoided'])}"
        for row in ranked.head(_MOST_ROWS).to_dicts()
    )
    return "\n".join(lines)


def _totals(row: dict[str, Any]) -> str:
    measures = [name.removesuffix("_mean") for name in row if name.endswith("_mean")]
    figures = (
        "{} {} ({} to {})".format(
            name.replace("spares_", "spares of ", 1),
            *(_amount(row[f"{name}_{end}"]) for end in ("mean", "low", "high")),
        )
        for name in measures
    )
    return f"{', '.join(figures)}."


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 20 or value == round(value) else f"{value:.1f}"
