"""Maximum likelihood for any smooth model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

import jaxprob.likelihood._terms as _terms
from jaxprob._arrays import ArrayLike, is_traced, nan_unless, require
from jaxprob._datasets import as_tree, at_needed_precision
from jaxprob._entry import entry
from jaxprob._optimize import newton
from jaxprob._precision import exact_products
from jaxprob._record import Record
from jaxprob._traced import Traced, in_order, trace

MAX_PARAMS = 2000


class Fit(Record):
    """A maximum-likelihood estimate.

    Attributes:
        params: In the structure of the start.
        std_errors: Likewise, from the observed information. NaN unless `converged`.
        covariance: `(p, p)`, in the order of `jax.flatten_util.ravel_pytree(params)`.
        log_likelihood: The total at `params`.
        converged: A peak was found. False if the steps ran out, if the data cannot tell some
            parameters apart, or if the likelihood rises for ever, as for separable classes.
        num_iters: The Newton steps taken.
    """

    params: Any
    std_errors: Any
    covariance: Array
    log_likelihood: Array
    converged: Array
    num_iters: Array


@entry
def fit(
    log_likelihood: Callable[[Any, Any], Array],
    start: Any,
    data: Any,
    *,
    weights: ArrayLike | None = None,
    max_iters: int = 200,
) -> Fit:
    """Maximise a twice-differentiable log likelihood by Newton's method, in any units.

    Args:
        log_likelihood: Maps `(params, data)` to one term for each row, or to their total. Where
            it is NaN, the search backs away.
        start: A pytree of up to 2,000 unconstrained numbers: fit the log of a positive one.
        data: Any pytree of arrays.
        weights: `(n,)` counts of how often each row was seen. They need terms for each row.
        max_iters: Static.

    Examples:
        >>> def waits(log_rate, hours):
        ...     return log_rate - jnp.exp(log_rate) * hours
        >>> fitted = fit(waits, 0.0, [1.0, 2.0, 4.0, 9.0])
        >>> print(f"{jnp.exp(fitted.params):.3f} {fitted.std_errors:.3f} {fitted.converged}")
        0.250 0.500 True
    """
    first, rows = as_tree(start, "start"), as_tree(data, "data")
    size = sum(leaf.size for leaf in jax.tree.leaves(first))
    if not 0 < size <= MAX_PARAMS:
        raise ValueError(f"start must hold 1 to {MAX_PARAMS} parameters; got {size}")
    w, ok = (None, True) if weights is None else _terms.frequencies(weights, np.size(weights))

    def terms(*args: Any) -> Array:
        return jnp.asarray(log_likelihood(*in_order(args, (start, data))))

    search = partial(_search, terms, max_iters)
    fitted: Fit = at_needed_precision(search, first, rows, w)
    if not is_traced(fitted) and not np.isfinite(float(fitted.log_likelihood)):
        for leaf in jax.tree.leaves(rows):
            require(np.isfinite(leaf), "the log likelihood is not finite, and neither are the data")
        raise ValueError("the log likelihood and its derivatives must be finite at start")
    return nan_unless(ok & jnp.isfinite(fitted.log_likelihood) if is_traced(fitted) else ok, fitted)


@exact_products
def _search(
    log_likelihood: Callable[[Any, Any], Array],
    max_iters: int,
    start: Any,
    data: Any,
    weights: Array | None,
) -> Fit:
    start = jax.tree.map(lambda leaf: leaf.astype(float), start)
    terms = trace(log_likelihood, start, data, differentiated=True)
    fitted: Fit = _maximise(terms, max_iters, start, data, weights)
    return fitted


@partial(jax.jit, static_argnames="max_iters")
def _maximise(
    log_likelihood: Traced, max_iters: int, start: Any, data: Any, weights: Array | None
) -> Fit:
    first, unravel = ravel_pytree(start)

    def loss(flat: Array) -> Array:
        terms = log_likelihood(unravel(flat), data)
        if terms.ndim > 1 or (weights is not None and terms.shape != weights.shape):
            wanted = "(n,) terms or their total" if weights is None else f"{weights.shape} terms"
            raise ValueError(f"log_likelihood must return {wanted}; got shape {terms.shape}")
        summed: Array = _terms.total(terms, weights)
        return -summed.astype(flat.dtype)

    def derivatives(flat: Array) -> tuple[Array, Array, Array]:
        (value, gradient), along = jax.linearize(jax.value_and_grad(loss), flat)
        return value, gradient, jax.vmap(along)(jnp.eye(len(flat), dtype=flat.dtype))[1]

    found, hessian, step = newton(derivatives, first, max_iters=max_iters)
    scale = jax.lax.rsqrt(jnp.diag(hessian))
    curvatures, axes = jnp.linalg.eigh(scale[:, None] * hessian * scale)
    identified = curvatures[0] > 8 * np.finfo(first.dtype).eps * curvatures[-1]
    # One standard error past a peak the slope is 1. Towards an asymptote it stays near 0.
    onward = step * jax.lax.rsqrt(step @ hessian @ step)
    endless = jax.jvp(loss, (found.params + onward,), (onward,))[1] < 0.05
    converged = found.converged & identified & ~endless
    covariance = scale[:, None] * ((axes / curvatures) @ axes.T) * scale
    covariance = jnp.where(converged, covariance, jnp.nan)
    errors, peak = unravel(jnp.sqrt(jnp.diag(covariance))), -loss(found.params)
    peak = jnp.where(jnp.isfinite(found.value), peak, jnp.nan)
    return Fit(unravel(found.params), errors, covariance, peak, converged, found.num_iters)
