"""Draw a fleet's futures: each unit moves between grades, fails, and is serviced by the rule."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob._record import Record, static
from jaxprob.fleet.features.cleaning import Flags
from jaxprob.fleet.policy.rule import wants_service
from jaxprob.fleet.policy.units import Terms, Units

NO_LIMIT = -1
# A move is looked up from this many random bits, which is far quicker than searching for it.
_BITS = 16


class Chance(NamedTuple):
    """The uncertainty that the assets of one future share.

    Attributes:
        levels: `(horizons, futures)` the fleet's level, against today's forecast of it.
        draws: `(futures, assets, components)` each unit's hazard under one draw of the posterior,
            against its mean.
        left_alone: `(horizons, assets, components)` each unit's hazard by its own survival curve.
            That knows more than its grade does, but holds only if no unit is ever serviced.
    """

    key: Array
    levels: Array
    draws: Array
    left_alone: Array


class Policy(NamedTuple):
    """What the crew does.

    Attributes:
        limit: The most assets serviced in a horizon, or `NO_LIMIT`.
        first: `(assets, components)` the first horizon's work, if that `is_planned` already.
    """

    limit: int
    first: Flags
    is_planned: bool


class _State(NamedTuple):
    grade: Array
    alive: Array
    unfailed: Array


class Fleet(Record):
    """The assets in a plan. Arrays are `(assets, components)`, unless they are stated.

    Attributes:
        position: As `Units.position`.
        savings: `(assets, components, grades)`.
        exposure: `(components, grades)` within a horizon, and `before_service` in the lead time.
        onward: `(components, grades + 1, 2 ** bits)` equally likely next grades. The last row is
            for a unit just renewed.
        serviceable: `(assets,)`.
        station: `(assets,)` codes.
    """

    position: Array
    lasting: Array
    service_cost: Array
    failure_cost: Array
    savings: Array
    exposure: Array
    before_service: Array
    onward: Array
    serviceable: Array
    station: Array
    visit: float = static()
    service_above: float | None = static()
    after_failure: str = static()

    @classmethod
    def of(
        cls,
        parts: Sequence[Units],
        terms: Terms,
        listed: Flags,
        serviceable: Flags,
        station: NDArray[np.intp],
    ) -> Self:
        """The assets that are `listed`."""
        config, rules = parts[0].rule.config, [units.rule for units in parts]
        by_unit = [
            (u.position(), u.lasting, u.service_cost, u.failure_cost, u.savings(terms))
            for u in parts
        ]
        lead = min(config.crew.lead_time, config.horizon)
        arrays = (
            *(np.stack(x, 1)[listed] for x in zip(*by_unit, strict=True)),
            np.array([rule.exposure(config.horizon) for rule in rules]),
            np.array([rule.exposure(lead) for rule in rules]),
            np.array([_tabulated(np.vstack([r.moves, r.grades.initial])) for r in rules]),
            serviceable[listed],
            np.unique(station[listed], return_inverse=True)[1],
        )
        settings = config.costs.visit, config.policy.service_above, config.after_failure
        fields: tuple[Any, ...] = *jax.device_put(arrays), *settings
        return cls(*fields)

    @partial(jax.jit, static_argnames=("groups", "most"))
    def simulate(
        self, chance: Chance, policy: Policy, group: Array, *, groups: int, most: int
    ) -> Array:
        """`(futures, horizons, groups, measures)` the totals within each horizon.

        The measures are failures, services, cost, and then the spares of each component. `group`
        has each asset's code, and `most` is at least the policy's limit.
        """

        def future(key: Array, levels: Array, draws: Array) -> Array:
            def horizon(state: _State, now: tuple[Array, ...]) -> tuple[_State, Array]:
                number, level, left_alone = now
                ordered = self._orders(state.grade, state.alive, policy.limit, most)
                ordered = jnp.where(policy.is_planned & (number == 0), policy.first, ordered)
                by_curve = jnp.where((policy.limit == 0) & state.unfailed, left_alone, jnp.nan)
                scale = state.alive[:, None] * level * draws
                grade, failures, serviced = self._run(
                    jax.random.fold_in(key, number + 1), state.grade, ordered, scale, by_curve
                )
                alive = state.alive & ~(failures.any(1) & (self.after_failure == "retired"))
                totals = jax.ops.segment_sum(self._measures(failures, serviced), group, groups)
                return _State(grade, alive, state.unfailed & (failures == 0)), totals

            rounding = jax.random.uniform(jax.random.fold_in(key, 0), self.position.shape)
            highest = self.exposure.shape[1] - 1
            grade = jnp.minimum(self.position + rounding, highest).astype(jnp.int8)
            start = _State(grade, jnp.ones_like(self.serviceable), jnp.ones(grade.shape, bool))
            steps = jnp.arange(len(levels)), levels, chance.left_alone
            return jax.lax.scan(horizon, start, steps)[1]

        keys = jax.random.split(chance.key, len(chance.draws))
        return jax.vmap(future)(keys, chance.levels.T, chance.draws)

    def _in_grade(self, table: Array, grade: Array) -> Array:
        """Each unit's entry of a `(components, grades)` table."""
        return table[jnp.arange(len(table)), grade]

    def _orders(self, grade: Array, alive: Array, limit: Array | int, most: int) -> Array:
        """`(assets, components)` by the rule. Under a limit, the largest savings go first."""
        saving = jnp.take_along_axis(self.savings, grade[..., None], -1)[..., 0]
        risk = -jnp.expm1(-self.lasting * self._in_grade(self.exposure, grade))
        wanted = wants_service(saving, risk, self.service_above)
        wanted &= (alive & self.serviceable)[:, None]
        gain = (wanted * saving).sum(1)
        if self.visit and self.service_above is None:
            wanted &= (self._at_station(gain) > self.visit)[:, None]
        _, best = jax.lax.top_k(jnp.where(wanted.any(1), gain, -jnp.inf), most)
        booked = jnp.zeros_like(alive).at[best].set(jnp.arange(most) < limit)
        ordered: Array = wanted & (booked | (limit == NO_LIMIT))[:, None]
        return ordered

    def _run(
        self, key: Array, grade: Array, ordered: Array, scale: Array, by_curve: Array
    ) -> tuple[Array, Array, Array]:
        """One horizon: each unit's next grade, its failures, and whether it was serviced.

        Its hazard is `scale` times its grade's, or times `by_curve` where that is not NaN.
        """
        bits, luck = jax.random.bits(key, (2, *grade.shape), jnp.uint32)
        luck = (luck >> 8) / 2**24
        component = jnp.arange(len(self.onward))
        new = self.onward[component, -1, bits >> _BITS]
        waiting = ordered * scale * self.lasting * self._in_grade(self.before_service, grade)
        grade = jnp.where(ordered, new, grade)
        by_grade = self.lasting * self._in_grade(self.exposure, grade)
        hazard = waiting + scale * jnp.where(jnp.isnan(by_curve), by_grade, by_curve)
        moved = self.onward[component, grade, bits % 2**_BITS]
        if self.after_failure == "repaired":
            return moved, jnp.floor(hazard + luck), ordered
        failed = luck < -jnp.expm1(-hazard)
        too_late = luck < -jnp.expm1(-waiting)
        return jnp.where(failed, new, moved), 1.0 * failed, ordered & ~too_late

    def _measures(self, failures: Array, serviced: Array) -> Array:
        services = 1.0 * serviced.any(1)
        cost = (failures * self.failure_cost + serviced * self.service_cost).sum(1)
        if self.visit:
            cost += self.visit * services / jnp.maximum(self._at_station(services), 1)
        spares = serviced + failures * (self.after_failure != "repaired")
        return jnp.column_stack([failures.sum(1), services, cost, spares])

    def _at_station(self, values: Array) -> Array:
        """For each asset, the sum over its station."""
        return jax.ops.segment_sum(values, self.station, len(values))[self.station]


def _tabulated(probs: Floats) -> NDArray[np.int8]:
    """For each row of probabilities, its quantiles at `2 ** _BITS` even steps."""
    shares = (np.arange(2**_BITS) + 0.5) / 2**_BITS
    return np.array([np.searchsorted(row.cumsum() / row.sum(), shares) for row in probs], np.int8)
