"""Past moments at which a forecast could have been made, each with what then happened."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob.fleet.features import Period, Timeline
from jaxprob.fleet.features.cleaning import Flags
from jaxprob.fleet.features.robust import empty_slices_allowed
from jaxprob.fleet.health import FleetState, Monitor
from jaxprob.fleet.risk.inputs import BAND_ENDS, Inputs, gather_inputs

_MOST_ROWS = 60_000
_MOST_GRID_ROWS = 300_000
_MOST_IN_A_HORIZON = 10
_TAILS, _ROWS_FOR_TAILS = np.array([0.002, 0.01, 0.03]), 10_000


class Landmarks(NamedTuple):
    """Rows of an asset and a moment, sorted by moment. They stand for all of the time at risk.

    Attributes:
        inputs: With the hazard of wear at `BAND_ENDS` alone.
        back: `(rows,)` periods from the moment to the end of the history.
        asset: `(rows,)`.
        weight: `(rows,)` how many horizons of one asset's time each stands for.
        grid_weight: `(rows,)` likewise, using only the rows a whole number of horizons back.
        time: `(rows, components)` periods until the unit failed, or was no longer watched.
        failed: `(rows, components)` which of those it was.
    """

    inputs: Inputs
    back: NDArray[np.intp]
    asset: NDArray[np.intp]
    weight: Floats
    grid_weight: Floats
    time: Floats
    failed: Flags

    def take(self, rows: NDArray[np.intp] | Flags) -> "Landmarks":
        """Some of the rows."""
        taken: Landmarks = jax.tree.map(lambda values: values[rows], self)
        return taken

    def later(self, periods: int) -> NDArray[np.intp]:
        """For each row, that of the same asset this many periods later, or -1."""
        assets = self.asset.max(initial=0) + 1
        keys = self.asset - self.back * assets  # They increase from row to row.
        wanted = keys + periods * assets
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return np.where(keys[found] == wanted, found, -1)

    def within(self, component: int, periods: float) -> tuple[Floats, Flags]:
        """The share of so many periods that each row survived, or else that it failed in them."""
        time = self.time[:, component]
        failed = self.failed[:, component] & (time <= periods)
        return np.where(failed, 0, np.minimum(time / periods, 1)), failed


def collect_landmarks(
    monitor: Monitor,
    timeline: Timeline,
    states: Iterable[tuple[Period, FleetState]],
    register: Floats,
) -> Landmarks:
    """Choose the moments, and read the inputs at each from the `states` that `monitor` follows."""
    time, failed = follow_up(timeline)
    weight, grid_weight = _choose_moments(timeline, monitor.tracker.layout.horizon, time, failed)
    on_device, found = jax.device_put((monitor, register)), list[Landmarks]()
    for t, (now, state) in enumerate(states):
        assets = np.flatnonzero(weight[t] + grid_weight[t])
        if len(assets) or not found:
            inputs: Inputs = jax.device_get(gather_inputs(*on_device, state, now))
            inputs = Inputs(*(x[assets] for x in inputs._replace(wear=inputs.wear[..., BAND_ENDS])))
            outcomes = (x[t, assets] for x in (weight, grid_weight, time, failed))
            found.append(
                Landmarks(inputs, np.full(len(assets), len(time) - 1 - t), assets, *outcomes)
            )
    joined: Landmarks = jax.tree.map(lambda *rows: np.concatenate(rows), *found)
    return joined


@empty_slices_allowed()
def unusualness(features: Floats) -> Floats:
    """`(rows,)` how many of its features lie in their tails, and how far out."""
    sample = features[:: len(features) // _ROWS_FOR_TAILS + 1]
    lows, highs = (np.nanquantile(sample, shares, axis=0) for shares in (_TAILS, 1 - _TAILS))
    outside = ((features < low) | (features > high) for low, high in zip(lows, highs, strict=True))
    return np.array(sum(flags.sum(1) for flags in outside))


def thin(
    weight: Floats, unusual: Floats, failed: Flags, size: int
) -> tuple[NDArray[np.intp], Floats]:
    """About `size` rows, and weights under which they stand for all.

    Failures and unusual rows say the most, so each kind gets a third of the places.
    """
    chances = (weight > 0).astype(float)
    if chances.sum() > size:
        kinds = weight, weight * unusual, weight * failed
        chances = np.sum([kind / max(kind.sum(), 1e-30) for kind in kinds], axis=0)
        for _ in range(5):  # Places that certain rows cannot use go to the others.
            chances = np.minimum(chances * size / chances.sum(), 1)
    kept = np.flatnonzero(np.random.default_rng(0).random(len(chances)) < chances)
    return kept, weight[kept] / chances[kept]


def follow_up(timeline: Timeline) -> tuple[Floats, Flags]:
    """`(periods, assets, components)`: `Landmarks.time` and `failed` from each period's end.

    A failure or a renewal is taken to come halfway through its period.
    """
    periods = timeline.periods
    time, failed = np.zeros(periods.age.shape, np.float32), np.zeros(periods.age.shape, bool)
    for t in reversed(range(1, len(time))):
        watched, ends = timeline.watched[t, :, None], periods.failed[t] | periods.renewed[t]
        time[t - 1] = watched * np.where(ends, 0.5, time[t] + 1)
        failed[t - 1] = watched & np.where(ends, periods.failed[t], failed[t])
    return time, failed


def _choose_moments(
    timeline: Timeline, horizon: int, time: Floats, failed: Flags
) -> tuple[Floats, Floats]:
    """`(periods, assets)`: `Landmarks.weight` and `grid_weight`, 0 where there is no row.

    Every asset that failed is kept, with more moments just before its failures. Of a very large
    fleet's other assets, a sample stands for all.
    """
    periods, back = timeline.periods, np.arange(len(time))[::-1, None]
    at_risk = periods.present & ~periods.down & (time > 0).any(-1)
    share = min(1.0, _MOST_GRID_ROWS * horizon / max(int(at_risk.sum()), 1))
    every = np.where(periods.failed.any((0, 2)), 1, round(1 / share))
    stands_for = every * (np.cumsum(at_risk.any(0)) % every == 0) * at_risk
    strides = [s for s in range(1, horizon + 1) if horizon % s == 0]
    strides = [s for s in strides if s * _MOST_IN_A_HORIZON >= horizon]
    usual = next((s for s in strides if at_risk.sum() <= s * _MOST_ROWS), horizon)
    stride = np.where((failed & (time < horizon)).any(-1), strides[0], usual)
    weight = stands_for * (back % stride == 0) * stride / horizon
    return weight.astype(np.float32), (stands_for * (back % horizon == 0)).astype(np.float32)
