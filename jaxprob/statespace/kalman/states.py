"""What the readings say about the state of a linear Gaussian model whose parameters are known."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import ArrayLike, as_floats, nan_unless
from jaxprob._entry import entry
from jaxprob._record import Record
from jaxprob.statespace._series import as_resets, require_no_infinity
from jaxprob.statespace.kalman import _passes
from jaxprob.statespace.kalman._factors import Factors, factorise, times, widen
from jaxprob.statespace.kalman._inputs import Inputs, series_first
from jaxprob.statespace.kalman._passes import Belief, Data, System
from jaxprob.statespace.kalman.model import LinearGaussian, checked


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
    model, reading = checked(model), as_floats(observation, "observation")
    batch, features = state.fresh.shape, len(model.emission)
    if reading.shape != (*batch, features) and (reading.shape, features) != (batch, 1):
        raise ValueError(f"observation must have shape {(*batch, features)}; got {reading.shape}")
    ok = require_no_infinity(reading)
    result: tuple[KalmanState, Array] = _step(model, state, reading, as_resets(reset, batch))
    return nan_unless(ok, result)


@entry
def forecast(model: LinearGaussian, state: KalmanState, steps: int) -> KalmanForecast:
    """The next `steps` (static) readings and states, after those that `state` has seen."""
    if steps < 1:
        raise ValueError(f"steps must be at least 1; got {steps}")
    result: KalmanForecast = _forecast(checked(model), state, steps)
    return result


@partial(jax.jit, static_argnames="shape")
def _init(model: LinearGaussian, shape: tuple[int, ...]) -> KalmanState:
    return _state(System.of(model).prior, shape, fresh=True)


@jax.jit
def _log_likelihood(inputs: Inputs) -> Array:
    return inputs.restore(_passes.forward(*inputs.arrange())[1].sum(0))


def _posterior(inputs: Inputs, smoothed: bool) -> KalmanPosterior:
    system, data = inputs.arrange()
    beliefs, terms = _passes.forward(system, data)
    last = _state(jax.tree.map(lambda x: x[-1], beliefs), inputs.readings.shape[:-2])
    if smoothed:
        beliefs = _passes.backward(system, beliefs, data.resets).belief
    covs = jax.vmap(Factors.covariance)(beliefs.factors)
    means, covs, terms, total = map(inputs.restore, (beliefs.mean, covs, terms, terms.sum(0)))
    return KalmanPosterior(means, covs, terms, total, last)


_filtered = jax.jit(partial(_posterior, smoothed=False))
_smoothed = jax.jit(partial(_posterior, smoothed=True))


@jax.jit
def _step(
    model: LinearGaussian, state: KalmanState, reading: Array, reset: Array
) -> tuple[KalmanState, Array]:
    system, belief = _resume(model, state)
    readings = reading.reshape(state.fresh.size, -1).T.astype(state.mean.dtype)
    now = Data(readings, ~jnp.isnan(readings), (reset | state.fresh).ravel())
    belief, term = _passes.advance(system, belief, now)
    return _state(belief, state.fresh.shape), series_first(term, state.fresh.shape)


@partial(jax.jit, static_argnames="steps")
def _forecast(model: LinearGaussian, state: KalmanState, steps: int) -> KalmanForecast:
    system, belief = _resume(model, state)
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


def _resume(model: LinearGaussian, state: KalmanState) -> tuple[System, Belief]:
    def series_last(x: Array) -> Array:
        return jnp.moveaxis(x.reshape(-1, *x.shape[state.fresh.ndim :]), 0, -1)

    if state.mean.shape[-1:] != model.initial_mean.shape:
        sizes = f"{state.mean.shape[-1]} and {len(model.initial_mean)}"
        raise ValueError(f"state and model must have the same number of states; got {sizes}")
    mean, vectors, weights = map(series_last, (state.mean, state.vectors, state.weights))
    system = System.of(jax.tree.map(lambda leaf: leaf.astype(mean.dtype), model))
    return system, Belief(mean, Factors(vectors, weights))
