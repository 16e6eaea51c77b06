"""From a model and each asset's health to a table of what to do."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import jax
import numpy as np
import polars as pl
from numpy.typing import NDArray

from jaxprob import decision
from jaxprob._arrays import Floats
from jaxprob.fleet import reasons
from jaxprob.fleet.clock import Time
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.health import HealthState
from jaxprob.fleet.model import FleetModel
from jaxprob.fleet.outlook import Forecast, Outlook
from jaxprob.fleet.policy import StoppingRule
from jaxprob.fleet.timeline import Timeline, build_timeline

_COLUMNS = (
    *("asset", "as_of", "p_fail", "action", "health", "life_mean", "life_low", "life_high"),
    *("expected_saving", "reason", "model", "station", "age", "down", "p_wear", "p_model"),
)
_FAILING_RISK = 0.1
_VISIBLE_WEAR = 1.5
HORIZONS_BETWEEN_LOOKS = 4


class Snapshot(NamedTuple):
    """Everything about the assets at one moment. The arrays are a row of a `Timeline`."""

    as_of: float
    health: HealthState
    age: Floats
    quiet: Floats
    down: NDArray[np.bool_]

    @classmethod
    def of(cls, timeline: Timeline, period: int, health: HealthState) -> Self:
        """At the end of a period."""
        rows = timeline.age[period], timeline.quiet[period], timeline.down[period]
        return cls(float(timeline.ends[period]), health, *rows)


class Planner:
    """A model made ready for one fleet, to plan at any number of moments."""

    def __init__(self, model: FleetModel, data: FleetData) -> None:
        config, chain = data.config, model.health.chain
        model.require_usable(config)
        self.model, self.data = model, data
        self.rule = StoppingRule(chain, model.risk, config)
        max_life = (config.max_life or math.inf) / config.period
        self.outlook = Outlook.of(chain, model.risk, self.rule.horizon, max_life)
        self.effects = model.risk.group_effects(data.assets)
        self.service_cost = data.assets["service_cost"].to_numpy()
        self.cost_ratio = data.assets["failure_cost"].to_numpy() / self.service_cost

    def plan(self, now: Snapshot, extra: Mapping[str, Floats] = {}) -> pl.DataFrame:
        """One row for each installed asset, the most worthwhile service first.

        `extra` columns come in the order of `data.assets`.
        """
        config, risk = self.data.config, self.model.risk
        health: HealthState = jax.device_get(now.health)
        probs = np.asarray(health.expected)
        multipliers = risk.multipliers(self.effects, np.asarray(health.stress))
        ahead: Forecast = jax.device_get(self.outlook.forecast(probs, now.age, multipliers))
        by_state = self.rule.savings(multipliers.mean(0), self.cost_ratio, now.age)
        by_state *= self.service_cost[:, None]
        p_fail = self._repaired(np.asarray(ahead.p_fail, float))
        unit = config.period / config.clock.unit
        frame = self.data.assets.with_columns(
            as_of=pl.lit(config.clock.show(now.as_of)),
            p_fail=p_fail.clip(1e-9, 1 - 1e-6),
            health=self._health(now, probs, np.asarray(ahead.p_wear)),
            life_mean=np.asarray(ahead.life_mean, float) * unit,
            life_low=np.asarray(ahead.life_low, float) * unit,
            life_high=np.asarray(ahead.life_high, float) * unit,
            expected_saving=(by_state * probs.T).sum(1, dtype=float),
            p_wear=np.asarray(ahead.p_wear, float),
            p_model=np.asarray(ahead.p_fail, float),
            **extra,
            age=now.age * unit,
            quiet=now.quiet * unit,
            down=now.down,
            look=self._worth_a_look(now, p_fail, by_state, probs),
            signs=reasons.signs(self.model.health, np.asarray(health.excess), config),
        )
        # An asset that has been heard from is there, whatever its installation date says.
        dated = pl.col("installed").fill_null(-math.inf) <= now.as_of
        installed = frame.filter(dated | pl.col("quiet").is_finite())
        ranked = installed.sort("down", -pl.col("expected_saving"), maintain_order=True)
        acted = ranked.with_columns(action=self._action())
        return acted.with_columns(reason=reasons.explain(acted, config)).select(*_COLUMNS, *extra)

    def _repaired(self, risk: Floats) -> Floats:
        slope, intercept = self.model.repair or (1.0, 0.0)
        odds = np.exp(intercept) * (risk / (1 - risk.clip(max=1 - 1e-9))) ** slope
        return np.array(odds / (1 + odds))

    def _health(self, now: Snapshot, probs: Floats, p_wear: Floats) -> pl.Series:
        heights = np.asarray(self.model.health.chain.heights)
        worn = np.resize(heights - heights[0] > _VISIBLE_WEAR, len(probs)) @ probs > 0.5
        unseen = (
            now.down | (now.quiet > max(self.rule.horizon, 3)) | (self.model.health.index is None)
        )
        cases = [unseen, p_wear >= _FAILING_RISK, worn]
        return pl.Series(np.select(cases, ["unknown", "failing", "worn"], "healthy"))

    def _worth_a_look(self, now: Snapshot, risk: Floats, by_state: Floats, probs: Floats) -> Floats:
        config, policy = self.data.config, self.data.config.policy
        if config.costs.inspection is None:
            return np.zeros(len(risk), bool)
        looks = self.data.events.filter(pl.col("time") < now.as_of, event="inspection")
        since_look = np.full(len(risk), np.inf)
        np.minimum.at(since_look, looks["asset"].to_numpy(), now.as_of - looks["time"].to_numpy())
        doubtful = (
            np.asarray(decision.value_of_looking(by_state, probs.T)) > config.costs.inspection
        )
        if policy.inspect_above:
            doubtful = risk > policy.inspect_above
        due = np.minimum(since_look, now.age * config.period) >= (policy.inspect_every or np.inf)
        return np.array(due | (doubtful & (since_look > HORIZONS_BETWEEN_LOOKS * config.horizon)))

    def _action(self) -> pl.Expr:
        threshold, working = self.data.config.policy.service_above, ~pl.col("down")
        inspect = pl.col("look") & working
        # The value of a look already weighs it against a service; a fixed threshold does not.
        pays = (pl.col("expected_saving") > 0) & ~inspect
        service = working & (pl.col("p_fail") > threshold if threshold else pays)
        if (most := self.data.config.crew.max_services) is not None:
            service &= service.cum_sum() <= most
        return (
            pl.when(service)
            .then(pl.lit("service"))
            .when(inspect)
            .then(pl.lit("inspect"))
            .otherwise(pl.lit("wait"))
        )


def plan(model: FleetModel, data: FleetData, as_of: Time | None = None) -> pl.DataFrame:
    """Decide what to service, from the rows strictly before `as_of`.

    Args:
        model: From `fit`. It may have been fitted on other assets with the same sensors.
        data: From `load`. Its horizon, costs and crew apply, so changing them needs no refit.
        as_of: By default, just after the fleet's last reading.

    Raises:
        UntrustedFitError: If the model did not converge.
    """
    planner = Planner(model, data)
    timeline = build_timeline(data, data.moment(as_of), model.health.row_rules)
    return planner.plan(Snapshot.of(timeline, -1, model.health.final_state(timeline)))
