"""Covariances as weighted sums of outer products, after Bierman and Thornton's U-D filter.

Weights are only ever added, multiplied and divided, so a variance cannot turn negative, and a
vague prior does not swamp a precise reading. Small axes come first and series last.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.statespace._unrolled import barrier, sweep, total


class Factors(NamedTuple):
    """The sum over `k` of `weights[k] * outer(vectors[k], vectors[k])`."""

    vectors: Array  # (terms, size, series)
    weights: Array  # (terms, series)

    def covariance(self) -> Array:
        """`(size, size, series)`."""
        return total((self.weights[:, None] * self.vectors)[:, :, None] * self.vectors[:, None])

    def through(self, matrix: Array) -> "Factors":
        """The covariance of `matrix @ x`."""
        return Factors(jax.vmap(times, (None, 0))(matrix, self.vectors), self.weights)

    def plus(self, other: "Factors") -> "Factors":
        """The covariance of a sum of independent variables."""
        series = max(self.weights.shape[-1], other.weights.shape[-1])
        pairs = zip(self, other, strict=True)
        return Factors(*(jnp.concatenate([widen(a, series), widen(b, series)]) for a, b in pairs))


def widen(x: Array, series: int) -> Array:
    """Repeat along the last axis what all series share."""
    return jnp.broadcast_to(x, (*x.shape[:-1], series))


def times(matrix: Array, x: Array) -> Array:
    """`(rows, size, series)` times `(size, series)`."""
    return total(matrix.swapaxes(0, 1) * x[:, None])


def nonzero(x: Array) -> Array:
    """A safe divisor, for where the numerator is 0 whenever `x` is."""
    return jnp.where(x == 0, 1, x)


def factorise(covariance: Array) -> Factors:
    """From `(size, size, series)`, or `(size, series)` variances. It may be singular."""
    if covariance.ndim == 2:
        unit = jnp.eye(len(covariance), dtype=covariance.dtype)[..., None]
        return Factors(widen(unit, covariance.shape[-1]), covariance)

    def peel(rest: Array, j: Array) -> tuple[Array, Factors]:
        weight = jnp.maximum(rest[j, j], 0)
        vector = jnp.where(weight == 0, 0, rest[j] / nonzero(weight))
        return rest - vector[:, None] * rest[j], Factors(vector, weight)

    factors: Factors = sweep(peel, covariance, np.arange(len(covariance)), reverse=True)[1]
    return factors


def triangularise(
    factors: Factors, first: int = 0, floor: Array | None = None
) -> tuple[Factors, Factors]:
    """Gram-Schmidt: explain each variable, from the last down to `first`, by one term.

    A variable whose variance, given the later ones, is under its `floor` explains nothing.

    Returns:
        Those terms, and the covariance that is left given those variables.
    """

    def peel(vectors: Array, j: Array) -> tuple[Array, Factors]:
        row = total(vectors * (factors.weights * vectors[:, j])[:, None])
        row = row if floor is None else jnp.where(row[j] < floor[j], 0, row)
        vector = row / nonzero(row[j])
        return vectors - vector * vectors[:, j, None], Factors(vector, row[j])

    variables = np.arange(first, factors.vectors.shape[1])
    rest, terms = sweep(peel, factors.vectors, variables, reverse=True)
    return terms, Factors(rest, factors.weights)


def near_underflow(factors: Factors) -> Array:
    """For each variable, a variance too small to multiply or divide by in the next few steps."""
    tiny = float(np.finfo(factors.weights.dtype).tiny)
    variances = total(factors.weights[:, None] * factors.vectors**2)
    floor: Array = tiny ** (2 / 3) * variances + 1e6 * tiny
    return floor


def coefficients(triangular: Array, x: Array) -> Array:
    """How much of each of the `triangular` vectors makes up each of `x` `(count, size, series)`."""

    def peel(rest: Array, term: tuple[Array, Array]) -> tuple[Array, Array]:
        j, vector = term
        return rest - vector * rest[:, j, None], rest[:, j]

    x = widen(x, max(x.shape[-1], triangular.shape[-1]))
    amounts: Array = sweep(peel, x, (np.arange(len(triangular)), triangular), reverse=True)[1]
    return amounts


def observe(factors: Factors, row: Array, noise: Array) -> tuple[Factors, Array, Array]:
    """Condition on `row @ x` plus noise. Also return the gain, and that reading's variance."""

    def absorb(carry: tuple[Array, Array], term: Factors) -> tuple[tuple[Array, Array], Factors]:
        (shared, before), (vector, weight) = carry, term
        loading = total(row * vector)
        after = before + loading**2 * weight
        kept = Factors(
            vector - shared * (loading / nonzero(before)),
            weight * jnp.where(after == 0, 1, before / nonzero(after)),
        )
        carry = shared + vector * (loading * weight), after
        return barrier((carry, kept))

    start = jnp.zeros_like(factors.vectors[0]), widen(noise, factors.weights.shape[-1])
    (shared, variance), posterior = sweep(absorb, start, factors)
    return posterior, shared / nonzero(variance), variance
