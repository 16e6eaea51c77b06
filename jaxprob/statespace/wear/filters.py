"""Two ways to follow a unit's wear. Both answer with probabilities over the chain's states."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import Floats
from jaxprob._record import Record
from jaxprob.statespace import kalman
from jaxprob.statespace.wear.chain import WearChain
from jaxprob.statespace.wear.lanes import Divide, Lanes, alone, summed


class DiscreteFilter(Record):
    """The chain's own forward filter. It needs no memory but the probabilities."""

    credence: Array

    def start(self, units: int) -> None:
        """The memory before any reading."""

    def update(
        self, chain: WearChain, memory: None, expected: Array, index: Array, renewed: Array
    ) -> tuple[None, Array]:
        """The new memory, and `(states, units)` probabilities given one step's index."""
        return None, chain.replace(credence=self.credence).update(expected, index)


class TrendFilter(Record):
    """A Kalman filter of a continuous level and its slope, read off against the chain's states.

    Attributes:
        places: `(states, 2)` each state's level and slope.
        log_prior: `(states,)` from the share of a life that each state takes up.
    """

    trend: kalman.LinearGaussian
    places: Array
    log_prior: Array

    def start(self, units: int) -> kalman.KalmanState:
        """The memory before any reading."""
        return kalman.init(self.trend, (units,))

    def update(
        self,
        chain: WearChain,
        memory: kalman.KalmanState,
        expected: Array,
        index: Array,
        renewed: Array,
    ) -> tuple[kalman.KalmanState, Array]:
        """The new memory, and `(states, units)` probabilities given one step's index."""
        missing = jnp.isnan(index[:, 0])
        memory, _ = kalman.step(
            self.trend, memory, jnp.where(missing, jnp.nan, chain.tamed(index)[:, 0])
        )
        variances = jnp.diagonal(memory.cov, axis1=1, axis2=2)
        # Sensors answer to wear differently on each unit, which blurs the higher levels.
        blur = variances + (jnp.array([0.15, 0.5]) * self.places[:, None]) ** 2
        distance = ((memory.mean - self.places[:, None]) ** 2 / blur + jnp.log(blur)).sum(-1)
        probs = jax.nn.softmax(self.log_prior[:, None] - distance / 2, axis=0)
        return memory.replace(fresh=renewed), jnp.where(
            missing, chain.update(expected, index), probs
        )


type Filter = DiscreteFilter | TrendFilter


def discrete_filters() -> list[Filter]:
    """Candidates that give each reading more or less credence."""
    return [DiscreteFilter(jnp.float32(credence)) for credence in (0.2, 0.3, 0.45, 0.7)]


def trend_filters(chain: WearChain) -> list[Filter]:
    """Candidates whose slope is more or less quick to change."""
    surviving = chain.surviving() * (1 - float(chain.sudden_risk))
    visits = np.linalg.solve(np.eye(len(surviving)) - surviving.T, np.asarray(chain.initial))
    heights = np.resize(np.asarray(chain.heights), len(surviving))
    places = jnp.stack([heights, np.asarray(chain.transition) @ heights - heights], axis=1)

    def candidate(slope_variance: float) -> Filter:
        noise = 1 / float(chain.credence)
        trend = kalman.local_trend(
            0.01, slope_variance, noise, initial_variance=[0.3, slope_variance]
        )
        return TrendFilter(jax.device_put(trend), places, jnp.log(visits.clip(1e-12)))

    return [candidate(variance) for variance in (1e-4, 1e-3, 1e-2, 0.1)]


def best_forecaster(
    chain: WearChain,
    candidates: Sequence[Filter],
    lanes: Lanes,
    horizon: int,
    *,
    divide: Divide = alone,
) -> Filter:
    """The candidate whose filtered forecasts of failure within `horizon` steps lose least."""
    step = chain.surviving() * (1 - float(chain.sudden_risk))
    risk = 1 - np.linalg.matrix_power(step, horizon).sum(1)
    losses = [summed(_log_loss, (each, chain, risk, horizon), lanes, divide) for each in candidates]
    return candidates[int(np.argmin(losses))]


@jax.jit
def _log_loss(forecaster: tuple[Any, WearChain, Floats, int], lanes: Any) -> Array:
    candidate, chain, risk, horizon = forecaster

    def step(carry: tuple[Any, Array], now: Any) -> tuple[tuple[Any, Array], Array]:
        memory, expected = carry
        p = (risk[:, None] * expected).sum(0).clip(1e-7, 1 - 1e-6)
        survived = jnp.where(now.to_end >= horizon - 1, -jnp.log1p(-p), 0)
        loss = jnp.where(now.to_failure < horizon, -jnp.log(p), survived).sum()
        memory, probs = candidate.update(chain, memory, expected, now.reading, now.to_end <= 0)
        return (memory, chain.predict(probs, now.to_end <= 0)), loss

    units = lanes.real.shape[1]
    start = candidate.start(units), jnp.tile(chain.initial[:, None], units)
    return jax.lax.scan(step, start, lanes)[1].sum()
