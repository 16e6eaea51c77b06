"""A plan, with all that a report shows beside it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import jax
import numpy as np
import polars as pl

from jaxprob._arrays import Floats
from jaxprob._record import Record
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.evaluation.backtesting import Backtest
from jaxprob.fleet.evaluation.checks import Check, Replays
from jaxprob.fleet.following import Snapshot
from jaxprob.fleet.model import FleetModel
from jaxprob.fleet.policy.alerts import headlines

_PERIODS_SHOWN = 270
_MOST_ROWS_PRINTED = 20


class Recent(Record):
    """The last months of each asset, to plot.

    Attributes:
        ends: `(periods,)` times.
        reading: `(periods, assets, modes)` the damage index, and `damage`, the filter's estimate.
        failed: `(periods, assets)` whether any part did, and likewise `renewed`.
    """

    ends: Floats
    reading: Floats
    damage: Floats
    failed: Floats
    renewed: Floats

    @classmethod
    def of(cls, moment: Snapshot) -> Self:
        """One period."""
        now, wear = moment.now, moment.memory.fleet.wear
        columns = [mode.reading for mode in wear], [mode.damage for mode in wear]
        indexes = (np.array(x, np.float32).reshape(len(wear), len(now.down)).T for x in columns)
        rows = np.array(moment.as_of), *indexes, now.failed.any(1), now.renewed.any(1)
        return cls(*(row[None] for row in rows))

    def until(self, time: float) -> Self:
        """The periods that had ended by then."""
        shortened: Self = jax.tree.map(lambda rows: rows[self.ends <= time], self)
        return shortened


def watch_recent(
    moments: Iterable[Snapshot], count: int, earlier: Recent | None = None
) -> tuple[Snapshot, Recent]:
    """Go through `count` moments. Return the last, and the recent past, which `earlier` began."""
    runs = [earlier] if earlier else []
    for index, moment in enumerate(moments):
        if count - index <= _PERIODS_SHOWN:
            runs.append(Recent.of(moment))
    return moment, jax.tree.map(lambda *rows: np.concatenate(rows)[-_PERIODS_SHOWN:], *runs)


@dataclass(frozen=True, repr=False)
class Review:
    """What `fleet.run` and `fleet.update` return. `report.fleet_page` turns it into a page.

    Attributes:
        checks: Of the fit, or of the weekly monitors.
        backtest: On the last quarter of the history, where that is long enough.
        masking: For each sensor, what share of its readings was masked, and why.
    """

    data: FleetData
    model: FleetModel
    plan: pl.DataFrame
    recent: Recent
    checks: tuple[Check, ...]
    backtest: Backtest | None = None
    replays: Replays | None = None
    masking: Sequence[str] = ()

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
    title = f"{opening} {(listed['action'] == 'service').sum():,} of {plan.height:,} assets."
    return "\n".join([*troubles, *alerts, title, *lines])
