"""The algebra of a variational GP on inducing points.

With `L` the Cholesky factor of the inducing points' covariance, the function is `mean + a @ u` plus
a residual that the data do not touch, where `a = L^-1 k(inducing, x)` and `u` is standard normal.
Each row speaks of `u` through a site: a normal stand-in for its likelihood, which has the same
slopes in the row's latent mean and variance (Khan and Lin, 2017).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxprob.gp._gaussian import cholesky, whiten
from jaxprob.gp._kernel import Kernel
from jaxprob.gp._likelihoods import Likelihood

_DRAWS = 24
"""Inducing points are chosen in this many turns."""


class Rows(NamedTuple):
    """Clean data. `noise` is a factor on the likelihood's, for each row."""

    x: Any
    y: Any
    mask: Any
    noise: Any


class Model(NamedTuple):
    """All the hyperparameters."""

    kernel: Kernel
    likelihood: Likelihood
    mean: Array

    def likelihood_of(self, rows: Rows) -> Likelihood:
        """The likelihood, with each row's own noise."""
        noise = self.likelihood.noise
        return self.likelihood.replace(noise=None if noise is None else noise * rows.noise)


class Marginals(NamedTuple):
    """The latent mean and variance at each row."""

    mean: Array
    variance: Array

    def towards(self, target: "Marginals", share: Array | float, longest: float) -> "Marginals":
        """Go a `share` of the way, moving no mean by more than `longest`."""
        move = jnp.clip(share * (target.mean - self.mean), -longest, longest)
        return Marginals(
            self.mean + move, self.variance + share * (target.variance - self.variance)
        )


class Projection(NamedTuple):
    """`(m, n)` loadings of the rows on `u`, and the `(n,)` prior variance that these leave out."""

    loadings: Array
    residual: Array


class Sites(NamedTuple):
    """Each row's stand-in, `shift * g - precision * g^2 / 2`, in `g = f - mean`."""

    precision: Array
    shift: Array


class Belief(NamedTuple):
    """A normal `u`: the Cholesky factor of its precision, and its mean."""

    factor: Array
    mean: Array

    def information(self) -> tuple[Array, Array]:
        """What `belief_from` made it of."""
        precision = self.factor @ self.factor.T
        return precision - jnp.eye(len(precision), dtype=precision.dtype), precision @ self.mean

    def amplified(self, amplitude: Array) -> "Belief":
        """The belief from the same sites, under a kernel that is `amplitude` times as large."""
        precision, shift = self.information()
        return belief_from(amplitude * precision, jnp.sqrt(amplitude) * shift)


def prior_factor(kernel: Kernel, inducing: Array) -> Array:
    """`L`, with jitter enough for repeated points."""
    covariance, limits = kernel.gram(inducing), np.finfo(inducing.dtype)
    jitter = float(limits.eps**0.5) * jnp.diagonal(covariance).mean() + float(limits.tiny)
    return cholesky(covariance + jitter * jnp.eye(len(inducing), dtype=inducing.dtype))


def inverse(factor: Array) -> Array:
    """Of a Cholesky factor. For many rows, a product with it is three times as fast as a solve."""
    return solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype), lower=True)


def project(kernel: Kernel, inducing: Array, factor: Array, x: Array) -> Projection:
    """Express the function at `x` by `u`."""
    loadings = inverse(factor) @ kernel.cross(inducing, x)
    residual = kernel.diagonal(x) - jnp.sum(loadings**2, axis=0)
    return Projection(loadings, jnp.maximum(residual, float(np.finfo(x.dtype).tiny) ** 0.5))


def sites_at(model: Model, rows: Rows, marginals: Marginals) -> Sites:
    """The sites that match the likelihood's slopes at `marginals`."""
    slopes = jax.grad(lambda at: expected_log_likelihood(model, rows, at))(marginals)
    precision = jnp.maximum(-2 * slopes.variance, 0)
    return Sites(precision, slopes.mean + precision * (marginals.mean - model.mean))


def expected_log_likelihood(model: Model, rows: Rows, marginals: Marginals) -> Array:
    """Summed over the rows that count."""
    return jnp.sum(model.likelihood_of(rows).bound(rows.y, *marginals), where=rows.mask)


def information(projection: Projection, sites: Sites) -> tuple[Array, Array]:
    """What the rows add to the precision of `u`, and to its precision times its mean."""
    loadings = projection.loadings
    return (loadings * sites.precision) @ loadings.T, loadings @ sites.shift


def belief_from(precision: Array, shift: Array) -> Belief:
    """The posterior of `u`, given all the rows' `information`."""
    # Rounding in the sum must not outweigh the prior's share of the diagonal.
    rounding = 8 * float(np.finfo(shift.dtype).eps) * jnp.diagonal(precision)
    factor = cholesky(precision + jnp.diag(1 + rounding))
    return Belief(factor, solve_triangular(factor, whiten(factor, shift), lower=True, trans=1))


def marginals_under(belief: Belief, projection: Projection, mean: Array) -> Marginals:
    """What `belief` says of each row."""
    explained = jnp.sum((inverse(belief.factor) @ projection.loadings) ** 2, axis=0)
    return Marginals(mean + belief.mean @ projection.loadings, explained + projection.residual)


def update(
    model: Model, rows: Rows, projection: Projection, marginals: Marginals
) -> tuple[Array, Marginals]:
    """One natural-gradient step from `marginals`: the evidence lower bound, and the new ones."""
    sites = sites_at(model, rows, marginals)
    belief = belief_from(*information(projection, sites))
    new = marginals_under(belief, projection, model.mean)
    shrinkage = jnp.sum(sites.precision * (new.variance - projection.residual))
    log_determinant = 2 * jnp.sum(jnp.log(jnp.diagonal(belief.factor)))
    divergence = (jnp.sum(belief.mean**2) + log_determinant - shrinkage) / 2
    return expected_log_likelihood(model, rows, new) - divergence, new


def choose_inducing(kernel: Kernel, rows: Rows, count: int) -> Array:
    """`count` of the rows' inputs, by randomly pivoted Cholesky (Chen et al., 2022).

    They are drawn a few at a time, in proportion to the prior variance still unexplained.
    """
    x: Array = rows.x
    if count >= len(x):
        return x
    size = -(-count // _DRAWS)
    variances = jnp.where(rows.mask, kernel.diagonal(x), 0)
    limits = np.finfo(x.dtype)
    jitter = float(limits.eps**0.5) * variances.max() + float(limits.tiny)

    def add(state: tuple[Array, Array], turn: tuple[Array, Array]) -> tuple[Any, Array]:
        (columns, left), (index, draws) = state, turn
        shares = jnp.cumsum(left)
        picks = jnp.sum(shares[:-1] < draws[:, None] * shares[-1], axis=1)
        covariances = kernel.cross(x[picks], x) - columns[:, picks].T @ columns
        factor = cholesky(covariances[:, picks] + jitter * jnp.eye(size, dtype=x.dtype))
        new = jnp.nan_to_num(whiten(factor, covariances))
        left = jnp.maximum(left - jnp.sum(new**2, axis=0), 0).at[picks].set(0)
        return (jax.lax.dynamic_update_slice_in_dim(columns, new, index * size, 0), left), picks

    turns = -(-count // size)
    draws = (np.arange(size) + np.random.default_rng(0).random((turns, 1))) / size
    start = jnp.zeros((turns * size, len(x)), x.dtype), variances
    _, picks = jax.lax.scan(add, start, (jnp.arange(turns), jnp.asarray(draws, x.dtype)))
    return x[picks.ravel()[:count]]
