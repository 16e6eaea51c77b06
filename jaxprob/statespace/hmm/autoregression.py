"""Regime-switching autoregression: an HMM in which each state has its own dynamics."""

import math
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.lib.stride_tricks import sliding_window_view

from jaxprob._arrays import ArrayLike, Floats
from jaxprob._columns import is_constant
from jaxprob._entry import entry
from jaxprob._kernel import in_float64
from jaxprob._record import Record
from jaxprob.statespace._series import as_univariate, padding
from jaxprob.statespace._unrolled import total
from jaxprob.statespace.hmm import em, online, states

_MIN_VARIANCE = 1e-4
"""Of a regime's noise, over that of one autoregression fitted to the whole series."""

_RIDGE = 1e-6
_SPARE_STEPS = 5
"""A regime with fewer steps than this beyond its coefficients has only fitted them exactly."""


class _Regressions(Record):
    """An emission for EM. A step's readings are the value, and then its predictors."""

    means: Array  # (states, predictors) coefficients.
    variances: Array

    def _errors(self, readings: Array) -> tuple[Array, Array, Array]:
        known = jnp.nan_to_num(readings)
        errors = known[0] - total(self.means.T[..., None] * known[1:, None])
        return errors, known[1:], ~jnp.isnan(readings[0])

    def log_prob(self, readings: Array) -> Array:
        (errors, _, seen), variances = self._errors(readings), self.variances[:, None]
        terms = errors**2 / variances + jnp.log(2 * math.pi * variances)
        return jnp.where(seen, -0.5 * terms, 0)

    def statistics(self, readings: Array, probs: Array) -> Array:
        """The weighted second moments of the error and the predictors, whose first is 1."""
        errors, predictors, seen = self._errors(readings)
        shared = jnp.broadcast_to(predictors, (len(errors), *predictors.shape))
        rows = jnp.concatenate([errors[:, None], shared], axis=1)
        return (probs * seen)[:, None, None] * rows[:, None] * rows[:, :, None]

    def refit(self, statistics: Array, min_variance: Array) -> Self:
        moments = statistics.sum(-1) + _RIDGE * jnp.eye(statistics.shape[1])
        shift = jnp.linalg.solve(moments[:, 1:, 1:], moments[:, 1:, :1])[..., 0]
        squares = moments[:, 0, 0] - (shift * moments[:, 0, 1:]).sum(axis=1)
        variances = jnp.maximum(squares / moments[:, 1, 1], min_variance)
        return self.replace(means=self.means + shift, variances=variances)


class SwitchingAutoregression(Record):
    """In regime `k`, `y[t] = intercepts[k] + coefficients[k] @ y[t - 1], y[t - 2], ...` + noise.

    Its methods take `(time,)` or `(series, time)` readings. Regimes ascend in their variance.

    Attributes:
        initial: `(states,)` the regime at the first reading.
        transition: `(states, states)`.
        intercepts: `(states,)`.
        coefficients: `(states, order)`, the latest reading's first.
        variances: `(states,)` of the noise.
        occupancy: `(states,)` the expected number of steps in each.
        log_likelihood: Given each series' first `order` readings, as for `hmm.fit`.
        converged: Whether EM settled.
    """

    initial: Floats
    transition: Floats
    intercepts: Floats
    coefficients: Floats
    variances: Floats
    occupancy: Floats
    log_likelihood: float
    converged: bool

    @entry
    def log_likelihoods(self, observations: ArrayLike) -> Floats:
        """`(..., time, states)`. NaN where a reading, or one that it depends on, is missing."""
        rows = _with_lags(as_univariate(observations), self.coefficients.shape[1])
        errors = rows[..., :1] - self.intercepts - rows[..., 1:] @ self.coefficients.T
        return np.asarray(-0.5 * (errors**2 / self.variances + np.log(2 * np.pi * self.variances)))

    @entry
    def filter(self, observations: ArrayLike) -> states.Posterior:
        """The regime at each step, given the readings so far."""
        return states.filter(self.initial, self.transition, self.log_likelihoods(observations))

    @entry
    def smooth(self, observations: ArrayLike) -> states.Posterior:
        """The regime at each step, given the whole series. Never backtest with it."""
        return states.smooth(self.initial, self.transition, self.log_likelihoods(observations))

    @entry
    def forecast(
        self, key: Array, observations: ArrayLike, steps: int, num_samples: int = 2000
    ) -> Floats:
        """`(num_samples, steps)` possible continuations of one series. Take their quantiles."""
        y, order = as_univariate(observations), self.coefficients.shape[1]
        if y.ndim > 1 or len(y) < order or np.isnan(y[len(y) - order :]).any():
            raise ValueError(f"need one series, with no gap in its last {order} readings")
        if min(steps, num_samples) < 1:
            raise ValueError(f"steps and num_samples must be positive; got {steps}, {num_samples}")
        regime_key, noise_key = jax.random.split(key)
        coming = np.asarray(self.filter(y).last.probs) @ self.transition
        shape = num_samples, steps
        regimes = np.asarray(online.sample(regime_key, coming, self.transition, shape))
        noise = np.sqrt(self.variances[regimes]) * np.asarray(jax.random.normal(noise_key, shape))
        paths = np.hstack([np.tile(y[len(y) - order :], (num_samples, 1)), noise])
        for step, regime in enumerate(regimes.T):
            past = paths[:, step : step + order] * self.coefficients[regime, ::-1]
            paths[:, step + order] += self.intercepts[regime] + past.sum(axis=1)
        return paths[:, order:]


@entry
def fit_autoregression(
    key: Array,
    observations: ArrayLike,
    num_states: int = 2,
    order: int = 1,
    *,
    num_restarts: int = 6,
    max_iters: int = 500,
    tol: float = 1e-6,
) -> SwitchingAutoregression:
    """Fit an autoregression whose intercept, coefficients and noise switch with a hidden regime.

    It uses Hamilton's EM (1990), in float64, and keeps the best of several starts.

    Args:
        key: Seeds the starts.
        observations: `(time,)` or `(series, time)`. NaN is a gap, and so are the `order` steps
            that follow one.
        num_states: How many regimes.
        order: How many past readings each one depends on.
        num_restarts: How many starts.
        max_iters: The most EM steps from each.
        tol: Stop once a step changes the log likelihood by less than this for each reading.

    Returns:
        The fit, which can `filter`, `smooth` and `forecast`.
    """
    y = np.atleast_2d(as_univariate(observations))
    if min(num_states, order + 1, num_restarts, max_iters) < 1:
        raise ValueError("num_states, num_restarts and max_iters must be positive, and order >= 0")
    centre = y[np.isfinite(y)].mean() if np.isfinite(y).any() else 0.0
    rows = np.insert(_with_lags(y - centre, order), 1, 1, axis=-1)
    usable = np.isfinite(rows).all(axis=-1)
    if usable.sum() < (fewest := num_states * (order + 1 + _SPARE_STEPS)) or is_constant(y.ravel()):
        raise ValueError(f"need {fewest} readings that follow {order} others, and not all the same")
    targets, predictors = rows[usable][:, 0], rows[usable][:, 1:]
    pooled = np.linalg.lstsq(predictors, targets)[0]
    unit = max((targets - predictors @ pooled).std(), 1e-7 * targets.std())
    scales = np.append(unit, np.ones(order))  # Of the coefficients.
    rows = np.where(usable[..., None], rows * np.append(1, scales) / unit, np.nan)

    search = partial(_search, num_states=num_states, num_restarts=num_restarts)
    seeds = jax.random.key_data(key)
    best = in_float64(search, seeds, rows, pooled / scales, (max_iters, tol * usable.sum()))
    ranks = np.argsort(best.emission.variances)
    weights = best.emission.means[ranks] * scales
    return SwitchingAutoregression(
        initial=(len(y) * best.initial[ranks] + 1 / num_states) / (len(y) + 1),
        transition=best.transition[np.ix_(ranks, ranks)],
        intercepts=weights[:, 0] + centre * (1 - weights[:, 1:].sum(axis=1)),
        coefficients=weights[:, 1:],
        variances=best.emission.variances[ranks] * unit**2,
        occupancy=best.occupancy[ranks],
        log_likelihood=float(best.log_likelihood - usable.sum() * np.log(unit)),
        converged=bool(best.converged),
    )


def _with_lags(y: Floats, order: int) -> Floats:
    """`(..., time, 1 + order)` each reading and those before it, which are NaN at the start."""
    before = np.full((*y.shape[:-1], order), np.nan)
    return sliding_window_view(np.concatenate([before, y], -1), order + 1, axis=-1)[..., ::-1]


@partial(jax.jit, static_argnames=("num_states", "num_restarts"))
def _search(
    seed: Array,
    rows: Array,
    pooled: Array,
    limits: tuple[int, float],
    *,
    num_states: int,
    num_restarts: int,
) -> Any:
    readings = rows.transpose(1, 2, 0)
    beyond, first = padding(~jnp.isnan(readings[:, 0])), jnp.arange(len(readings))[:, None] == 0
    data = em.Data(readings, first | beyond, first & ~beyond)
    spreads = jnp.sqrt(jnp.nanmean(readings[:, 1:] ** 2, axis=(0, 2)))
    ladder = jnp.linspace(-1, 1, num_states)

    def from_seed(key: Array, index: Array) -> em.FittedHMM:
        # The first start parts the regimes by their noise, and the second by their level.
        jitter = jax.random.normal(key, (num_states, 1 + len(pooled))) * (index > 1)
        means = pooled + 0.5 * jitter[:, 1:] / spreads
        means = means.at[:, 0].add(ladder * (index == 1))
        variances = jnp.exp(ladder * (index == 0) + jitter[:, 0] / 2)
        start = em.first_guess(_Regressions(means, variances), num_states, left_to_right=False)
        return em.climb(start, data, *limits, jnp.array(_MIN_VARIANCE), left_to_right=False)  # type: ignore[arg-type]

    keys = jax.random.split(jax.random.wrap_key_data(seed), num_restarts)
    fits = jax.lax.map(lambda restart: from_seed(*restart), (keys, jnp.arange(num_restarts)))
    spurious = fits.occupancy.min(axis=1) < len(pooled) + _SPARE_STEPS
    merit = jnp.where(spurious & ~spurious.all(), -jnp.inf, fits.log_likelihood)
    return jax.tree.map(lambda leaf: leaf[jnp.nanargmax(merit)], fits)
