"""What the readings say about the state of a linear Gaussian model whose parameters are known."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, is_traced, nan_unless
from jaxprob._entry import entry
from jaxprob._record import Record
from jaxprob.statespace._series import as_resets, require_no_infinity
from jaxprob.statespace.kalman import _passes
from jaxprob.statespace.kalman._factors import Factors, factorise, times, widen
from jaxprob.statespace.kalman._inputs import Inputs, series_first
from jaxprob.statespace.kalman._passes import Belief, Data, System
from jaxprob.statespace.kalman.model import (
    LinearGaussian,
    UnknownLevel,
    as_readings,
    checked,
    is_blurred,
    with_needed_precision,
)


class KalmanState(Record):
    """All that the filter carries from one step to the next.

    Attributes:
        mean: `(..., states)` given the readings so far.
        vectors: `(..., states, states)` and `weights` `(..., states)` are the factors of `cov`.
        fresh: `(...)` true until the first step.
    """

    mean: Array
    vectors: Array
    weights: Array
    fresh: Array

    @property
    def cov(self) -> Array:
        """`(..., states, states)`."""
        scaled = self.vectors * self.weights[..., None]
        return jnp.matmul(scaled.mT, self.vectors, precision="highest")


class KalmanPosterior(Record):
    """The state at each step.

    Attributes:
        means: `(..., time, states)`.
        covs: `(..., time, states, states)`.
        log_likelihoods: `(..., time)` of each reading given those before it; 0 in a gap.
        log_likelihood: `(...)` their sum.
        last: The filter at the end of the array, for `step` or `forecast`.
    """

    means: Array
    covs: Array
    log_likelihoods: Array
    log_likelihood: Array
    last: KalmanState


class KalmanForecast(Record):
    """Future readings, `means` `(..., steps, features)` and `covs`, and the states behind them."""

    means: Array
    covs: Array
    state_means: Array
    state_covs: Array


@entry
def filter(
    model: LinearGaussian, observations: ArrayLike, *, resets: ArrayLike | None = None
) -> KalmanPosterior:
    """The state at each step, given the readings up to and including that step.

    Args:
        model: Shared by all series. For one each, use `jax.vmap`.
        observations: `(..., time, features)`; with one feature, that axis may be left out. NaN is
            a gap, and shorter series are padded with NaN.
        resets: `(..., time)` true where the state is drawn afresh from the initial distribution.

    Examples:
        >>> from jaxprob.statespace.kalman import local_level
        >>> seen = filter(local_level(0, 1, initial_variance=1), [1, jnp.nan, 5])
        >>> seen.means[:, 0].tolist()
        [0.5, 0.5, 2.0]
    """
    posterior: KalmanPosterior = Inputs.of(model, observations, resets).through(_filtered)
    return posterior


@entry
def smooth(
    model: LinearGaussian, observations: ArrayLike, *, resets: ArrayLike | None = None
) -> KalmanPosterior:
    """Like `filter`, given the whole series. This uses later readings: never backtest with it."""
    posterior: KalmanPosterior = Inputs.of(model, observations, resets).through(_smoothed)
    return posterior


@entry
def log_likelihood(
    model: LinearGaussian, observations: ArrayLike, *, resets: ArrayLike | None = None
) -> Array:
    """`filter(...).log_likelihood`, without the cost of keeping the states."""
    total: Array = Inputs.of(model, observations, resets).through(_log_likelihood)
    return total


@entry
def init(model: LinearGaussian, shape: tuple[int, ...] = ()) -> KalmanState:
    """The filter before any reading, for series of the given `shape`."""
    state: KalmanState = _init(checked(model), tuple(shape))
    return state


@entry
def step(
    model: LinearGaussian,
    state: KalmanState,
    observation: ArrayLike,
    *,
    reset: ArrayLike | None = None,
) -> tuple[KalmanState, Array]:
    """Take in one reading of each series, exactly as `filter` does.

    Args:
        model: It may differ from step to step, as for uneven intervals or known regressors.
        state: From `init`, an earlier step or `KalmanPosterior.last`.
        observation: `(..., features)`, or `(...)` with one feature. NaN is a gap.
        reset: `(...)` true where the state is drawn afresh before this reading.

    Returns:
        The new state, and each reading's log likelihood `(...)`.
    """
    model, reading = checked(model), as_readings(model, observation, "observation")
    batch, features = state.fresh.shape, len(model.emission)
    if reading.shape != (*batch, features) and (reading.shape, features) != (batch, 1):
        raise ValueError(f"observation must have shape {(*batch, features)}; got {reading.shape}")
    ok = require_no_infinity(reading)
    levels = _levels(model, state, reading)
    if not is_traced(model, state) and is_blurred(levels, model):
        state = state.replace(mean=np.asarray(state.mean, float))
    result: tuple[KalmanState, Array] = with_needed_precision(
        _step, model, levels, model, state, reading, as_resets(reset, batch)
    )
    return nan_unless(ok, result)


@entry
def forecast(model: LinearGaussian, state: KalmanState, steps: int) -> KalmanForecast:
    """The next `steps` (static) readings and states, after those that `state` has seen."""
    if steps < 1:
        raise ValueError(f"steps must be at least 1; got {steps}")
    model = checked(model)
    result: KalmanForecast = with_needed_precision(
        partial(_forecast, steps=steps), model, _levels(model, state), model, state
    )
    return result


def _levels(model: LinearGaussian, state: KalmanState, reading: AnyArray | None = None) -> AnyArray:
    """Readings of about the size that the filter has reached, or is now given."""
    if state.mean.shape[-1:] != model.initial_mean.shape:
        sizes = f"{state.mean.shape[-1]} and {len(model.initial_mean)}"
        raise ValueError(f"state and model must have the same number of states; got {sizes}")
    if not isinstance(state.mean, np.ndarray) or is_traced(model):
        return state.mean if reading is None else reading
    levels: AnyArray = state.mean @ np.asarray(model.emission).T
    return levels


@partial(jax.jit, static_argnames="shape")
def _init(model: LinearGaussian, shape: tuple[int, ...]) -> KalmanState:
    return _state(System.of(model).prior, shape, fresh=True)


@jax.jit
def _log_likelihood(inputs: Inputs) -> Array:
    return inputs.restore(_passes.forward(*inputs.arrange())[1].sum(0))


def _posterior(inputs: Inputs, smoothed: bool) -> KalmanPosterior:
    system, data = inputs.arrange()
    if smoothed:
        (beliefs, *_), final, terms = _passes.smoothing(system, data)
    else:
        beliefs, terms = _passes.forward(system, data)
        if isinstance(model := inputs.model, UnknownLevel) and not inputs.alike:
            # Before its first reading, a series must not show where that reading will be.
            centre = partial(_passes.with_unknown_level_at, model.initial_mean[0], model)
            beliefs = jax.vmap(centre)(beliefs)
        final = jax.tree.map(lambda x: x[-1], beliefs)
    return as_posterior(inputs, beliefs, final, terms)


def as_posterior(inputs: Inputs, beliefs: Belief, final: Belief, terms: Array) -> KalmanPosterior:
    """From a pass's beliefs, its last filtered one and its log likelihoods."""
    last = _state(final, inputs.readings.shape[:-2])
    covs = jax.vmap(Factors.covariance)(beliefs.factors)
    means, covs, terms, total = map(inputs.restore, (beliefs.mean, covs, terms, terms.sum(0)))
    return KalmanPosterior(means, covs, terms, total, last)


_filtered = jax.jit(partial(_posterior, smoothed=False))
_smoothed = jax.jit(partial(_posterior, smoothed=True))


@jax.jit
def _step(
    model: LinearGaussian, state: KalmanState, reading: Array, reset: Array
) -> tuple[KalmanState, Array]:
    dtype = state.mean.dtype
    system, belief = _resume(model, state, dtype)
    readings = reading.reshape(state.fresh.size, -1).T.astype(dtype)
    now = Data(readings, ~jnp.isnan(readings), (reset | state.fresh).ravel())
    if isinstance(model, UnknownLevel):
        level = jnp.where(now.seen[0], readings[0], system.prior.mean[0])
        centre = partial(_passes.with_unknown_level_at, level, model)
        prior = system.prior._replace(mean=widen(system.prior.mean, len(level)))
        system, belief = system._replace(prior=centre(prior)), centre(belief)
    belief, term = _passes.advance(system, belief, now)
    return _state(belief, state.fresh.shape), series_first(term, state.fresh.shape)


@partial(jax.jit, static_argnames="steps")
def _forecast(model: LinearGaussian, state: KalmanState, steps: int) -> KalmanForecast:
    system, belief = _resume(model, state, state.mean.dtype)
    blank = widen(jnp.zeros_like(system.emission[:, 0]), state.fresh.size)

    def ahead(belief: Belief, first: Array) -> tuple[Belief, KalmanForecast]:
        now = Data(blank, blank > 0, first & state.fresh.ravel())
        mean, factors = belief = _passes.advance(system, belief, now)[0]
        spread = factors.through(system.emission).plus(factorise(system.noise))
        readings = times(system.emission, mean), spread.covariance()
        return belief, KalmanForecast(*readings, mean, factors.covariance())

    path = jax.lax.scan(ahead, belief, jnp.arange(steps) == 0)[1]
    result: KalmanForecast = jax.tree.map(lambda x: series_first(x, state.fresh.shape), path)
    return result


def _state(belief: Belief, batch: tuple[int, ...], fresh: bool = False) -> KalmanState:
    mean, vectors, weights = (series_first(x, batch) for x in jax.tree.leaves(belief))
    return KalmanState(mean, vectors, weights, jnp.full(batch, fresh))


def _resume(model: LinearGaussian, state: KalmanState, dtype: Any) -> tuple[System, Belief]:
    def series_last(x: Array) -> Array:
        return jnp.moveaxis(x.reshape(-1, *x.shape[state.fresh.ndim :]), 0, -1).astype(dtype)

    mean, vectors, weights = map(series_last, (state.mean, state.vectors, state.weights))
    system = System.of(jax.tree.map(lambda leaf: leaf.astype(mean.dtype), model))
    return system, Belief(mean, Factors(vectors, weights))
