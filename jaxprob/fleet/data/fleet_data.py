"""A fleet's three tables, checked and in one form."""

from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from jaxprob.fleet.clock import Time
from jaxprob.fleet.config import Config
from jaxprob.fleet.data.readings import Readings
from jaxprob.tables import InputError


@dataclass(frozen=True, repr=False)
class FleetData:
    """What `fleet.load` returns. Times are floats, as `config.clock` defines them.

    Attributes:
        assets: `asset`, `model`, `station`, `installed`, `retired`, `service_cost` and
            `failure_cost`, sorted by name.
        sensors: Its `frame()` has `asset` (a row of `assets`), `time` and one column a sensor.
        events: `asset` (likewise), `time`, `event`, `component` and `code`, sorted. An event is
            a failure, service, inspection, upkeep or alarm, and only an alarm has a code.
        notes: What was read, dropped and suspected.
        attributes: A column of numbers or text for each attribute, in the rows of `assets`.
    """

    config: Config
    assets: pl.DataFrame
    sensors: Readings
    events: pl.DataFrame
    notes: tuple[str, ...] = ()
    attributes: pl.DataFrame = field(default_factory=pl.DataFrame)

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

    @property
    def log_start(self) -> float | None:
        """When the log began, if fleet.toml says."""
        given = self.config.log_start
        return None if given is None else self.config.clock.read(given)

    @property
    def start(self) -> float:
        """When the history begins: at the first reading, else `log_start`, else the first event."""
        if self.sensors:
            return self.sensors.first
        return self.first if self.log_start is None else self.log_start

    def before(self, time: float) -> Self:
        """Only the rows, and the dates of retirement, strictly before `time`."""
        events = self.events.filter(pl.col("time") < time)
        assets = self.assets.with_columns(pl.when(pl.col("retired") < time).then("retired"))
        return replace(self, assets=assets, sensors=self.sensors.before(time), events=events)

    def named(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`rows`, with each asset's name in place of its row in `assets`."""
        return rows.with_columns(asset=self.assets["asset"].gather(rows["asset"]))

    def __repr__(self) -> str:
        return "\n".join(self.notes)
