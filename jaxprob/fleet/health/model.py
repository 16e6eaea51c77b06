"""Each unit's hidden wear, brought up to date one period at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxprob import devices
from jaxprob._arrays import Floats
from jaxprob._record import Record, static
from jaxprob.fleet.features import Feature, Period, Timeline, Tracker, Tracks
from jaxprob.statespace import wear

LEADS = 2 ** np.arange(-3, 12.1, 0.25)
"""The times ahead at which a survival curve is tabulated, in horizons as they were at the fit."""

_ONE_HORIZON = int(np.searchsorted(LEADS, 1))
_MANY_ASSETS = 1024
# The memories of the index's moving means, in horizons.
_SPANS = np.array([0.3, 1.0], np.float32)


class WearState(Record):
    """All that the past says about one way in which each asset wears.

    Attributes:
        memory: Whatever else the filter carries.
        expected: `(states, assets)` probabilities for the coming period.
        reading: `(assets,)` the damage index that was last read, NaN if there was none.
        damage: `(assets,)` the filter's estimate of it.
        smoothed: `(2, assets)` its moving means.
    """

    baseline: wear.Baseline
    memory: Any
    expected: Array
    reading: Array
    damage: Array
    smoothed: Array


class WearMode(Record):
    """One way in which one component wears out.

    Attributes:
        failure_by: `(states, leads)` the chance of failing this way by each of `LEADS`, averaged
            over the posterior of the chain where it has one.
        component: Its position among the layout's.
    """

    index: wear.Index
    chain: wear.WearChain
    filter: wear.Filter
    failure_by: Floats
    component: int = static(default=0)

    def start(self, assets: int) -> WearState:
        """Before any reading."""
        zeros = jnp.zeros(assets)
        return WearState(
            baseline=wear.Baseline.start(assets, len(self.index.weights)),
            memory=self.filter.start(assets),
            expected=jnp.tile(self.chain.initial[:, None], assets),
            reading=zeros + jnp.nan,
            damage=zeros,
            smoothed=jnp.zeros((len(_SPANS), assets)),
        )

    @partial(jax.jit, static_argnames=("horizon", "mesh"))
    def step(
        self, state: WearState, readings: Array, now: Period, horizon: int, mesh: Mesh | None
    ) -> WearState:
        """Take a period's trusted `(assets, conditions)` readings."""
        chain, renewed = self.chain, jnp.asarray(now.renewed[:, self.component])
        baseline, departure = state.baseline.step(readings, renewed, False, self.index.harm)
        index, restart = self.index.predict(departure), renewed | ~now.present
        expected = devices.split(state.expected, mesh, axis=1)
        memory, probs = self.filter.update(chain, state.memory, expected, index, restart)
        # An asset on standby, or waiting for the repair of another part, does not wear.
        resting = ((now.readings.use == 0) | now.down) & ~restart
        gain = 1 / np.maximum(_SPANS * horizon, 1)[:, None]
        smoothed = state.smoothed + gain * jnp.nan_to_num(index[:, 0] - state.smoothed)
        following = WearState(
            baseline=baseline,
            memory=memory,
            expected=jnp.where(resting, expected, chain.predict(probs, restart)),
            reading=index[:, 0],
            damage=(chain.by_state(chain.heights)[:, None] * probs).sum(0),
            smoothed=smoothed * ~restart,
        )
        gathered: WearState = devices.split(following, mesh, None)
        return gathered

    def hazard(self, expected: Array) -> Array:
        """`(assets, leads)` the cumulative hazard, from `(states, assets)` probabilities."""
        failed = jnp.matmul(expected.T, self.failure_by, precision="highest")
        return -jnp.log1p(-jnp.minimum(failed, 1 - 1e-7))

    def features(self, state: WearState) -> list[Feature]:
        """The index, its trend, and what the chain expects of them."""
        hazard, (fast, middling) = self.hazard(state.expected), state.smoothed
        life = jnp.trapezoid(jnp.exp(-hazard), np.log(LEADS))
        columns = {
            "index": fast,
            "trend": fast - middling,
            "risk": jnp.log(hazard[:, _ONE_HORIZON] + 1e-6),
            "life": life,
        }
        return [Feature("wear", kind, values, self.component) for kind, values in columns.items()]


class FleetState(Record):
    """All that the past says about every asset."""

    tracks: Tracks
    wear: tuple[WearState, ...]


class Monitor(Record):
    """Everything that follows a fleet through time: its tracker, and a filter for each mode."""

    tracker: Tracker
    modes: tuple[WearMode, ...]

    @partial(jax.jit, static_argnums=1)
    def start(self, assets: int) -> FleetState:
        """Before any reading."""
        return FleetState(self.tracker.start(assets), tuple(m.start(assets) for m in self.modes))

    def follow(
        self, timeline: Timeline, state: FleetState | None = None
    ) -> Iterator[tuple[Period, FleetState]]:
        """Step through a timeline, from `state` or from the beginning."""
        tracker, modes = jax.device_put((self.tracker, self.modes))
        assets = timeline.watched.shape[1]
        state = state or self.start(assets)
        mesh = devices.mesh_for(state, large=assets >= _MANY_ASSETS)
        for index in range(len(timeline.ends)):
            now = timeline.at(index)
            tracks, readings = tracker.step(state.tracks, now)
            filtered = tuple(
                mode.step(before, readings, now, tracker.layout.horizon, mesh)
                for mode, before in zip(modes, state.wear, strict=True)
            )
            # Devices that wait for one another must not be given a queue of steps.
            state = FleetState(tracks, jax.device_get(filtered) if mesh else filtered)
            yield now, state

    def features(self, state: FleetState, now: Period) -> list[Feature]:
        """The tracker's features, and then each mode's."""
        found = self.tracker.features(state.tracks, now)
        for mode, own in zip(self.modes, state.wear, strict=True):
            found += mode.features(own)
        return found


def tabulate(chain: wear.WearChain, horizon: int) -> Floats:
    """`WearMode.failure_by` for one chain. Between whole periods it is interpolated."""
    step, steps = chain.surviving(), 1
    time, survival, table = 0.0, np.ones(len(step)), []
    for lead in horizon * LEADS.astype(float):
        # Longer steps for longer leads keep the work logarithmic in the last of them.
        while lead >= 32 * steps:
            step, steps = step @ step, 2 * steps
        while time + steps <= lead:
            time, survival = time + steps, step @ survival
        table.append(survival + (lead - time) / steps * (step @ survival - survival))
    return np.array(np.clip(1 - np.array(table).T, 0, 1), np.float32)
