"""A fleet's three tables, checked and in one form."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from jaxprob.fleet.clock import Time
from jaxprob.fleet.config import Config
from jaxprob.fleet.readings import Readings
from jaxprob.tables import InputError


@dataclass(frozen=True, repr=False)
class FleetData:
    """What `fleet.load` returns. Times are floats, as `config.clock` defines them.

    Attributes:
        assets: `asset`, `model`, `station`, `installed`, `service_cost` and `failure_cost`,
            sorted by name.
        sensors: Its `frame()` has `asset` (a row of `assets`), `time` and one column a sensor.
        events: `asset` (likewise), `time` and `event`, sorted.
        notes: What was read, dropped and suspected.
    """

    config: Config
    assets: pl.DataFrame
    sensors: Readings
    events: pl.DataFrame
    notes: tuple[str, ...] = ()

    def moment(self, time: Time | None) -> float:
        """`time` as a float. None is one sampling interval after the fleet's last reading."""
        if time is not None:
            return self.config.clock.read(time)
        period = self.config.period
        if self.sensors:
            return self.sensors.last + min(self.sensors.interval, period)
        known = pl.concat([self.events["time"], self.assets["installed"].drop_nulls()])
        if known.is_empty():
            raise InputError("the fleet has no readings, events or installation dates")
        return float(known.to_numpy().max() // period + 1) * period

    @property
    def first(self) -> float:
        """The time of the first reading or event, or infinity."""
        return float(self.events["time"].to_numpy().min(initial=self.sensors.first))

    def before(self, time: float) -> Self:
        """Only the rows strictly before `time`."""
        events = self.events.filter(pl.col("time") < time)
        return replace(self, sensors=self.sensors.before(time), events=events)

    def named(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`rows`, with each asset's name in place of its row in `assets`."""
        return rows.with_columns(asset=self.assets["asset"].gather(rows["asset"]))

    def __repr__(self) -> str:
        return "\n".join(self.notes)
