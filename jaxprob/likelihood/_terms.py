"""Checked log probabilities, one for each row, and the weights that total them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jax.scipy.stats import norm

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, library, require, require_finite
from jaxprob._kernel import kernel
from jaxprob._weights import check_weights, on_host

_STIRLING_FROM = 12


def observations(data: ArrayLike, name: str = "data") -> tuple[AnyArray, Array | bool]:
    """Finite `(n,)` floats, and whether they are."""
    values = on_host(as_floats(data, name, ndim=1))
    return values, require_finite(values, name)


def counts(data: ArrayLike, name: str = "data") -> tuple[AnyArray, Array | bool]:
    """Like `observations`, for whole numbers from zero up."""
    values, ok = observations(data, name)
    whole = (values >= 0) & (values == values.round())
    return values, ok & require(whole, f"{name} must be whole numbers, not negative")


def parameter(values: ArrayLike, name: str, data: AnyArray) -> tuple[AnyArray, Array | bool]:
    """One finite value for all rows, or one for each."""
    array = on_host(as_floats(values, name))
    if array.shape not in ((), data.shape):
        raise ValueError(f"{name} must be a number or have shape {data.shape}; got {array.shape}")
    return array, require_finite(array, name)


def standardise(
    data: ArrayLike, centre: ArrayLike, spread: ArrayLike, names: tuple[str, str, str]
) -> tuple[AnyArray, AnyArray, Array | bool]:
    """The data in units of the spread, and that spread. JAX has not yet rounded a large offset."""
    values, ok = observations(data, names[0])
    location, location_ok = parameter(centre, names[1], values)
    scale, scale_ok = parameter(spread, names[2], values)
    ok &= location_ok & scale_ok & require(scale > 0, f"{names[2]} must be positive")
    return (values - location) / scale, scale, ok


def frequencies(weights: ArrayLike | None, count: int) -> tuple[AnyArray | None, Array | bool]:
    """Weights as they were given: in a likelihood, a weight of 2 is the row seen twice."""
    _, ok = check_weights(weights, count)
    return None if weights is None else on_host(as_floats(weights, "weights")), ok


@kernel(counts="weights")
def total(terms: Array, weights: Array | None) -> Array:
    """The weighted sum, in which a row of weight zero counts for nothing, even if infinite."""
    if weights is None:
        return terms.sum()
    return (weights.astype(terms.dtype) * jnp.where(weights > 0, terms, 0)).sum()


def bernoulli_terms(outcomes: AnyArray, prob: AnyArray) -> AnyArray:
    """Taken in the data's namespace, where 1e-60 is not yet 0. Gradients are finite at 0 and 1."""
    happened, xp = outcomes == 1, library(outcomes, prob)
    with np.errstate(divide="ignore"):
        terms: AnyArray = xp.log(xp.where(happened, prob, 1)) + xp.log1p(
            -xp.where(happened, 0, prob)
        )
    return terms


@kernel(row_axis=0, interim=True)
def normal_terms(z: Array, std: Array) -> Array:
    """The log densities at `z` standard deviations from the mean."""
    return norm.logpdf(z) - jnp.log(std)


@jax.jit
def poisson_terms(count: Array, rate: Array) -> Array:
    """Written about the peak for large counts, where the textbook's three terms cancel."""
    direct = count * jnp.log(jnp.where(count > 0, rate, 1)) - rate - gammaln(count + 1)
    large = jnp.maximum(count, _STIRLING_FROM)
    excess = (rate - large) / large
    near = (count >= _STIRLING_FROM) & (excess > -0.9)
    excess = jnp.where(near, excess, 0)
    peak = -0.5 * jnp.log(2 * jnp.pi * large) - _stirling_remainder(large)
    return jnp.where(near, peak - large * (excess - jnp.log1p(excess)), direct)


def _stirling_remainder(count: Array) -> Array:
    square = 1 / count**2
    return (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / count
