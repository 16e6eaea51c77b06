"""Each asset's hidden health, brought up to date one period at a time."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._record import Record
from jaxprob.fleet.cleaning import PeriodRules, RowRules
from jaxprob.fleet.cleaning_fit import fit_period_rules, fit_row_rules
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.timeline import Timeline, build_timeline
from jaxprob.statespace import wear

_CONTEXT_MEMORY = 30


class HealthState(Record):
    """All that the past says about each asset. Its size does not grow with history.

    Attributes:
        expected: `(states, assets)` probabilities for the coming period.
        context: `(assets, contexts)` recent means.
        excess: `(assets, conditions)` recent departures from the baseline.
    """

    baseline: wear.Baseline
    expected: Array
    context: Array
    excess: Array

    @property
    def stress(self) -> Array:
        """`(assets, sensors)` the usual level of every sensor, with wear left out."""
        return jnp.concatenate([self.baseline.level + self.baseline.shared, self.context], axis=-1)


class Trace(NamedTuple):
    """One period, for each asset.

    Attributes:
        reading: The damage index that was read.
        damage: The filter's estimate of it.
        wear_hazard: As it was foreseen before this period's readings.
        stress: Likewise.
        loudest: The recent departure of the most telling sensor, towards damage.
    """

    reading: Array
    damage: Array
    wear_hazard: Array
    stress: Array
    loudest: Array


class HealthModel(Record):
    """Cleaning, index and chain. Without an index the chain has one state, and sees nothing."""

    row_rules: RowRules | None
    period_rules: PeriodRules
    index: wear.Index | None
    chain: wear.WearChain

    def start(self, assets: int) -> HealthState:
        """Before any reading."""
        conditions, contexts = len(self.period_rules.noise), len(self.period_rules.slopes) // 2
        return HealthState(
            baseline=wear.Baseline.start(assets, conditions),
            expected=jnp.tile(self.chain.initial[:, None], assets),
            context=jnp.full((assets, contexts), jnp.nan),
            excess=jnp.zeros((assets, conditions)),
        )

    @jax.jit
    def step(
        self, state: HealthState, means: Array, renewed: Array, idle: Array
    ) -> tuple[HealthState, Trace]:
        """Take a period's `(assets, sensors)` means. `idle` assets are down or not yet there."""
        chain, rules = self.chain, self.period_rules
        baseline, departure = state.baseline.step(
            rules.apply(means), renewed, jnp.array(rules.share)
        )
        index = self.index.predict(departure) if self.index else jnp.full(len(means), jnp.nan)
        probs = chain.update(state.expected, index)
        risk = (chain.by_state(chain.wear_risk)[:, None] * state.expected).sum(0)
        damage = (chain.by_state(chain.means[0])[:, None] * probs).sum(0)
        context = means[:, len(rules.noise) :]
        recent = state.context + jnp.nan_to_num(context - state.context) / _CONTEXT_MEMORY
        excess = state.excess + jnp.nan_to_num(departure.excess - state.excess) / 3
        following = HealthState(
            baseline=baseline,
            expected=chain.predict(probs, renewed | idle),
            context=jnp.where(jnp.isnan(recent), context, recent),
            excess=jnp.where(renewed[:, None], 0, excess),
        )
        loudest = jnp.zeros_like(damage)
        if self.index:
            sensor = jnp.argmax(self.index.weights * self.index.response)
            loudest = (following.excess * jnp.sign(self.index.response))[:, sensor]
        return following, Trace(index, damage, -jnp.log1p(-risk), state.stress, loudest)

    def follow(
        self, timeline: Timeline, state: HealthState | None = None
    ) -> Iterator[tuple[HealthState, Trace]]:
        """Step through a timeline, from `state` or from the beginning."""
        model: Self = jax.device_put(self)
        state = state or self.start(timeline.age.shape[1])
        idle = timeline.down | ~timeline.started
        for period in zip(timeline.means, timeline.renewed, idle, strict=True):
            state, trace = model.step(state, *period)
            yield state, trace

    def final_state(self, timeline: Timeline, state: HealthState | None = None) -> HealthState:
        """The state after the last period."""
        return deque(self.follow(timeline, state), maxlen=1)[0][0]

    def trace(self, timeline: Timeline) -> Trace:
        """Every period's trace, stacked."""
        return stack([trace for _, trace in self.follow(timeline)])


def stack(traces: list[Trace]) -> Trace:
    """One trace with time as its first axis."""
    stacked: Trace = jax.tree.map(lambda *periods: np.stack(periods), *traces)
    return stacked


def fit_health(data: FleetData, until: float) -> tuple[HealthModel, Timeline]:
    """Learn to clean and to filter from the rows before `until`."""
    conditions, contexts = len(data.config.sensors.condition), len(data.config.sensors.context)
    data = data.before(until)
    row_rules = None if data.sensors.is_empty() else fit_row_rules(data)
    timeline = build_timeline(data, until, row_rules)
    if row_rules is None or conditions == 0:
        unused = PeriodRules(np.zeros((2 * contexts * bool(row_rules), 0)), np.ones(0), False)
        return HealthModel(row_rules, unused, None, _blind_chain()), timeline
    rules = fit_period_rules(timeline.means, conditions, timeline.renewed)
    departure = wear.track_baseline(rules.apply(timeline.means), timeline.renewed, rules.share)
    lives = timeline.lives()
    monitored = lives.watched & np.isfinite(timeline.quiet)
    lives = lives._replace(watched=monitored, failed=lives.failed & monitored)
    if (index := wear.fit_index(departure, lives)) is None:
        return HealthModel(row_rules, rules, None, _blind_chain()), timeline
    chain = wear.fit_chain(index.predict(jax.device_get(departure)), lives)
    return HealthModel(row_rules, rules, index, chain), timeline


def _blind_chain() -> wear.WearChain:
    one = jnp.ones(1)
    return wear.WearChain(
        one, one[None], 0 * one[None], one[None], 0 * one, one[0] / 2, one[0], True
    )
