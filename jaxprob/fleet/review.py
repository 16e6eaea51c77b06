"""A plan, with all that a report shows beside it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from jaxprob.fleet.data import FleetData
from jaxprob.fleet.evaluation.backtesting import Backtest
from jaxprob.fleet.evaluation.checks import Check, Replays
from jaxprob.fleet.model import FleetModel
from jaxprob.fleet.plurals import counted
from jaxprob.fleet.policy.alerts import headlines
from jaxprob.fleet.prospects import Prospects
from jaxprob.fleet.recent import Recent

_MOST_ROWS_PRINTED = 20


@dataclass(frozen=True, repr=False)
class Review:
    """What `fleet.run` and `fleet.update` return. `report.fleet_page` turns it into a page.

    Attributes:
        checks: Of the fit, or of the weekly monitors.
        recent: Each asset's readings, wear and risk in the last months.
        backtest: On the last quarter of the history, where that is long enough.
        masking: For each sensor, what share of its readings was masked, and why.
        prospects: The outlook for about a year, unless no asset is in service.
    """

    data: FleetData
    model: FleetModel
    plan: pl.DataFrame
    recent: Recent
    checks: tuple[Check, ...]
    backtest: Backtest | None = None
    replays: Replays | None = None
    masking: Sequence[str] = ()
    prospects: Prospects | None = None

    @property
    def troubles(self) -> list[str]:
        """What a planner must know before trusting the list, the gravest first."""
        doubts = [
            f"Look into this: {check.question} {check.evidence}"
            for check in self.checks
            if check.verdict == "look into this"
        ]
        masked = [note for note in self.masking if re.search(r"(?<!under 0.1)% as ", note)]
        return [*headlines(self.plan), *doubts, *masked]

    def __repr__(self) -> str:
        as_of = self.data.config.clock.say(self.recent.ends[-1])
        return describe_plan(self.plan, self.troubles, f"As of {as_of}, service")


def describe_plan(plan: pl.DataFrame, troubles: Sequence[str], opening: str = "Service") -> str:
    """For a terminal: trouble first, then the alerts, then the list."""
    listed, alerted = plan.filter(pl.col("action") != "wait"), plan.drop_nulls("alert")
    alerts = [
        f"  alert {asset}: {alert}"
        for asset, alert in alerted.sort("p_fail", descending=True)["asset", "alert"]
        .head(_MOST_ROWS_PRINTED // 2)
        .rows()
    ]
    lines = [
        f"  {row['action']} {' '.join(filter(None, [row['asset'], row['component']]))}: "
        f"risk {row['p_fail']:.1%}. {row['reason']}"
        for row in listed.head(_MOST_ROWS_PRINTED).iter_rows(named=True)
    ]
    assets = counted(plan.height, "asset")
    title = f"{opening} {(listed['action'] == 'service').sum():,} of {assets}."
    return "\n".join([*troubles, *alerts, title, *lines])
