"""Tune fixed rules for servicing and inspecting, on fleets drawn from the fitted model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import bayesopt, bootstrap, models
from jaxprob._precision import exact_products
from jaxprob._record import Record, static
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.model import FleetModel
from jaxprob.fleet.planning import HORIZONS_BETWEEN_LOOKS, Planner
from jaxprob.statespace import wear

_UNITS, _HORIZONS, _FRESH_DRAWS = 192, 150, 4
_LONGEST_SCHEDULE = 100


class _Rule(NamedTuple):
    """Thresholds on risk, and horizons between looks. A NaN threshold is the default policy."""

    service_above: float = np.nan
    inspect_above: float = 1.0
    inspect_every: float = np.inf


class _Units(NamedTuple):
    state: Array
    noise: Array
    memory: Any
    expected: Array
    age: Array
    since_look: Array
    due: Array


class _World(Record):
    """The fitted model, for an asset of the fleet's median hazard. Time runs in periods.

    Attributes:
        wear_risk: `(states,)` in one period, and `wear_ahead` within a horizon.
        sudden_risk: `(ages,)` in one period, for each age in horizons.
        costs: Of a service, a failure and an inspection.
    """

    chain: wear.WearChain
    filter: Any
    wear_risk: Array
    wear_ahead: Array
    sudden_risk: Array
    savings: Array
    costs: Array
    horizon: int = static()
    lead: int = static()

    @jax.jit
    @exact_products
    def cost(self, key: Array, rule: _Rule) -> Array:
        """Each unit's cost for a horizon. One key gives every rule the same luck."""

        def one_horizon(units: _Units, key: Array) -> tuple[_Units, Array]:
            units, looks = self._decide(units, rule)
            units, costs = jax.lax.scan(self._period, units, jax.random.split(key, self.horizon))
            return units, costs.sum(0) + self.costs[2] * looks

        zeros, new = jnp.zeros(_UNITS), jnp.tile(self.chain.initial[:, None], _UNITS)
        state = jax.random.categorical(key, jnp.log(new.T))
        memory = self.filter.start(_UNITS)
        start = _Units(
            state, jnp.zeros((_UNITS, 2)), memory, new, zeros, zeros + jnp.inf, zeros + jnp.inf
        )
        return jax.lax.scan(one_horizon, start, jax.random.split(key, _HORIZONS))[1].mean(0)

    def _decide(self, units: _Units, rule: _Rule) -> tuple[_Units, Array]:
        ages = (units.age // self.horizon).astype(int).clip(max=len(self.savings) - 1)
        survives = (1 - self.wear_ahead @ units.expected) * (
            1 - self.sudden_risk[ages]
        ) ** self.horizon
        pays = (self.savings[ages] * units.expected.T).sum(1) > 0
        order = jnp.where(jnp.isnan(rule.service_above), pays, 1 - survives > rule.service_above)
        rested = units.since_look > HORIZONS_BETWEEN_LOOKS * self.horizon
        scheduled = jnp.minimum(units.since_look, units.age) >= rule.inspect_every * self.horizon
        look = ~order & (scheduled | (rested & (1 - survives > rule.inspect_above)))
        order |= look & (self.savings[ages, units.state] > 0)
        due = jnp.where(order, jnp.minimum(units.due, self.lead), units.due)
        units = units._replace(since_look=jnp.where(look, 0, units.since_look), due=due)
        return units, look

    def _period(self, units: _Units, key: Array) -> tuple[_Units, Array]:
        chain, (uniform_key, normal_key) = self.chain, jax.random.split(key)
        luck = jax.random.uniform(uniform_key, (2, _UNITS))
        correlation = (1 - chain.credence) / (1 + chain.credence)
        shock = jnp.sqrt(1 - correlation**2) * jax.random.normal(normal_key, units.noise.shape)
        noise = correlation * units.noise + shock
        means, variances = (
            chain.by_state(x.reshape(2, -1).T) for x in (chain.means, chain.variances)
        )
        index = means[units.state] + jnp.sqrt(variances[units.state]) * noise
        ages = (units.age // self.horizon).astype(int).clip(max=len(self.savings) - 1)
        serviced = units.due <= 0
        failed = ~serviced & (luck[0] < self.wear_risk[units.state] + self.sudden_risk[ages])
        renewed = serviced | failed
        memory, probs = self.filter.update(chain, units.memory, units.expected, index, renewed)
        onward = jnp.where(
            renewed[:, None], chain.initial.cumsum(), chain.transition.cumsum(1)[units.state]
        )
        following = _Units(
            state=(onward < luck[1, :, None] * onward[:, -1:]).sum(1),
            noise=noise,
            memory=memory,
            expected=chain.predict(probs, renewed),
            age=jnp.where(renewed, 0, units.age + 1),
            since_look=units.since_look + 1,
            due=jnp.where(renewed, jnp.inf, units.due - 1),
        )
        return following, self.costs[0] * serviced + self.costs[1] * failed


@dataclass(frozen=True, repr=False)
class Tuning:
    """The best rule found, and how it does on fresh draws. Costs are for the fleet and one horizon.

    Attributes:
        policy: The settings for `[policy]` in fleet.toml.
        cost: Under the default policy, with no inspections.
        saving: Against that, with a 95% interval that covers the simulation's chance alone.
    """

    policy: dict[str, float | str]
    cost: float
    saving: bootstrap.Interval

    def __repr__(self) -> str:
        estimate, low, high = map(float, (self.saving.estimate, self.saving.low, self.saving.high))
        advice = "To use it, add to fleet.toml:" if low > 0 else "Keep the default. The rule was:"
        lines = [
            f"On fresh draws from the model, the default policy costs {self.cost:,.4g} a horizon.",
            f"The tuned rule saves {estimate:,.3g} (95% interval {low:,.3g} to {high:,.3g}).",
            advice,
            "[policy]",
            *(f"{name} = {value!r}" for name, value in self.policy.items()),
        ]
        return "\n".join(lines)


def tune(model: FleetModel, data: FleetData, *, budget: int = 25, seed: int = 0) -> Tuning:
    """Search for the risk at which to service and, if inspections have a cost, when to inspect.

    An inspection is taken to show the true state, and to lead to a service if that pays.
    """
    config, world = data.config, _world(model, data)
    space: dict[str, Any] = {"service_above": bayesopt.Real(1e-3, 1, log=True)}
    if config.costs.inspection:
        space["inspect_above"] = bayesopt.Real(1e-3, 1, log=True)
        space["inspect_every"] = bayesopt.Integer(1, _LONGEST_SCHEDULE, log=True)
    search_key, interval_key, *fresh = jax.random.split(jax.random.key(seed), 2 + _FRESH_DRAWS)

    def rule(params: dict[str, Any]) -> _Rule:
        return _Rule(**{name: float(value) for name, value in params.items()})

    def log_cost(params: dict[str, Any]) -> float:
        return float(jnp.log(world.cost(search_key, rule(params)).mean() + 1e-9))

    found = bayesopt.minimize(log_cost, space, budget, seed, catch=()).best_params or {}
    best: dict[str, Any] = {name: float(f"{value:.2g}") for name, value in found.items()}
    default, tuned = (
        data.assets.height * np.concatenate([world.cost(key, each) for key in fresh])
        for each in (_Rule(), rule(best))
    )
    if "inspect_every" in best:
        length = best["inspect_every"] * config.horizon / config.clock.unit
        best["inspect_every"] = f"{length:g}d" if config.calendar else length
    return Tuning(best, float(default.mean()), bootstrap.interval(interval_key, default - tuned))


def _world(model: FleetModel, data: FleetData) -> _World:
    planner, chain, costs = Planner(model, data), model.health.chain, data.config.costs
    multiplier = np.median(np.exp(planner.effects).mean(0), keepdims=True)
    savings = planner.rule.tables(multiplier, np.array([costs.failure / costs.service]))[0][0]
    ages, power = (
        planner.rule.horizon * (np.arange(len(savings)) + 0.5),
        multiplier * model.risk.weight.mean(),
    )
    baseline = models.age_basis(
        jnp.asarray(ages), jnp.asarray(model.risk.knots)
    ) @ model.risk.baseline.mean(0)
    return _World(
        chain=chain,
        filter=model.health.filter,
        wear_risk=1 - (1 - chain.by_state(chain.wear_risk)) ** power,
        wear_ahead=1 - (1 - planner.outlook.wear_failure[:, 0]) ** power,
        sudden_risk=-jnp.expm1(-multiplier * baseline),
        savings=jnp.asarray(savings),
        costs=jnp.array([costs.service, costs.failure, costs.inspection or 0]),
        horizon=planner.rule.horizon,
        lead=round(data.config.crew.lead_time / data.config.period),
    )
