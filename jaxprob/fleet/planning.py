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
from jaxprob.fleet.health.model import LEADS
from jaxprob.fleet.migration import completed
from jaxprob.fleet.model import FleetModel
from jaxprob.fleet.policy import alerts, reasons
from jaxprob.fleet.policy.rule import PLANS_BETWEEN_LOOKS, ServiceRule, wants_service
from jaxprob.fleet.risk import Forecast, Inputs
from jaxprob.fleet.risk.model import at_lead, remaining_life

_COLUMNS = (
    *("asset", "as_of", "p_fail", "action", "health", "life_mean", "life_low", "life_high"),
    *("expected_saving", "reason", "model", "station", "age", "down", "p_wear", "p_model"),
    *("component", "alert"),
)
_FAILING_RISK = 0.1
# Wear is visible once the damage index is probably this high, or the signs treble the hazard.
_VISIBLE_WEAR, _VISIBLE_FACTOR = 1.5, 3.0
# An asset is urgent if it is this likely to fail before an order can be carried out.
_URGENT_RISK = 0.5


class Assessment(NamedTuple):
    """What the model makes of a moment. Arrays are `(assets, components)`.

    Attributes:
        hazard: Within the fleet's horizon as it is now set.
        saving: From ordering a service now, and `look`, from an inspection first. Both are money.
    """

    inputs: Inputs
    forecast: Forecast
    hazard: Floats
    saving: Floats
    look: Floats


class Planner:
    """A model made ready for one fleet, to plan at any number of moments."""

    def __init__(self, model: FleetModel, data: FleetData) -> None:
        model.require_usable(config := data.config)
        self.model, self.data = (model := completed(model, data)), data
        self.layout = model.monitor.tracker.layout
        self.register = model.risk.register.encode(data)
        self.rules = [ServiceRule(grades, config, self.layout.horizon) for grades in model.grades]
        self.service_cost, self.failure_cost = self._costs("service"), self._costs("failure")

    def snapshot(self, as_of: float) -> Snapshot:
        """Follow the fleet from the start of its history."""
        timeline = build_timeline(self.data, as_of, self.layout)
        return deque(follow(self.model, self.data, timeline), maxlen=1)[0]

    def in_horizons(self, length: float) -> float:
        """A length of time on the fleet's clock, as a lead of the survival curves."""
        return length / self.data.config.period / self.layout.horizon

    def assess(self, moment: Snapshot) -> Assessment:
        """Each unit's survival curve, and what work on it is worth."""
        inputs = read_inputs(self.model, self.register, moment.memory.fleet, moment.now)
        forecast = self.model.risk.forecast(inputs, moment.memory.level.mean, self.model.repair)
        ratios = self.failure_cost / self.service_cost
        worth = [
            rule.worth(forecast.hazard[:, c], forecast.lasting[:, c], ratios[:, c])
            for c, rule in enumerate(self.rules)
        ]
        saving, look = (self.service_cost * np.stack(x, 1) for x in zip(*worth, strict=True))
        hazard = at_lead(forecast.curve, self.in_horizons(self.data.config.horizon))
        return Assessment(inputs, forecast, hazard, saving, look)

    def plan(self, moment: Snapshot) -> pl.DataFrame:
        """One row for each asset that is installed and not retired, the most worthwhile first."""
        config, now, found = self.data.config, moment.now, self.assess(moment)
        state: FleetState = jax.device_get(moment.memory.fleet)
        forecast, unit = found.forecast, config.period / config.clock.unit
        trouble = self._trouble(moment, state, found)
        working = ~now.down & ~trouble.gone
        wanted = wants_service(found.saving, _risk(found.hazard), config.policy.service_above)
        wanted &= working[:, None]
        # The part that a row speaks of: the one most worth servicing, or else the riskiest.
        leading = np.where(
            wanted.any(1), np.where(wanted, found.saving, -np.inf).argmax(1), found.hazard.argmax(1)
        )
        raised = (forecast.hazard - forecast.sound).clip(min=0) / forecast.hazard
        p_wear = _risk((raised * found.hazard).sum(1))
        longest = self.in_horizons(config.max_life or math.inf)
        lives = (
            np.array(remaining_life(forecast.curve.sum(1), longest)) * self.layout.horizon * unit
        )
        too_late = _risk(at_lead(forecast.curve.sum(1), self.in_horizons(config.crew.lead_time)))
        names = [name or "other" for name in self.layout.components]
        parts = (
            {}
            if self.layout.components == (WHOLE,)
            else {f"p_fail_{n}": _risk(h) for n, h in zip(names, found.hazard.T, strict=True)}
        )
        frame = self.data.assets.with_columns(
            row=pl.int_range(pl.len()),
            as_of=pl.lit(config.clock.show(moment.as_of)),
            p_fail=_risk(found.hazard.sum(1)),
            p_wear=p_wear,
            p_model=_risk(at_lead(forecast.unadjusted.sum(1), self.in_horizons(config.horizon))),
            health=self._health(state, found, trouble, p_wear),
            **dict(zip(("life_mean", "life_low", "life_high"), lives, strict=True)),
            expected_saving=np.where(
                wanted.any(1), (wanted * found.saving).sum(1), found.saving.max(1)
            ),
            age=now.age[np.arange(len(leading)), leading].astype(float) * unit,
            quiet=now.quiet * unit,
            down=now.down,
            gone=trouble.gone,
            vouched=trouble.vouched,
            wanted=wanted.any(1),
            urgent=(too_late >= _URGENT_RISK) & working,
            look=self._worth_a_look(moment, found) & working,
            unusual=pl.Series(trouble.unusual),
            untrusted=pl.Series(trouble.untrusted),
            **parts,
        )
        ranked = frame.filter(self._listed(moment)).sort(
            pl.col("down") | pl.col("gone"), -pl.col("expected_saving"), maintain_order=True
        )
        acted = ranked.with_columns(action=self._action()).with_columns(alert=_alert(ranked))
        rows = acted["row"].to_numpy()
        acted = acted.with_columns(**self._causes(moment, state, found, acted, leading[rows]))
        order = np.argsort(-found.saving[rows], axis=1)
        chosen = [
            ", ".join(names[c] for c in own if wanted[row, c]) if parts and serviced else None
            for row, own, serviced in zip(rows, order, acted["action"] == "service", strict=True)
        ]
        return acted.with_columns(
            reason=reasons.explain(acted, config), component=pl.Series(chosen, dtype=pl.String)
        ).select(*_COLUMNS, *parts)

    def _costs(self, kind: str) -> Floats:
        """`(assets, components)`: a component's own cost, or else its asset's."""
        usual, given = self.data.assets[f"{kind}_cost"].to_numpy(), self.data.config.components
        own = (getattr(given.get(name), kind, None) for name in self.layout.components)
        return np.stack([np.full_like(usual, cost) if cost else usual for cost in own], 1)

    def _listed(self, moment: Snapshot) -> Flags:
        """An asset that has been heard from is there, whatever its installation date says."""
        assets, now = self.data.assets, moment.now
        installed = (assets["installed"].fill_null(-math.inf) <= moment.as_of).to_numpy()
        retired = (assets["retired"].fill_null(math.inf) < moment.as_of).to_numpy()
        ended = now.failures.any(1) & (self.data.config.after_failure == "retired")
        return np.array((installed | now.present) & ~retired & ~ended)

    def _trouble(self, moment: Snapshot, state: FleetState, found: Assessment) -> alerts.Trouble:
        assert self.model.limits is not None
        return alerts.find_trouble(
            self.model.monitor.tracker,
            self.model.limits,
            state.tracks,
            moment.now,
            self.data.config,
            models=self.register[:, 0],
            suspect=found.forecast.hazard.sum(1) > 2 * found.forecast.sound.sum(1),
            warns=self.model.risk.warns,
            needs_baseline=bool(self.model.monitor.modes),
        )

    def _health(
        self, state: FleetState, found: Assessment, trouble: alerts.Trouble, p_wear: Floats
    ) -> pl.Series:
        """`healthy` is earned by recent readings that can be trusted. It is never the default."""
        forecast, warns = found.forecast, self.model.risk.warns
        worn = forecast.hazard.sum(1) > _VISIBLE_FACTOR * forecast.sound.sum(1)
        worn &= forecast.hazard.sum(1) > np.median(forecast.hazard.sum(1))
        for mode, own in zip(self.model.monitor.modes, state.wear, strict=True):
            heights = np.asarray(mode.chain.heights)
            visible = np.resize(heights - heights[0] > _VISIBLE_WEAR, len(own.expected))
            worn |= visible @ own.expected > 0.5
        calm = np.array(trouble.unusual) == ""
        cases = {
            "unknown": trouble.gone | (not warns),
            "failing": p_wear >= _FAILING_RISK,
            "worn": worn | (trouble.vouched & (_risk(found.hazard.sum(1)) > _URGENT_RISK)),
            "healthy": trouble.vouched & calm,
        }
        return pl.Series(np.select(list(cases.values()), list(cases), "unknown"))

    def _worth_a_look(self, moment: Snapshot, found: Assessment) -> Flags:
        config, policy = self.data.config, self.data.config.policy
        since_look = np.full(len(found.hazard), np.inf)
        if config.costs.inspection is None:
            return np.zeros(len(since_look), bool)
        looks = self.data.events.filter(pl.col("time") < moment.as_of, event="inspection")
        np.minimum.at(
            since_look, looks["asset"].to_numpy(), moment.as_of - looks["time"].to_numpy()
        )
        doubtful = found.look.sum(1) > config.costs.inspection
        if policy.inspect_above:
            doubtful = _risk(found.hazard.sum(1)) > policy.inspect_above
        unseen = np.minimum(since_look, moment.now.age.max(1) * config.period)
        due = unseen >= (policy.inspect_every or np.inf)
        return np.array(due | (doubtful & (since_look > PLANS_BETWEEN_LOOKS * config.horizon)))

    def _action(self) -> pl.Expr:
        service = pl.col("wanted")
        # The value of a look already weighs it against a service; a fixed threshold does not.
        if self.data.config.policy.service_above is None:
            service &= ~pl.col("look")
        if (most := self.data.config.crew.max_services) is not None:
            service &= service.cum_sum() <= most
        otherwise = pl.when("look").then(pl.lit("inspect")).otherwise(pl.lit("wait"))
        return pl.when(service).then(pl.lit("service")).otherwise(otherwise)

    def _causes(
        self,
        moment: Snapshot,
        state: FleetState,
        found: Assessment,
        plan: pl.DataFrame,
        leading: np.ndarray,
    ) -> dict[str, pl.Series]:
        """For each row of a plan, the words from which `reasons.explain` builds its reason."""
        monitor, now, rows = self.model.monitor, moment.now, plan["row"].to_numpy()
        notable = (
            (plan["action"] != "wait") | plan["wanted"] | plan["health"].is_in(["worn", "failing"])
        )
        signs, drivers = [""] * len(rows), [""] * len(rows)
        for component, hazard in enumerate(self.model.risk.hazards):
            places = np.flatnonzero(notable.to_numpy() & (leading == component))
            own = Inputs(*(values[rows[places]] for values in found.inputs))
            effects = self.model.risk.drivers(own, component) if len(places) else {}
            for number, (place, row) in enumerate(zip(places, rows[places], strict=True)):
                if hazard.modes:
                    mode = max(hazard.modes, key=lambda m: own.wear[number, m, len(LEADS) // 4])
                    weights, excess = monitor.modes[mode].index.weights, state.tracks.excess[row]
                    signs[place] = reasons.wear_signs(monitor.tracker, weights, np.asarray(excess))
                sizes = {source: effect[number] for source, effect in effects.items()}
                drivers[place] = reasons.learned_signs(
                    sizes, now.failures[row, component], signs[place]
                )
        age, since_failure = now.age[rows, leading], now.since_failure[rows, leading]
        installed = (moment.as_of - plan["installed"].to_numpy()) / self.data.config.period
        origins = {
            "its last failure": np.isclose(since_failure, age),
            "it was installed": np.isclose(installed, age),
            "its record began": np.isnan(installed) & (age >= now.on_record[rows] - 1),
        }
        return {
            "signs": pl.Series(signs, dtype=pl.String),
            "drivers": pl.Series(drivers, dtype=pl.String),
            "leading": pl.Series(np.array(self.layout.components)[leading], dtype=pl.String),
            "renewed_by": pl.Series(
                np.select(list(origins.values()), list(origins), "its last service")
            ),
        }


def _risk(hazard: Floats) -> Floats:
    return np.array(-np.expm1(-hazard).clip(1e-6 - 1, -1e-9))


def _alert(plan: pl.DataFrame) -> pl.Expr:
    """Unusual readings need no alert where the model has priced them and ordered a service."""
    priced = (pl.col("action") == "service") & pl.col("health").is_in(["worn", "failing"])
    priced &= not alerts.is_fleet_wide((plan["unusual"] != "").to_numpy())
    urgent = pl.lit("Urgent: it will probably fail within the crew's lead time.")
    sentences = (
        pl.when("urgent").then(urgent),
        pl.when(~priced).then("unusual"),
        pl.col("untrusted"),
    )
    joined = pl.concat_str(
        [s.replace("", None) for s in sentences], separator=" ", ignore_nulls=True
    )
    return joined.replace("", None)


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
