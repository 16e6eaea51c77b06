"""What the log shows about servicing, and about policies other than the one that ran."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from jaxprob import decision
from jaxprob._files import PathLike
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.operation.logbook import open_log
from jaxprob.tables import InputError


@dataclass(frozen=True, repr=False)
class Effects:
    """Doubly robust estimates for one decision and the horizon after it, clustered by asset.

    They are of ordering a service, whatever the crew then did.

    Attributes:
        failures: The change in the chance of failure, among the close calls that were randomised.
        logged_cost: Of services and failures, under the plans as they were made.
        other_cost: The same, had every asset with a saving above `margin` been serviced instead.
        followed: The share of ordered services that the crew carried out within the horizon.
    """

    failures: decision.Estimate
    logged_cost: decision.Estimate
    other_cost: decision.Estimate
    margin: float
    followed: float

    def __repr__(self) -> str:
        def say(found: decision.Estimate, style: str) -> str:
            if not found.known:
                return f"cannot be known: the log had a choice in {found.overlap:.0%} of the rows."
            figures = (format(float(x), style) for x in (found.estimate, found.low, found.high))
            return "{} (95% interval {} to {}).".format(*figures)

        lines = [
            f"The crew carried out {self.followed:.0%} of the services ordered.",
            f"Effect of ordering a service on the risk of failure: {say(self.failures, '+.1%')}",
            f"Cost for each asset and horizon, as planned: {say(self.logged_cost, ',.4g')}",
            f"Servicing only above a saving of {self.margin:g}: {say(self.other_cost, ',.4g')}",
        ]
        if not self.failures.known:
            lines.append(
                "To learn this, set explore = 0.1 under [crew]: one close call in ten is reversed."
            )
        return "\n".join(lines)


def effects(data: FleetData, log: PathLike, *, margin: float = 0.0) -> Effects:
    """Estimate, from the log of `update`, what servicing does and what another threshold costs."""
    if not Path(log).is_file():
        raise InputError(f"{log}: no such log; `jaxprob fleet update` writes one")
    with open_log(log) as book:
        decided = book.history()
    horizon, events = pl.col("horizon"), data.named(data.events).sort("time")
    rows = decided.filter(pl.col("time") + horizon <= data.moment(None), down=False)
    rows = rows.join(data.assets, "asset", maintain_order="left")
    if rows.is_empty():
        raise InputError(f"{log} holds no plan whose horizon has passed")
    for kind in ("failure", "service"):
        later = events.filter(event=kind).select("asset", "time", when="time")
        rows = rows.join_asof(
            later, on="time", by="asset", strategy="forward", check_sortedness=False
        )
        happened = (pl.col("when") < pl.col("time") + horizon).fill_null(False)
        rows = rows.with_columns(happened.alias(kind)).drop("when")
    ordered, chance, assets = rows["action"] == "service", rows["p_service"], rows["asset"]
    cost = rows["failure"] * rows["failure_cost"] + rows["service"] * rows["service_cost"]
    foreseen = np.column_stack([rows["p_fail"] * rows["failure_cost"], rows["service_cost"]])
    risks = np.column_stack([rows["p_fail"], np.zeros(rows.height)])

    def value(policy: pl.Series) -> decision.Estimate:
        return decision.policy_value(
            ordered, cost, chance, policy, predictions=foreseen, clusters=assets
        )

    return Effects(
        decision.action_effect(
            ordered, rows["failure"], chance, predictions=risks, clusters=assets
        ),
        value(chance),
        value(rows["expected_saving"] > margin),
        margin,
        rows.filter(ordered, "service").height / max(rows.filter(ordered).height, 1),
    )
