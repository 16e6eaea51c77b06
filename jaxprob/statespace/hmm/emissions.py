"""What each hidden state emits. A step of readings is `(features, series)`, NaN where missing."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxprob._record import Record
from jaxprob.statespace.hmm.chains import total


class Gaussian(Record):
    """Independent normal features. Both fields are `(states, features)`."""

    means: Array
    variances: Array

    def log_prob(self, readings: Array) -> Array:
        """`(states, series)` log likelihoods. A missing feature adds nothing."""
        seen, errors = ~jnp.isnan(readings)[:, None], self._errors(readings)
        variances = self.variances.T[..., None]
        terms = errors**2 * (-0.5 / variances) - 0.5 * jnp.log(2 * math.pi * variances)
        return total(jnp.where(seen, terms, 0))

    def statistics(self, readings: Array, probs: Array) -> tuple[Array, Array, Array]:
        """Weighted moments about the current means, which keeps narrow states accurate."""
        weights = jnp.where(jnp.isnan(readings)[:, None], 0, probs)
        errors = self._errors(readings)
        return weights, weights * errors, weights * errors**2

    def refit(self, statistics: tuple[Array, Array, Array], min_variance: float) -> Self:
        """The M step. A state that saw nothing keeps its parameters."""
        weight, first, second = (moment.sum(-1).T for moment in statistics)
        visited = weight > 1e-6
        shift, spread = (jnp.where(visited, m / weight, 0) for m in (first, second))
        variances = jnp.where(visited, jnp.maximum(spread - shift**2, min_variance), self.variances)
        return self.replace(means=self.means + shift, variances=variances)

    def _errors(self, readings: Array) -> Array:
        return jnp.where(jnp.isnan(readings), 0, readings)[:, None] - self.means.T[..., None]
