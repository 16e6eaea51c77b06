"""Each asset's hidden health, brought up to date one period at a time."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxprob import devices
from jaxprob._arrays import Floats
from jaxprob._record import Record
from jaxprob.fleet.cleaning import PeriodRules, RowRules
from jaxprob.fleet.timeline import Timeline
from jaxprob.statespace import wear

_CONTEXT_MEMORY = 30
_MANY_ASSETS = 1024


class HealthState(Record):
    """All that the past says about each asset. Its size does not grow with history.

    Attributes:
        memory: Whatever else the filter carries.
        expected: `(states, assets)` probabilities for the coming period.
        context: `(assets, contexts)` recent means.
        excess: `(assets, conditions)` recent departures from the baseline.
    """

    baseline: wear.Baseline
    memory: Any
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
        excess: As in `HealthState`.
    """

    reading: Array
    damage: Array
    wear_hazard: Array
    stress: Array
    excess: Array


class HealthModel(Record):
    """Cleaning, index and chain. Without an index the chain has one state, and sees nothing."""

    row_rules: RowRules | None
    period_rules: PeriodRules
    index: wear.Index | None
    chain: wear.WearChain
    filter: wear.Filter

    @partial(jax.jit, static_argnums=1)
    def start(self, assets: int) -> HealthState:
        """Before any reading."""
        conditions, contexts = len(self.period_rules.noise), len(self.period_rules.slopes) // 2
        return HealthState(
            baseline=wear.Baseline.start(assets, conditions),
            memory=self.filter.start(assets),
            expected=jnp.tile(self.chain.initial[:, None], assets),
            context=jnp.full((assets, contexts), jnp.nan, float),
            excess=jnp.zeros((assets, conditions)),
        )

    @partial(jax.jit, static_argnames="mesh")
    def step(
        self,
        state: HealthState,
        means: Array,
        renewed: Array,
        idle: Array,
        mesh: Mesh | None = None,
    ) -> tuple[HealthState, Trace]:
        """Take a period's `(assets, sensors)` means. `idle` assets are down or not yet there."""
        chain, rules = self.chain, self.period_rules
        share, harm = jnp.array(rules.share), self.index.harm if self.index else jnp.zeros(())
        baseline, departure = state.baseline.step(rules.apply(means), renewed, share, harm)
        index = self.index.predict(departure) if self.index else jnp.full((len(means), 2), jnp.nan)
        # The baseline needs the whole fleet's median, and is cheap. The chain's work is divided.
        expected = devices.split(state.expected, mesh, axis=1)
        memory, probs = self.filter.update(chain, state.memory, expected, index, renewed | idle)
        risk = (chain.by_state(chain.wear_risk)[:, None] * expected).sum(0)
        damage = (chain.by_state(chain.heights)[:, None] * probs).sum(0)
        context = means[:, len(rules.noise) :]
        recent = state.context + jnp.nan_to_num(context - state.context) / _CONTEXT_MEMORY
        excess = state.excess + jnp.nan_to_num(departure.excess - state.excess) / 3
        following = HealthState(
            baseline=baseline,
            memory=memory,
            expected=chain.predict(probs, renewed | idle),
            context=jnp.where(jnp.isnan(recent), context, recent),
            excess=jnp.where(renewed[:, None], 0, excess),
        )
        hazard = -jnp.log1p(-risk)
        trace = Trace(index[:, 0], damage, hazard, state.stress, following.excess)
        return devices.split((following, trace), mesh, None)

    def loudest(self, excess: Floats) -> Floats:
        """The most telling sensor's part of `(..., conditions)` departures, towards damage."""
        if self.index is None:
            return np.zeros(excess.shape[:-1])
        sensor = np.argmax(self.index.weights * self.index.response)
        return np.array(excess[..., sensor] * self.index.harm[sensor])

    def follow(
        self, timeline: Timeline, state: HealthState | None = None
    ) -> Iterator[tuple[HealthState, Trace]]:
        """Step through a timeline, from `state` or from the beginning."""
        model: Self = jax.device_put(self)
        assets, idle = timeline.age.shape[1], timeline.down | ~timeline.started
        state = state or self.start(assets)
        mesh = devices.mesh_for(state, large=assets >= _MANY_ASSETS)
        for period in zip(timeline.means, timeline.renewed, idle, strict=True):
            state, trace = model.step(state, *period, mesh=mesh)
            # Devices that wait for one another must not be given a queue of steps.
            yield state, jax.device_get(trace) if mesh else trace

    def final_state(self, timeline: Timeline) -> HealthState:
        """The state after the last period."""
        return deque(self.follow(timeline), maxlen=1)[0][0]

    def trace(self, timeline: Timeline) -> tuple[HealthState, Trace]:
        """The state after the last period, and every period's trace."""
        traces = []
        for state, trace in self.follow(timeline):  # noqa: B007
            traces.append(trace)
        return state, stack(traces)


def stack(traces: list[Trace]) -> Trace:
    """One trace with time as its first axis."""
    stacked: Trace = jax.tree.map(lambda *periods: np.stack(periods), *traces)
    return stacked


def fleet_summary(stress: Floats, excess: Floats) -> Floats:
    """Over the assets that report: each sensor's median level, then each one's log scatter."""
    level = np.ma.median(np.ma.masked_invalid(stress), axis=-2).filled(0)
    scatter = np.ma.median(np.ma.masked_equal(np.abs(excess), 0), axis=-2).filled(1)
    return np.concatenate([level, np.log(scatter)], axis=-1)
