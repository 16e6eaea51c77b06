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
from jaxprob.statespace.kalman.model import LinearGaussian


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


def advance(system: System, belief: Belief, now: Data) -> tuple[Belief, Array]:
    """Move, or start afresh, then weigh the readings. Also return their log likelihood."""
    spread = belief.factors.through(system.transition).plus(system.shocks)
    moved = Belief(times(system.transition, belief.mean), triangularise(spread)[0])
    belief = jax.tree.map(lambda a, b: jnp.where(now.resets, a, b), system.prior, moved)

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

    factors = Factors(*(widen(x, data.seen.shape[-1]) for x in system.prior.factors))
    start = Belief(widen(system.prior.mean, data.readings.shape[-1]), factors)
    beliefs, log_likelihoods = scan(step, start, data)
    return beliefs, log_likelihoods


class Smoothed(NamedTuple):
    """The state given a whole series, and how it depends on the next one.

    Attributes:
        gain: The regression of this state on the next; zero before a reset.
        residual: The covariance that the next state leaves unexplained.
    """

    belief: Belief
    gain: Array
    residual: Factors


def backward(system: System, beliefs: Belief, resets: Array) -> Smoothed:
    """Rauch, Tung and Striebel's smoother, with no subtraction of covariances."""
    size = len(system.transition)
    unit = jnp.eye(size, dtype=system.transition.dtype)[..., None]
    both, later_only = (jnp.concatenate(x) for x in ([unit, system.transition], [0 * unit, unit]))
    shocks = system.shocks.through(later_only)

    def step(later: Belief, now: tuple[Belief, Array]) -> tuple[Belief, Smoothed]:
        belief, last = now
        joint = belief.factors.through(both).plus(shocks)
        (terms, _), rest = triangularise(joint, first=size)
        inverse = _factors.coefficients(terms[:, size:], unit)
        gain = jnp.where(last, 0, total(terms[:, :size, None] * inverse[:, None]))
        vectors = jnp.where(last, joint.vectors, rest.vectors)[:, :size]
        residual = Factors(vectors, joint.weights)
        smoothed = Belief(
            belief.mean + times(gain, later.mean - times(system.transition, belief.mean)),
            triangularise(later.factors.through(gain).plus(residual))[0],
        )
        return smoothed, Smoothed(smoothed, gain, residual)

    ends = jnp.roll(resets, -1, axis=0)  # The first step is always a reset.
    final = jax.tree.map(lambda x: x[-1], beliefs)
    smoothed: Smoothed = scan(step, final, (beliefs, ends), reverse=True)
    return smoothed
