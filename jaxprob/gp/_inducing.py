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


def prior_factor(kernel: Kernel, inducing: Array) -> Array:
    """`L`, with jitter enough for repeated points."""
    covariance, limits = kernel.gram(inducing), np.finfo(inducing.dtype)
    jitter = float(limits.eps**0.5) * jnp.diagonal(covariance).mean() + float(limits.tiny)
    return cholesky(covariance + jitter * jnp.eye(len(inducing), dtype=inducing.dtype))


def project(kernel: Kernel, inducing: Array, factor: Array, x: Array) -> Projection:
    """Express the function at `x` by `u`."""
    loadings = whiten(factor, kernel(inducing, x))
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
    explained = jnp.sum(whiten(belief.factor, projection.loadings) ** 2, axis=0)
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

    Each is drawn in proportion to the prior variance that those before it leave unexplained.
    """
    x: Array = rows.x
    if count >= len(x):
        return x
    tiny = float(np.finfo(x.dtype).tiny)

    def add(columns: Array, turn: tuple[Array, Array]) -> tuple[Array, Array]:
        # The last row of `columns` holds the variance that is left.
        (index, draw), left = turn, columns[-1]
        shares = jnp.cumsum(left)
        pick = jnp.minimum(jnp.sum(shares < draw * shares[-1]), len(x) - 1)
        covariances = kernel(x, x[pick][None])[:, 0] - columns[:-1, pick] @ columns[:-1]
        column = covariances * jax.lax.rsqrt(left[pick] + floor + tiny)
        left = jnp.maximum(left - column**2, 0).at[pick].set(0)
        return columns.at[index].set(column).at[-1].set(left), pick

    variances = jnp.where(rows.mask, kernel.diagonal(x), 0)
    floor = float(np.finfo(x.dtype).eps ** 0.5) * variances.max()
    start = jnp.zeros((count + 1, len(x)), x.dtype).at[-1].set(variances)
    draws = np.random.default_rng(0).random(count).astype(x.dtype)
    return x[jax.lax.scan(add, start, (jnp.arange(count), draws))[1]]
