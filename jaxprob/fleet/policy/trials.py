"""Try a rule on units whose condition moves as their fitted grades do."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._record import Record
from jaxprob.fleet.policy.rule import PLANS_BETWEEN_LOOKS, Kind, ServiceRule, wants_service

_UNITS, _HORIZONS = 1024, 150


class FixedRule(NamedTuple):
    """Thresholds on risk, and horizons between looks. With no threshold it is the default rule."""

    service_above: float | None = None
    inspect_above: float = 1.0
    inspect_every: float = np.inf


class _Units(NamedTuple):
    grade: Array
    age: Array
    since_look: Array


class Trial(Record):
    """One component of typical lasting hazard. Arrays have an entry, or two axes, for each grade.

    Attributes:
        onward: The cumulative chance of each grade at the next plan; `initial`, after a service.
        failures: How many to expect within a horizon, and `before_service`, within the lead time.
        findings: As `ServiceRule.findings`.
        factors: Of the grades.
        savings: From a service.
        costs: Of a service, a failure and an inspection.
        mended: Whether a failure leaves the unit as it was.
    """

    initial: Array
    onward: Array
    failures: Array
    before_service: Array
    findings: Array
    factors: Array
    savings: Array
    costs: Array
    mended: Array

    @classmethod
    def of(cls, rule: ServiceRule, lasting: float, costs: tuple[float, float, float]) -> Self:
        """From the rule that the planner uses."""
        config, grades = rule.config, rule.grades
        ahead = rule.step(lasting, config.horizon)
        moves = ahead.moves + 1e-30 * np.eye(len(ahead.moves))
        moves /= moves.sum(1, keepdims=True)
        tables = (
            grades.initial.cumsum(),
            moves.cumsum(1),
            ahead.failures,
            rule.step(lasting, config.crew.lead_time).failures,
            grades.factors / (moves @ grades.factors)[:, None],
            grades.factors,
            rule.solve(Kind(lasting, costs[1] / costs[0])).savings,
            costs,
            config.after_failure == "repaired",
        )
        return cls(*map(jnp.asarray, tables))

    @jax.jit
    def cost(self, key: Array, rule: FixedRule) -> Array:
        """Each unit's mean cost in a horizon. One key gives every rule the same luck."""

        def one_horizon(units: _Units, key: Array) -> tuple[_Units, Array]:
            moving, failing, renewing = jax.random.uniform(key, (3, _UNITS))
            following = draw_grade(self.onward[units.grade], moving)
            finding, risk = self.findings[units.grade, following], self.failures[units.grade]
            order = wants_service(self.savings[units.grade], risk, rule.service_above)
            due = jnp.minimum(units.since_look, units.age) >= rule.inspect_every
            doubtful = (units.since_look > PLANS_BETWEEN_LOOKS) & (risk > rule.inspect_above)
            look = ~order & (due | doubtful)
            seen = jnp.log(finding * self.factors[units.grade])
            order |= look & (jnp.interp(seen, jnp.log(self.factors), self.savings) > 0)
            # The unit that is about to worsen is the one that is likelier to fail.
            chance = finding * jnp.where(order, self.before_service[units.grade], risk)
            failures = jnp.where(self.mended, chance, jnp.minimum(chance, 1))
            serviced = order * jnp.where(self.mended, 1, 1 - failures)
            renewed = order | (~self.mended & (failing < chance))
            following = jnp.where(renewed, draw_grade(self.initial, renewing), following)
            clocks = jnp.where(renewed, 0, units.age + 1), jnp.where(look, 0, units.since_look + 1)
            spent = self.costs[0] * serviced + self.costs[1] * failures + self.costs[2] * look
            return _Units(following, *clocks), spent

        first = draw_grade(self.initial, jax.random.uniform(key, (_UNITS,)))
        start = _Units(first, jnp.zeros(_UNITS), jnp.full(_UNITS, jnp.inf))
        return jax.lax.scan(one_horizon, start, jax.random.split(key, _HORIZONS))[1].mean(0)


def draw_grade(cumulative: Array, uniform: Array) -> Array:
    """Invert `(..., grades)` cumulative chances at `(...)` uniform draws."""
    return (cumulative[..., :-1] < uniform[..., None] * cumulative[..., -1:]).sum(-1)
