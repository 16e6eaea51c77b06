"""The Kalman filter's one step, and the passes built on it. Time comes first and series last.

Where all series have the same gaps and resets, masks and covariances have a series axis of
length 1, and the covariance arithmetic is done once for them all.
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.statespace._scans import scan
from jaxprob.statespace._unrolled import barrier, sweep, total
from jaxprob.statespace.kalman import _factors
from jaxprob.statespace.kalman._factors import Factors, factorise, times, triangularise, widen
from jaxprob.statespace.kalman.model import LinearGaussian, UnknownLevel


class Belief(NamedTuple):
    """A normal distribution over each series' state."""

    mean: Array
    factors: Factors


class Data(NamedTuple):
    """Readings `(features, series)`, which are present, and resets; time leads in a pass."""

    readings: Array
    seen: Array
    resets: Array


class System(NamedTuple):
    """A model with a series axis, and with its state covariances in factors."""

    prior: Belief
    transition: Array
    shocks: Factors
    emission: Array
    noise: Array

    @classmethod
    def of(cls, model: LinearGaussian) -> Self:
        """Prepare a model once, outside the loop over time."""
        m = jax.tree.map(lambda leaf: leaf[..., None], model)
        prior = Belief(m.initial_mean, factorise(m.initial_cov))
        return cls(prior, m.transition, factorise(m.transition_cov), m.emission, m.emission_cov)

    @classmethod
    def for_data(cls, model: LinearGaussian, data: Data) -> Self:
        """Like `of`, with an unknown level's prior centred on each series' first reading."""
        system = cls.of(model)
        if not isinstance(model, UnknownLevel):
            return system
        first = _first_present(data.readings[:, 0], data.seen[:, 0])
        centred = with_unknown_level_at(first, model, _start(system, data))
        return system._replace(prior=system.prior._replace(mean=centred.mean))


def _first_present(readings: Array, seen: Array) -> Array:
    """Each series' first reading, or 0 if it has none."""
    times = jnp.where(seen, jnp.arange(len(seen))[:, None], len(seen) - 1).min(0, keepdims=True)
    return jnp.nan_to_num(jnp.take_along_axis(readings, times, axis=0)[0])


def with_unknown_level_at(level: Array | float, model: UnknownLevel, belief: Belief) -> Belief:
    """Move the level's mean wherever no reading has yet narrowed its vague prior."""
    unknown = model.is_vague(belief.factors.weights[0])
    is_level = jnp.arange(len(belief.mean))[:, None] == 0
    return belief._replace(mean=jnp.where(is_level & unknown, level, belief.mean))


def advance(system: System, belief: Belief, now: Data) -> tuple[Belief, Array]:
    """Move, or start afresh, then weigh the readings. Also return their log likelihood."""
    spread = belief.factors.through(system.transition).plus(system.shocks)
    moved = Belief(times(system.transition, belief.mean), triangularise(spread)[0])
    return weigh(system, select(now.resets, _prior(system, belief), moved), now)


def _prior(system: System, like: Belief) -> Belief:
    """The prior of each series, repeated where `scan` runs stretches of time side by side."""
    mean = system.prior.mean
    stretches = like.mean.shape[-1] // mean.shape[-1] if mean.shape[-1] > 1 else 1
    return system.prior._replace(mean=jnp.tile(mean, stretches))


def select[T](condition: Array, one: T, other: T) -> T:
    """For each series, `one` where the condition holds."""
    chosen: T = jax.tree.map(lambda a, b: jnp.where(condition, a, b), one, other)
    return chosen


def weigh(system: System, belief: Belief, now: Data) -> tuple[Belief, Array]:
    """Condition on the readings. Also return their log likelihood."""

    def absorb(belief: Belief, reading: tuple[Array, ...]) -> tuple[Belief, Array]:
        value, seen, row, noise = reading
        factors, gain, variance = _factors.observe(belief.factors, row, noise)
        error, variance = value - total(row * belief.mean), _factors.nonzero(variance)
        surprise = jnp.log(2 * math.pi * variance) + error**2 / variance
        return Belief(belief.mean + gain * error, factors), jnp.where(seen, -0.5 * surprise, 0)

    belief, terms = sweep(absorb, *barrier((belief, _independent(system, now))))
    return belief, total(terms)


def _independent(system: System, now: Data) -> tuple[Array, ...]:
    """The readings, mixed so that their noises are independent. A missing one says nothing."""
    values = jnp.where(now.seen, now.readings, 0)
    rows = jnp.where(now.seen[:, None], system.emission, 0)
    if system.noise.ndim == 2:
        return values, now.seen, rows, jnp.where(now.seen, system.noise, 1)
    unit = jnp.eye(len(values), dtype=values.dtype)[..., None]
    mixing, noise = factorise(jnp.where(now.seen[:, None] & now.seen, system.noise, unit))
    values = _factors.coefficients(mixing, values[None])[:, 0]
    return values, now.seen, _factors.coefficients(mixing, rows.swapaxes(0, 1)), noise


def forward(system: System, data: Data) -> tuple[Belief, Array]:
    """Every filtered belief, and each step's log likelihood."""

    def step(belief: Belief, now: Data) -> tuple[Belief, Any]:
        belief, log_likelihood = advance(system, belief, now)
        return belief, (belief, log_likelihood)

    beliefs, log_likelihoods = scan(step, _start(system, data), data)
    return beliefs, log_likelihoods


def _start(system: System, data: Data) -> Belief:
    factors = Factors(*(widen(x, data.seen.shape[-1]) for x in system.prior.factors))
    return Belief(widen(system.prior.mean, data.readings.shape[-1]), factors)


class Link(NamedTuple):
    """The coordinates one step earlier are `shift + gain @ coordinates`, plus a `residual`.

    A filtered state is its mean plus a sum of its factors' vectors. Their coefficients, which are
    independent and have the factors' weights as variances, are its coordinates.
    """

    shift: Array
    gain: Array
    residual: Factors


def _advance_linked(system: System, belief: Belief, now: Data) -> tuple[Belief, Link, Array]:
    """`advance`, with the last step's coordinates carried along as further states."""
    size = len(system.transition)
    vectors, weights = belief.factors
    unit = widen(jnp.eye(size, dtype=weights.dtype)[..., None], vectors.shape[-1])

    def behind_zeros(x: Array, axis: int) -> Array:
        return jnp.concatenate([jnp.zeros_like(x), x], axis)

    def lifted(factors: Factors) -> Factors:
        return Factors(behind_zeros(factors.vectors, 1), factors.weights)

    carried = jnp.concatenate([unit, belief.factors.through(system.transition).vectors], 1)
    joint = Factors(carried, weights).plus(lifted(system.shocks))
    # A weight that later underflowed would take with it all that its term explains of the past.
    terms, rest = triangularise(joint, first=size, floor=_factors.near_underflow(joint))
    moved = Belief(behind_zeros(times(system.transition, belief.mean), 0), terms)
    prior = _prior(system, belief)
    fresh = Belief(behind_zeros(prior.mean, 0), lifted(prior.factors))
    wider = system._replace(emission=behind_zeros(system.emission, 1))
    (mean, found), log_likelihood = weigh(wider, select(now.resets, fresh, moved), now)
    residual = Factors(jnp.where(now.resets, joint.vectors, rest.vectors)[:, :size], joint.weights)
    link = Link(mean[:size], found.vectors[:, :size].swapaxes(0, 1), residual)
    filtered = Belief(mean[size:], Factors(found.vectors[:, size:], found.weights))
    return filtered, link, log_likelihood


class Smoothed(NamedTuple):
    """The state given a whole series, and how the one before depends on it.

    Attributes:
        basis: The matrix that maps the filter's coordinates to the state, less its mean.
        coordinates: Their covariance.
        link: From those to the coordinates before. Its gain is zero at a reset.
    """

    belief: Belief
    basis: Array
    coordinates: Factors
    link: Link


def smoothing(system: System, data: Data) -> tuple[Smoothed, Belief, Array]:
    """Every smoothed belief, the last filtered one, and each step's log likelihood.

    This is Rauch, Tung and Striebel's smoother in the filter's own coordinates. There it inverts
    and subtracts no covariance, so rounding does not grow where a prediction is nearly certain.
    """

    def onward(belief: Belief, now: Data) -> tuple[Belief, Any]:
        results = _advance_linked(system, belief, now)
        return results[0], results

    def back(coordinates: Belief, now: tuple[Belief, Link]) -> tuple[Belief, Smoothed]:
        (mean, spread), (filtered, link) = coordinates, now
        basis = filtered.factors.vectors.swapaxes(0, 1)
        belief = Belief(filtered.mean + times(basis, mean), spread.through(basis))
        wider = triangularise(spread.through(link.gain).plus(link.residual))[0]
        earlier = Belief(link.shift + times(link.gain, mean), wider)
        return earlier, Smoothed(belief, basis, spread, link)

    start = _start(system, data)
    written = 4 * start.factors.vectors.size * data.readings.dtype.itemsize
    beliefs, links, log_likelihoods = scan(onward, start, data, written=written)
    last = jax.tree.map(lambda x: x[-1], beliefs)
    final = Belief(jnp.zeros_like(last.mean), factorise(last.factors.weights))
    return scan(back, final, (beliefs, links), reverse=True), last, log_likelihoods
