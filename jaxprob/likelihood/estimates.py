"""Maximum-likelihood estimates in closed form, from `(n,)` data.

`weights` count how often each row was seen. Standard errors are the large-sample ones: for a rate
near 0 or 1, use `bootstrap.proportion_interval`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlogy

import jaxprob.likelihood._terms as _terms
from jaxprob._arrays import ArrayLike, nan_unless, require, require_codes
from jaxprob._datasets import at_needed_precision
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._record import Record
from jaxprob._select import least_float, select
from jaxprob._weights import bin_sums, or_ones, total_weight, weighted_mean


class BernoulliFit(Record):
    """The share of ones, its standard error, and the log likelihood there."""

    prob: Array
    std_error: Array
    log_likelihood: Array


class CategoricalFit(Record):
    """Each class's share, their standard errors, and the log likelihood there."""

    probs: Array
    std_errors: Array
    log_likelihood: Array


class NormalFit(Record):
    """The mean, with its standard error, and both variances.

    `variance` divides by `n` and maximises the likelihood. `unbiased_variance` divides by `n - 1`,
    and sets `std_error`; both are NaN for one row. Equal rows have an infinite log likelihood.
    """

    mean: Array
    variance: Array
    unbiased_variance: Array
    std_error: Array
    log_likelihood: Array


class PoissonFit(Record):
    """Events for each unit of exposure, its standard error, and the log likelihood there."""

    rate: Array
    std_error: Array
    log_likelihood: Array


class LaplaceFit(Record):
    """The median, the mean distance from it, the standard error of either, and the likelihood."""

    location: Array
    scale: Array
    std_error: Array
    log_likelihood: Array


@entry
def fit_bernoulli(data: ArrayLike, *, weights: ArrayLike | None = None) -> BernoulliFit:
    """Estimate the chance of a one from zeros and ones."""
    both = fit_categorical(data, 2, weights=weights)
    return BernoulliFit(both.probs[1], both.std_errors[1], both.log_likelihood)


@entry
def fit_categorical(
    data: ArrayLike, num_classes: int, *, weights: ArrayLike | None = None
) -> CategoricalFit:
    """Estimate the chance of each class number. `num_classes` is static: some may be unseen."""
    codes, ok = _terms.observations(data)
    ok &= require_codes(codes, "data", num_classes)
    w, weights_ok = _terms.frequencies(weights, len(codes))
    return nan_unless(ok & weights_ok, _categorical(codes, w, num_classes=num_classes))


@entry
def fit_normal(data: ArrayLike, *, weights: ArrayLike | None = None) -> NormalFit:
    """Estimate a mean and a variance.

    Examples:
        >>> fitted = fit_normal([4.1, 5.3, 4.8, 6.2, 5.1])
        >>> print(f"{fitted.mean:.3f} {fitted.variance:.3f} {fitted.unbiased_variance:.3f}")
        5.100 0.468 0.585
    """
    return _fit_location(_normal, data, weights)


@entry
def fit_laplace(data: ArrayLike, *, weights: ArrayLike | None = None) -> LaplaceFit:
    """Estimate a median and a scale. Where a range of medians is as likely, this is its middle."""
    return _fit_location(_laplace, data, weights)


@entry
def fit_poisson(
    data: ArrayLike, *, exposure: ArrayLike = 1.0, weights: ArrayLike | None = None
) -> PoissonFit:
    """Estimate a rate from counts, each seen over a positive `exposure` such as hours of use."""
    observed, ok = _terms.counts(data)
    exposed, exposure_ok = _terms.parameter(exposure, "exposure", observed)
    w, weights_ok = _terms.frequencies(weights, len(observed))
    ok &= exposure_ok & weights_ok & require(exposed > 0, "exposure must be positive")
    return nan_unless(ok, _poisson(observed, exposed, w))


def _fit_location[T](estimate: Callable[..., T], data: ArrayLike, weights: ArrayLike | None) -> T:
    values, ok = _terms.observations(data)
    w, weights_ok = _terms.frequencies(weights, len(values))
    return nan_unless(ok & weights_ok, at_needed_precision(estimate, values, w))


@kernel("num_classes", counts="weights")
def _categorical(codes: Array, weights: Array | None, *, num_classes: int) -> CategoricalFit:
    seen = bin_sums(or_ones(weights, codes), codes.astype(jnp.int32), num_classes)
    probs = seen / seen.sum()
    errors = jnp.sqrt(probs * (1 - probs) / seen.sum())
    return CategoricalFit(probs, errors, xlogy(seen, probs).sum())


@kernel(counts="weights")
def _normal(values: Array, weights: Array | None) -> NormalFit:
    count, rough = total_weight(weights, values), weighted_mean(values, weights)
    mean = rough + weighted_mean(values - rough, weights)
    variance = weighted_mean((values - mean) ** 2, weights)
    unbiased = jnp.where(count > 1, variance * count / (count - 1), jnp.nan)
    peak = -count / 2 * (jnp.log(2 * jnp.pi * variance) + 1)
    return NormalFit(mean, variance, unbiased, jnp.sqrt(unbiased / count), peak)


@kernel(counts="weights")
def _laplace(values: Array, weights: Array | None) -> LaplaceFit:
    count, median = total_weight(weights, values), _middles(values, weights).mean()
    scale = weighted_mean(jnp.abs(values - median), weights)
    return LaplaceFit(median, scale, scale / jnp.sqrt(count), -count * (jnp.log(2 * scale) + 1))


def _middles(values: Array, weights: Array | None) -> Array:
    """The lowest and the highest median, found without sorting."""
    if weights is None:
        ranks = jnp.array([len(values) + 1, len(values) + 2], jnp.int32) // 2
        middles: Array = jax.lax.map(lambda rank: select([values], rank), ranks)
        return middles

    def nearest(ordered: Array) -> Array:
        known, mass = jax.lax.stop_gradient((ordered, or_ones(weights, values)))
        edge = least_float(lambda x: jnp.where(known <= x, mass, -mass).sum() >= 0, values.dtype)
        return jnp.where((ordered <= edge) & (mass > 0), ordered, -jnp.inf).max()

    lowest, negated = jax.lax.map(nearest, jnp.stack([values, -values]))
    return jnp.stack([lowest, -negated])


@kernel(counts="weights")
def _poisson(observed: Array, exposure: Array, weights: Array | None) -> PoissonFit:
    exposed = _terms.total(jnp.broadcast_to(exposure, observed.shape), weights)
    rate = _terms.total(observed, weights) / exposed
    peak = _terms.total(_terms.poisson_terms(observed, rate * exposure), weights)
    return PoissonFit(rate, jnp.sqrt(rate / exposed), peak)
