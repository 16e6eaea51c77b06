"""Log likelihoods of `(n,)` data. They are sums of logs, so they never underflow.

A parameter is one number, or one for each row. `weights` count how often each row was seen.
`per_row=True` returns the `(n,)` unweighted terms.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxprob.likelihood._terms as _terms
from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_floats,
    library,
    nan_unless,
    require,
    require_codes,
)
from jaxprob._blocks import on_device
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._probabilities import require_probs
from jaxprob._weights import on_host


@entry
def bernoulli(
    data: ArrayLike, prob: ArrayLike, *, weights: ArrayLike | None = None, per_row: bool = False
) -> Array:
    """The log likelihood of zeros and ones.

    Examples:
        >>> print(f"{jnp.exp(bernoulli([1] * 7 + [0] * 3, 0.7)):.6f}")
        0.002224
    """
    outcomes, ok = _terms.observations(data)
    p, _ = _terms.parameter(prob, "prob", outcomes)
    ok &= require_codes(outcomes, "data", 2) & require(
        (p >= 0) & (p <= 1), "prob must be in [0, 1]"
    )
    terms = _terms.bernoulli_terms(outcomes, p)
    return _report(terms, weights, per_row, ok)


@entry
def categorical(
    data: ArrayLike, probs: ArrayLike, *, weights: ArrayLike | None = None, per_row: bool = False
) -> Array:
    """The log likelihood of class numbers, given `(k,)` probabilities or `(n, k)`."""
    codes, ok = _terms.observations(data)
    p = on_host(as_floats(probs, "probs", ndim=(1, 2)))
    if p.shape[:-1] not in ((), codes.shape):
        raise ValueError(f"probs must be (k,) or ({len(codes)}, k); got {p.shape}")
    ok &= require_codes(codes, "data", p.shape[-1])
    ok &= require_probs(p if p.ndim == 2 else p[None])
    xp = library(codes, p)
    rows = (xp.arange(len(p)),) if p.ndim == 2 else ()
    with np.errstate(divide="ignore"):
        terms = xp.log(xp.asarray(p)[*rows, codes.astype(np.int32)].clip(0, 1))
    return _report(terms, weights, per_row, ok)


@entry
def normal(
    data: ArrayLike,
    mean: ArrayLike,
    std: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    per_row: bool = False,
) -> Array:
    """The log likelihood of a normal distribution.

    Examples:
        >>> print(f"{normal([4.1, 5.3, 4.8, 6.2, 5.1], 5.1, 1.0):.4f}")
        -5.7647
    """
    z, scale, ok = _terms.standardise(data, mean, std, ("data", "mean", "std"))
    return _report(_terms.normal_terms(z, scale), weights, per_row, ok)


@entry
def laplace(
    data: ArrayLike,
    location: ArrayLike,
    scale: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    per_row: bool = False,
) -> Array:
    """The log likelihood of a Laplace (double exponential) distribution."""
    z, spread, ok = _terms.standardise(data, location, scale, ("data", "location", "scale"))
    return _report(_laplace_terms(z, spread), weights, per_row, ok)


@entry
def poisson(
    data: ArrayLike, rate: ArrayLike, *, weights: ArrayLike | None = None, per_row: bool = False
) -> Array:
    """The log likelihood of counts. For unequal exposures, pass `rate * exposure`."""
    observed, ok = _terms.counts(data)
    expected, rate_ok = _terms.parameter(rate, "rate", observed)
    ok &= rate_ok & require(expected >= 0, "rate must not be negative")
    return _report(_poisson_terms(observed, expected), weights, per_row, ok)


_poisson_terms = kernel(row_axis=0, interim=True)(_terms.poisson_terms)


@kernel(row_axis=0, interim=True)
def _laplace_terms(z: Array, scale: Array) -> Array:
    return -jnp.abs(z) - jnp.log(2 * scale)


def _report(terms: AnyArray, weights: ArrayLike | None, per_row: bool, ok: Array | bool) -> Array:
    w, weights_ok = _terms.frequencies(weights, len(terms))
    return nan_unless(ok & weights_ok, on_device(terms) if per_row else _terms.total(terms, w))
