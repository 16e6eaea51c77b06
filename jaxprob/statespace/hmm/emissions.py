"""What each hidden state emits. A step of readings is `(features, series)`, NaN where missing.

Each family scores a step, collects the statistics for EM from it, refits itself from their sums,
and draws readings. Every field has the states on its first axis.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import digamma, gammaln, polygamma

from jaxprob._record import Record
from jaxprob.likelihood._terms import poisson_terms
from jaxprob.statespace._unrolled import sweep, total
from jaxprob.statespace.hmm.chains import safe_log

_UNVISITED = 1e-6
_LEAST_DOF, _MOST_DOF = 1.0, 200.0


class Gaussian(Record):
    """Independent normal features. Both fields are `(states, features)`."""

    means: Array
    variances: Array

    def log_prob(self, readings: Array) -> Array:
        """`(states, series)` log likelihoods. A missing feature adds nothing."""
        seen, errors = ~jnp.isnan(readings)[:, None], _errors(readings, self.means)
        variances = self.variances.T[..., None]
        terms = errors**2 * (-0.5 / variances) - 0.5 * jnp.log(2 * math.pi * variances)
        return total(jnp.where(seen, terms, 0))

    def statistics(self, readings: Array, probs: Array) -> tuple[Array, Array, Array]:
        """Weighted moments about the current means, which keeps narrow states accurate."""
        weights = jnp.where(jnp.isnan(readings)[:, None], 0, probs)
        errors = _errors(readings, self.means)
        return weights, weights * errors, weights * errors**2

    def refit(self, statistics: tuple[Array, Array, Array], min_variance: Array) -> Self:
        """The M step. A state that saw nothing keeps its parameters."""
        weight, first, second = (moment.sum(-1).T for moment in statistics)
        visited = weight > _UNVISITED
        shift, spread = (jnp.where(visited, m / weight, 0) for m in (first, second))
        variances = jnp.where(visited, jnp.maximum(spread - shift**2, min_variance), self.variances)
        return self.replace(means=self.means + shift, variances=variances)

    def scaled(self, factor: Array) -> Self:
        """The same in other units."""
        return self.replace(means=factor * self.means, variances=factor**2 * self.variances)

    def sample(self, key: Array, states: Array) -> Array:
        """Readings `(..., features)` for `states` `(...)`."""
        spread = jnp.sqrt(self.variances)[states]
        return self.means[states] + spread * jax.random.normal(key, spread.shape, spread.dtype)


class StudentT(Record):
    """Independent heavy-tailed features, which a wild reading cannot drag into another state.

    Attributes:
        means: `(states, features)` the centres.
        scales: Likewise.
        dofs: Likewise. EM learns these degrees of freedom, between 1 and 200.
    """

    means: Array
    scales: Array
    dofs: Array

    def log_prob(self, readings: Array) -> Array:
        """`(states, series)` log likelihoods. A missing feature adds nothing."""
        scales, dofs = self.scales.T[..., None], self.dofs.T[..., None]
        peak = (
            gammaln((dofs + 1) / 2) - gammaln(dofs / 2) - jnp.log(jnp.sqrt(math.pi * dofs) * scales)
        )
        terms = peak - (dofs + 1) / 2 * jnp.log1p(
            (_errors(readings, self.means) / scales) ** 2 / dofs
        )
        return total(jnp.where(jnp.isnan(readings)[:, None], 0, terms))

    def statistics(self, readings: Array, probs: Array) -> tuple[Array, ...]:
        """Moments in which each reading counts by its expected precision."""
        weights = jnp.where(jnp.isnan(readings)[:, None], 0, probs)
        errors, dofs = _errors(readings, self.means), self.dofs.T[..., None]
        precision = (dofs + 1) / (dofs + (errors / self.scales.T[..., None]) ** 2)
        trust, tails = weights * precision, weights * (precision - 1 - jnp.log(precision))
        return trust, trust * errors, trust * errors**2, weights, tails

    def refit(self, statistics: tuple[Array, ...], min_variance: Array) -> Self:
        """The M step. Dividing by the trust rather than the count gets to the same place sooner."""
        trust, first, second, weights, tails = statistics
        normal = Gaussian(self.means, self.scales**2).refit((trust, first, second), min_variance)
        half = (self.dofs + 1) / 2
        gap = (tails.sum(-1) / (weights.sum(-1) + _UNVISITED)).T + jnp.log(half) - digamma(half)
        # Solve log(half) - digamma(half) = gap, by Minka's start and a Newton step.
        half = (3 - gap + jnp.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        half -= (jnp.log(half) - digamma(half) - gap) / (1 / half - polygamma(1, half))
        dofs = jnp.clip(2 * half, _LEAST_DOF, _MOST_DOF)
        return self.replace(means=normal.means, scales=jnp.sqrt(normal.variances), dofs=dofs)

    def scaled(self, factor: Array) -> Self:
        """The same in other units."""
        return self.replace(means=factor * self.means, scales=factor * self.scales)

    def sample(self, key: Array, states: Array) -> Array:
        """Readings `(..., features)` for `states` `(...)`."""
        dofs = self.dofs[states]
        return self.means[states] + self.scales[states] * jax.random.t(key, dofs, dofs.shape)


class FullGaussian(Record):
    """Correlated normal features: `means`, and `covariances` `(states, features, features)`."""

    means: Array
    covariances: Array

    def log_prob(self, readings: Array) -> Array:
        """`(states, series)` log likelihoods of the features that are present."""
        return self._complete(readings)[0]

    def statistics(self, readings: Array, probs: Array) -> tuple[Array, Array, Array]:
        """Moments about the current means, with missing features predicted from the others."""
        _, errors, doubt = self._complete(readings)
        weights = jnp.where(jnp.isnan(readings).all(0), 0, probs)
        return weights, weights * errors, weights * (errors[:, None] * errors + doubt)

    def refit(self, statistics: tuple[Array, Array, Array], min_variance: Array) -> Self:
        """The M step. Variances are floored, and no correlation is left perfect."""
        weight, first, second = (moment.sum(-1).T for moment in statistics)
        visited = (weight > _UNVISITED)[:, None]
        shift = jnp.where(visited, first / weight[:, None], 0)
        spread = second / weight[:, None, None] - shift[:, None] * shift[..., None]
        spread = jnp.where(visited[..., None], spread, self.covariances)
        stds = jnp.sqrt(jnp.maximum(spread.diagonal(axis1=1, axis2=2), min_variance))
        units = stds[:, None] * stds[..., None]
        correlations = jnp.where(jnp.eye(stds.shape[1], dtype=bool), 1, spread / units)
        values, axes = jnp.linalg.eigh(correlations)
        floored = axes * jnp.maximum(values, 100 * np.finfo(values.dtype).eps)[:, None]
        covariances = units * jnp.matmul(floored, axes.mT, precision="highest")
        return self.replace(means=self.means + shift, covariances=covariances)

    def scaled(self, factor: Array) -> Self:
        """The same in other units."""
        covariances = factor[:, None] * self.covariances * factor
        return self.replace(means=factor * self.means, covariances=covariances)

    def sample(self, key: Array, states: Array) -> Array:
        """Readings `(..., features)` for `states` `(...)`."""
        roots = jnp.linalg.cholesky(self.covariances)[states]
        white = jax.random.normal(key, roots.shape[:-1], roots.dtype)
        return self.means[states] + jnp.sum(roots * white[..., None, :], axis=-1)

    def _complete(self, readings: Array) -> tuple[Array, Array, Array]:
        """The log likelihood, and the mean and covariance of the errors given those present."""
        errors, seen = _errors(readings, self.means), ~jnp.isnan(readings)
        covariances, any_seen = self.covariances.T[..., None], seen.any(0)

        def absorb(carry: tuple[Array, ...], now: tuple[Array, Array]) -> tuple[Any, None]:
            (score, guess, doubt), (j, present) = carry, now
            variance, surprise = doubt[j, j], errors[j] - guess[j]
            gain = jnp.where(present, doubt[j] / variance, 0)
            term = jnp.log(2 * math.pi * variance) + surprise**2 / variance
            score -= jnp.where(present, 0.5 * term, 0)
            return (score, guess + gain * surprise, doubt - gain[:, None] * doubt[j]), None

        def condition(seen: Array) -> tuple[Array, Array, Array]:
            prior = jnp.broadcast_to(covariances, (*covariances.shape[:-1], seen.shape[-1]))
            start = jnp.zeros_like(errors[0]), jnp.zeros_like(errors), prior
            score, guess, doubt = sweep(absorb, start, (np.arange(len(seen)), seen))[0]
            doubt = jnp.broadcast_to(doubt, (len(errors), *errors.shape))
            return jnp.where(any_seen, score, 0), guess, doubt

        # Unless some series misses only part of its features, all share one factorisation.
        whole = jnp.ones((len(seen), 1), bool)
        result: tuple[Array, Array, Array] = jax.lax.cond(
            (seen == any_seen).all(), lambda: condition(whole), lambda: condition(seen)
        )
        return result


class Poisson(Record):
    """Independent counts, with `(states, features)` `means`."""

    means: Array

    def log_prob(self, readings: Array) -> Array:
        """`(states, series)` log likelihoods. A missing feature adds nothing."""
        missing = jnp.isnan(readings)[:, None]
        terms = poisson_terms(jnp.where(missing, 0, readings[:, None]), self.means.T[..., None])
        return total(jnp.where(missing, 0, terms))

    def statistics(self, readings: Array, probs: Array) -> tuple[Array, Array]:
        """Weights, and weighted errors about the current means."""
        weights = jnp.where(jnp.isnan(readings)[:, None], 0, probs)
        return weights, weights * _errors(readings, self.means)

    def refit(self, statistics: tuple[Array, Array], min_variance: Array) -> Self:
        """The M step. A rate stays above 0, so that no later count is impossible."""
        weight, first = (moment.sum(-1).T for moment in statistics)
        means = self.means + first / (weight + _UNVISITED)
        return self.replace(means=jnp.maximum(means, _UNVISITED / (weight + 1)))

    def sample(self, key: Array, states: Array) -> Array:
        """Readings `(..., features)` for `states` `(...)`."""
        return jax.random.poisson(key, self.means[states])


class Categorical(Record):
    """Independent features coded from 0, with `probs` `(states, features, categories)`."""

    probs: Array

    @property
    def means(self) -> Array:
        """`(states, features)` the mean code."""
        return (self.probs * jnp.arange(self.probs.shape[-1])).sum(-1)

    def log_prob(self, readings: Array) -> Array:
        """`(states, series)` log likelihoods. A missing feature adds nothing."""
        codes = jnp.nan_to_num(readings).astype(int)[:, None]
        terms = jnp.take_along_axis(safe_log(self.probs).swapaxes(0, 1), codes, axis=-1)
        return total(jnp.where(jnp.isnan(readings)[:, None], 0, terms))

    def statistics(self, readings: Array, probs: Array) -> Array:
        """Expected counts, shaped like `probs`."""
        matches = readings[..., None] == jnp.arange(self.probs.shape[-1])
        return jnp.einsum("ks,fsc->kfc", probs, matches, precision="highest")

    def refit(self, statistics: Array, min_variance: Array) -> Self:
        """The M step. A probability stays above 0, so that no later code is impossible."""
        counts = statistics + _UNVISITED
        return self.replace(probs=counts / counts.sum(-1, keepdims=True))

    def sample(self, key: Array, states: Array) -> Array:
        """Readings `(..., features)` for `states` `(...)`."""
        return jax.random.categorical(key, jnp.log(self.probs)[states])


type Continuous = Gaussian | FullGaussian | StudentT
type Emission = Continuous | Poisson | Categorical


def _errors(readings: Array, means: Array) -> Array:
    return jnp.where(jnp.isnan(readings), 0, readings)[:, None] - means.T[..., None]
