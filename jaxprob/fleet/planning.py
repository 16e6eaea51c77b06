"""From a model and a moment in a fleet's history to a table of what to do."""

import math
from collections import deque
from typing import NamedTuple

import jax
import numpy as np
import polars as pl

from jaxprob._arrays import Floats
from jaxprob.fleet.clock import Time
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.features import WHOLE, build_timeline
from jaxprob.fleet.features.cleaning import Flags
from jaxprob.fleet.following import Snapshot, follow, read_inputs
from jaxprob.fleet.health import FleetState
from jaxprob.fleet.migration import completed
from jaxprob.fleet.model import FleetModel
from jaxprob.fleet.policy import alerts, causes, inspections, reasons, schedule
from jaxprob.fleet.policy.assessment import RAISED, Assessment, name_health, risk_of
from jaxprob.fleet.policy.lookahead import expect_terms
from jaxprob.fleet.policy.rule import ServiceRule, wants_service
from jaxprob.fleet.policy.trouble import Lookout, Trouble
from jaxprob.fleet.policy.units import Terms, Units
from jaxprob.fleet.risk.model import at_lead, remaining_life
from jaxprob.tables import InputError

_COLUMNS = (
    *("asset", "as_of", "p_fail", "action", "health", "life_mean", "life_low", "life_high"),
    *("expected_saving", "reason", "model", "station", "age", "down", "p_wear", "p_model"),
    *("component", "alert", "due"),
)
# An asset is urgent if it is this likely to fail before an order can be carried out.
_URGENT_RISK = 0.5
# An asset is suspect if its signs of wear multiply its hazard by this much.
_SUSPECT_FACTOR = 2.0


class Work(NamedTuple):
    """What a plan asks of the crew. Arrays are `(assets,)`, but for `parts`.

    Attributes:
        parts: `(assets, components)` those worth servicing, if the crew is there and has the time.
        saving: From servicing those, or else the best other part, net of its share of the trip.
        look: Whether to inspect, unless it is serviced.
    """

    parts: Flags
    saving: Floats
    service: Flags
    look: Flags


class Planner:
    """A model made ready for one fleet, to plan at any number of moments."""

    def __init__(self, model: FleetModel, data: FleetData) -> None:
        model.require_usable(config := data.config)
        self.model, self.data = (model := completed(model, data)), data
        self.layout = model.monitor.tracker.layout
        self.register = model.risk.register.encode(data)
        self.rules = [ServiceRule(grades, config, self.layout.horizon) for grades in model.grades]
        self.service_cost, self.failure_cost = self._costs("service"), self._costs("failure")
        self.station = schedule.station_codes(data.assets)

    def snapshot(self, as_of: float) -> Snapshot:
        """Follow the fleet from the start of its history."""
        if self.data.sensors and as_of < self.data.sensors.first:
            first, asked = map(self.data.config.clock.say, (self.data.sensors.first, as_of))
            raise InputError(f"there are no readings before {asked}; they begin at {first}")
        timeline = build_timeline(self.data, as_of, self.layout)
        return deque(follow(self.model, self.data, timeline), maxlen=1)[0]

    def in_horizons(self, length: float) -> float:
        """A length of time on the fleet's clock, as a lead of the survival curves."""
        return length / self.data.config.period / self.layout.horizon

    def assess(self, moment: Snapshot) -> Assessment:
        """Each unit's survival curve, and what work on it is worth."""
        inputs = read_inputs(self.model, self.register, moment.memory.fleet, moment.now)
        forecast = self.model.risk.forecast(inputs, moment.memory.level.mean, self.model.repair)
        columns = forecast.hazard, forecast.lasting, self.service_cost, self.failure_cost
        parts = [Units(rule, *(x[:, c] for x in columns)) for c, rule in enumerate(self.rules)]
        terms = expect_terms(parts, self.serviceable(moment), self.station, self.data.config)
        worth = np.stack([units.worth(terms) for units in parts], -1)
        hazard = at_lead(forecast.curve, self.in_horizons(self.data.config.horizon))
        return Assessment(inputs, forecast, hazard, parts, terms, *worth)

    def decide(self, moment: Snapshot, found: Assessment) -> Work:
        """What to service and what to inspect."""
        config, working = self.data.config, self.serviceable(moment) & ~moment.now.down
        threshold = config.policy.service_above
        parts = working[:, None] & wants_service(found.saving, risk_of(found.hazard), threshold)
        saving = np.where(parts.any(1), (parts * found.saving).sum(1), found.saving.max(1))
        look = working & inspections.worth_a_look(found, self.data, moment.as_of, moment.now)
        # The value of a look already weighs it against a service; a fixed threshold does not.
        wanted = parts.any(1) & ~(look & (threshold is None))
        service = schedule.choose(saving, wanted, self.station, config)
        trip = config.costs.visit * schedule.trip_shares(service, self.station)
        return Work(parts, saving - trip, service, look)

    def plan(self, moment: Snapshot) -> pl.DataFrame:
        """One row for each asset that is installed and not retired, the most worthwhile first."""
        model, config, now = self.model, self.data.config, moment.now
        state: FleetState = jax.device_get(moment.memory.fleet)
        found = self.assess(moment)
        trouble, work = self._trouble(moment, state, found), self.decide(moment, found)
        working = ~now.down & ~trouble.gone
        part_risks = self._part_risks(found)

        rows = self.data.assets.with_columns(
            row=pl.int_range(pl.len()),
            as_of=pl.lit(config.clock.show(moment.as_of)),
            health=name_health(found, trouble, model.monitor, state, warns=model.risk.warns),
            action=pl.Series(np.select([work.service, work.look], ["service", "inspect"], "wait")),
            urgent=working & (self._risk_in_lead_time(found) >= _URGENT_RISK),
            due=self._due(moment, found, work),
            down=now.down,
            quiet=self._in_units(now.quiet),
            **{name: pl.Series(values) for name, values in trouble._asdict().items()},
            **self._forecast_columns(found),
            **self._work_columns(moment, found, work),
            **part_risks,
        )
        last = pl.col("down") | pl.col("gone"), pl.col("action") != "service"
        rows = rows.filter(self.listed(moment))
        rows = rows.sort(*last, -pl.col("expected_saving"), maintain_order=True)
        rows = causes.with_signs(
            rows, model.monitor, model.risk, state, now, found.inputs, config.sensors.units
        )
        rows = rows.with_columns(
            alert=alerts.alert(rows),
            component=pl.when(action="service").then("wanted_parts"),
            renewed_by=causes.renewed_by(rows, now, moment.as_of, config.period),
        )
        rows = rows.with_columns(reason=reasons.explain(rows, config))
        return rows.select(*_COLUMNS, *part_risks)

    def _forecast_columns(self, found: Assessment) -> dict[str, Floats]:
        """The risks and the remaining life of each asset as a whole."""
        config, forecast = self.data.config, found.forecast
        lives = remaining_life(forecast.curve.sum(1), self.in_horizons(config.max_life or math.inf))
        mean, low, high = (self._in_units(life * self.layout.horizon) for life in lives)
        unadjusted = at_lead(forecast.unadjusted.sum(1), self.in_horizons(config.horizon))
        return {
            "p_fail": found.p_fail,
            "p_wear": found.p_wear,
            "p_model": risk_of(unadjusted),
            "life_mean": mean,
            "life_low": low,
            "life_high": high,
        }

    def _due(self, moment: Snapshot, found: Assessment, work: Work) -> pl.Series:
        """When each asset will probably be due, or null if that is not in sight."""
        config = self.data.config
        wanted_now = work.service | (work.parts.any(1) & (work.saving > 0))
        horizons = np.where(wanted_now, 0, found.due.min(1).clip(min=1))
        dated = np.isfinite(horizons) & self.serviceable(moment)
        return config.clock.show_all(
            np.where(dated, moment.as_of + horizons * config.horizon, np.nan)
        )

    def _brought_forward(self, found: Assessment, work: Work) -> Flags:
        """`(assets,)` services that would not be due, were each asset planned alone."""
        config = self.data.config
        if config.policy.service_above:
            return np.zeros_like(work.service)
        alone = sum(units.worth(Terms()).saving.clip(min=0) for units in found.parts)
        return np.array(work.service & (alone <= config.costs.visit))

    def _work_columns(
        self, moment: Snapshot, found: Assessment, work: Work
    ) -> dict[str, pl.Series]:
        """What the work on each asset would save, and on which parts."""
        wanted, saving = work.parts, found.saving
        any_wanted = wanted.any(1)
        # A row speaks of one part: the most worth servicing, else the most worn, else the riskiest.
        best = np.where(wanted, saving, -np.inf).argmax(1)
        raised = found.forecast.hazard / found.forecast.sound
        notable = np.where(raised.max(1) > RAISED, raised.argmax(1), found.hazard.argmax(1))
        part = np.where(any_wanted, best, notable)
        age = moment.now.age[np.arange(len(part)), part].astype(float)
        listed: list[str | None] = [None] * len(part)
        if names := self.part_names:
            for row in np.flatnonzero(any_wanted):
                by_saving = np.argsort(-saving[row])
                listed[row] = ", ".join(names[c] for c in by_saving if wanted[row, c])
        visited = np.bincount(self.station, work.service)[self.station] - work.service > 0
        return {
            "wanted": pl.Series(any_wanted),
            "wanted_parts": pl.Series(listed, dtype=pl.String),
            "expected_saving": pl.Series(work.saving),
            "forward": pl.Series(self._brought_forward(found, work)),
            "shares_a_trip": pl.Series(visited & bool(self.data.config.costs.visit)),
            "part": pl.Series(part),
            "leading": pl.Series(self.layout.components).gather(part),
            "age": pl.Series(self._in_units(age)),
        }

    @property
    def part_names(self) -> list[str]:
        """As a plan shows them. An asset that is one piece has none."""
        components = self.layout.components
        return [] if components == (WHOLE,) else [name or "other" for name in components]

    def _part_risks(self, found: Assessment) -> dict[str, Floats]:
        named = enumerate(self.part_names)
        return {f"p_fail_{name}": risk_of(found.hazard[:, part]) for part, name in named}

    def _risk_in_lead_time(self, found: Assessment) -> Floats:
        lead = self.in_horizons(self.data.config.crew.lead_time)
        return risk_of(at_lead(found.forecast.curve.sum(1), lead))

    def _in_units(self, periods: Floats) -> Floats:
        """In days, or in the data's own unit of time."""
        return periods * (self.data.config.period / self.data.config.clock.unit)

    def _costs(self, kind: str) -> Floats:
        """`(assets, components)`: a component's own cost, or else its asset's."""
        usual, given = self.data.assets[f"{kind}_cost"].to_numpy(), self.data.config.components
        own = (getattr(given.get(name), kind, None) for name in self.layout.components)
        return np.stack([np.full_like(usual, cost) if cost else usual for cost in own], 1)

    def serviceable(self, moment: Snapshot) -> Flags:
        """`(assets,)` those that are listed, and not so long silent that they may be gone."""
        return self.listed(moment) & ~self.layout.may_be_gone(moment.now.quiet)

    def listed(self, moment: Snapshot) -> Flags:
        """`(assets,)`. One that has been heard from is there, whatever its installation date."""
        assets, now = self.data.assets, moment.now
        installed = (assets["installed"].fill_null(-math.inf) <= moment.as_of).to_numpy()
        retired = (assets["retired"].fill_null(math.inf) < moment.as_of).to_numpy()
        ended = now.failures.any(1) & (self.data.config.after_failure == "retired")
        return np.array((installed | now.present) & ~retired & ~ended)

    def _trouble(self, moment: Snapshot, state: FleetState, found: Assessment) -> Trouble:
        assert self.model.limits is not None
        return Lookout(
            self.model.monitor.tracker,
            self.model.limits,
            state.tracks,
            moment.now,
            self.data.config,
            models=self.register[:, 0],
            suspect=found.raised_by(_SUSPECT_FACTOR),
            warns=self.model.risk.warns,
            needs_baseline=bool(self.model.monitor.modes),
        ).trouble()


def plan(model: FleetModel, data: FleetData, as_of: Time | None = None) -> pl.DataFrame:
    """Decide what to service, from the rows strictly before `as_of`.

    Args:
        model: From `fit`. It may have been fitted on other assets with the same sensors.
        data: From `load`. Its horizon, costs and crew apply, so changing them needs no refit.
        as_of: By default, just after the fleet's last reading.

    Returns:
        A row for each asset that is installed and not retired, the most worthwhile service first.

    Raises:
        UntrustedFitError: If the model did not converge.
    """
    planner = Planner(model, data)
    return planner.plan(planner.snapshot(data.moment(as_of)))
