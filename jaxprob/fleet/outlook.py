"""What lies ahead for an asset left alone, over every health state and posterior draw."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._record import Record
from jaxprob.fleet.risk import RiskModel
from jaxprob.statespace.wear import WearChain

# Survival is tabulated 16 times at a spacing of one period, and then 16 times at each doubling.
_POINTS, _DOUBLINGS = 16, 11


class Forecast(NamedTuple):
    """`(assets,)` arrays. Risks are within the horizon, and lives are in periods.

    Attributes:
        p_wear: The part of `p_fail` that comes from wear.
        life_low: With `life_high`, a 90% interval.
    """

    p_fail: Array
    p_wear: Array
    life_mean: Array
    life_low: Array
    life_high: Array


class Outlook(Record):
    """The tables that turn a health state and an age into a forecast.

    Attributes:
        times: `(points,)` periods ahead. The first is the horizon; the rest run from 0 upward.
        wear_failure: `(states, points)` the chance of having failed by wear.
    """

    times: Array
    wear_failure: Array
    knots: Array
    baseline: Array
    weight: Array

    @classmethod
    def of(cls, chain: WearChain, risk: RiskModel, horizon: int, max_life: float) -> Self:
        """Tabulate up to `max_life`. Both lengths are in periods."""
        step = chain.surviving()
        at_horizon = np.linalg.matrix_power(step, horizon).sum(1)
        times, survival = [0.0], [np.ones(len(step))]
        for doubling in range(_DOUBLINGS):
            for _ in range(_POINTS):
                share = np.clip((max_life - times[-1]) / 2**doubling, 0, 1)
                times.append(times[-1] + share * 2**doubling)
                survival.append(survival[-1] + share * (step @ survival[-1] - survival[-1]))
            if times[-1] >= max_life:
                break
            step = step @ step
        failure = np.clip(1 - np.array([at_horizon, *survival]).T, 0, 1)
        draws = risk.knots, risk.baseline, risk.weight
        return cls(*(jax.device_put(np.float32(x)) for x in ([horizon, *times], failure, *draws)))

    @jax.jit
    def forecast(self, probs: Array, age: Array, multipliers: Array) -> Forecast:
        """Take `(states, assets)` probabilities, `(assets,)` ages and `(draws, assets)`."""

        def one(probs: Array, age: Array, multiplier: Array) -> Forecast:
            worn_out = jnp.minimum(probs @ self.wear_failure, 1 - 1e-7)
            wear = multiplier * self.weight[:, None] * -jnp.log1p(-worn_out)
            sudden = multiplier * (self.baseline @ exposure_ahead(age, self.times, self.knots).T)
            failed = -jnp.expm1(-(wear + sudden)).mean(0)
            p_wear = -jnp.expm1(-wear[:, 0]).mean()
            times, by_then = self.times[1:], jax.lax.cummax(failed[1:])
            low, high = jnp.interp(jnp.array([0.05, 0.95]), by_then, times)
            return Forecast(failed[0], p_wear, jnp.trapezoid(1 - by_then, times), low, high)

        with jax.default_matmul_precision("highest"):
            assets = probs.T, age, multipliers.T[..., None]
            forecast: Forecast = jax.lax.map(lambda asset: one(*asset), assets)
        return forecast


def exposure_ahead(age: Array, times: Array, knots: Array) -> Array:
    """`(times, knots)` the integral of `models.age_basis` over the next `times` from `age`."""
    start, end = jnp.append(knots[:-1], knots[-1]), jnp.append(knots[1:], jnp.inf)
    low, high = jnp.clip(age, start, end), jnp.clip(age + times[:, None], start, end)
    # On each stretch between knots, the midpoint's weights are exact.
    upper = (high - low) * jnp.nan_to_num(((low + high) / 2 - start) / (end - start))
    return high - low - upper + jnp.roll(upper, 1, axis=-1)
