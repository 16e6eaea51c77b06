"""A plan, with all that a report shows beside it."""

from dataclasses import dataclass
from typing import Self

import jax
import numpy as np
import polars as pl

from jaxprob._arrays import Floats
from jaxprob._record import Record
from jaxprob.fleet.backtesting import Backtest
from jaxprob.fleet.checks import Check, Replays
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.health import Trace
from jaxprob.fleet.model import FleetModel
from jaxprob.fleet.timeline import Timeline

_PERIODS_SHOWN = 270


class Recent(Record):
    """The last months of each asset's `Trace` and `Timeline`, to plot."""

    ends: Floats
    reading: Floats
    damage: Floats
    failed: Floats
    renewed: Floats

    @classmethod
    def of(cls, timeline: Timeline, trace: Trace, earlier: Self | None = None) -> Self:
        """From a run of the filter, and from what came before it."""
        values = np.asarray(trace.reading), np.asarray(trace.damage)
        runs = [earlier] if earlier else []
        runs.append(cls(timeline.ends, *values, timeline.failed, timeline.renewed))
        joined: Self = jax.tree.map(lambda *rows: np.concatenate(rows)[-_PERIODS_SHOWN:], *runs)
        return joined

    def until(self, time: float) -> Self:
        """The periods that had ended by then."""
        shortened: Self = jax.tree.map(lambda rows: rows[self.ends <= time], self)
        return shortened


@dataclass(frozen=True, repr=False)
class Review:
    """What `fleet.run` and `fleet.update` return. `report.fleet` turns it into a page."""

    data: FleetData
    model: FleetModel
    plan: pl.DataFrame
    recent: Recent
    checks: tuple[Check, ...]
    backtest: Backtest | None = None
    replays: Replays | None = None

    def __repr__(self) -> str:
        listed = self.plan.filter(pl.col("action") != "wait")
        services = (listed["action"] == "service").sum()
        as_of = self.data.config.clock.say(self.recent.ends[-1])
        lines = [
            f"  {row['action']} {row['asset']}: risk {row['p_fail']:.1%}. {row['reason']}"
            for row in listed.head(20).iter_rows(named=True)
        ]
        doubts = [
            f"Look into this: {check.question} {check.evidence}"
            for check in self.checks
            if check.verdict == "look into this"
        ]
        title = f"As of {as_of}, service {services} of {self.plan.height:,} assets."
        return "\n".join([title, *lines, *doubts])
