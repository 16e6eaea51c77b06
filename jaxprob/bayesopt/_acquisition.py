"""Pure acquisition functions. The objective is minimised."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxprob import gp
from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_floats,
    library,
    nan_unless,
    require,
    require_finite,
)
from jaxprob._blocks import on_device
from jaxprob._datasets import needs_float64
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._optimize import minimize
from jaxprob._record import Record
from jaxprob._traced import Traced, trace
from jaxprob._weights import on_host


@entry
def expected_improvement(mean: ArrayLike, std: ArrayLike, best: ArrayLike) -> Array:
    """How far below `best` a normal outcome is expected to fall, counting zero when it is above.

    Arguments are scalars or share one shape. `std` may be zero.

    Examples:
        >>> round(float(expected_improvement(0.0, 1.0, 0.0)), 4)
        0.3989
    """
    return _improvement(mean, std, best, log=False)


@entry
def log_expected_improvement(mean: ArrayLike, std: ArrayLike, best: ArrayLike) -> Array:
    """The log of `expected_improvement`, with an accurate value and gradient far into the tail.

    Examples:
        >>> round(float(log_expected_improvement(40.0, 1.0, 0.0)), 2)
        -808.3
    """
    return _improvement(mean, std, best, log=True)


@entry
def lower_confidence_bound(mean: ArrayLike, std: ArrayLike, kappa: ArrayLike = 2.0) -> Array:
    """`mean - kappa * std`, an optimistic outcome. Unlike the others, lower is more promising."""
    (mean, std, kappa), ok = _checked(mean=mean, std=std, kappa=kappa)
    bound: Any = mean - kappa * std
    # Float32 could round every bound to one number, so such bounds stay NumPy.
    return nan_unless(ok, bound if needs_float64(bound) else on_device(bound))


@entry
def thompson_sample(key: Array, posterior: gp.Posterior) -> Callable[[Array], Array]:
    """Draw an acquisition function: minus one plausible objective, of `(m, d)` points."""
    return Partial(_negated, posterior.sample_path(key))  # type: ignore[no-untyped-call]


def _negated(path: gp.Path, x: Array) -> Array:
    return -path(x)


class Maximum(Record):
    """The best `(d,)` point found, and the acquisition's value there."""

    x: Array
    value: Array


@entry
def maximize_acquisition(
    key: Array,
    acquisition: Callable[[Array], Array],
    low: ArrayLike,
    high: ArrayLike,
    *,
    num_candidates: int = 512,
    num_restarts: int = 8,
    max_evals: int = 50,
) -> Maximum:
    """Maximise a differentiable function in a box, by L-BFGS from the best of random points.

    Args:
        key: Draws the candidates.
        acquisition: Maps `(m, d)` points to `(m,)` values. A new model of the same size
            compiles nothing.
        low: `(d,)` lower bounds.
        high: `(d,)` upper bounds.
        num_candidates: Static. The best in each of `num_restarts` groups is a start.
        num_restarts: Static.
        max_evals: Evaluations of the gradient for each start.
    """
    (low, high), ok = _checked(low=as_floats(low, "low", ndim=1), high=high)
    ok &= require(low <= high, "low must not exceed high")
    if not 1 <= num_restarts <= num_candidates:
        raise ValueError(f"num_restarts must be from 1 to num_candidates; got {num_restarts}")
    group = np.zeros((num_candidates // num_restarts, len(low)), jnp.result_type(high - low))
    of_group, of_point = (
        trace(acquisition, group),
        trace(acquisition, group[:1], differentiated=True),
    )
    sizes = num_restarts, len(group)
    found: Maximum = _maximize(key, of_group, of_point, low, high - low, sizes, max_evals)
    return nan_unless(ok, found)


@jax.jit(static_argnames="sizes")
def _maximize(
    key: Array,
    of_group: Traced,
    of_point: Traced,
    origin: Array,
    span: Array,
    sizes: tuple[int, int],
    max_evals: int,
) -> Maximum:
    groups = jax.random.uniform(key, (*sizes, len(origin)), span.dtype)

    def search(candidates: Array) -> Maximum:
        def score(unit: Array) -> Any:
            return of_point(origin + unit * span)

        start = candidates[jnp.nanargmax(of_group(origin + candidates * span))]
        return climb(score, start, jnp.zeros_like(span), jnp.ones_like(span), max_evals)

    found = jax.vmap(search)(groups)
    best = jnp.nanargmax(found.value)
    return Maximum(origin + found.x[best] * span, found.value[best])


def climb(
    score: Callable[[Array], Array], start: Array, low: Array, high: Array, max_evals: int
) -> Maximum:
    """Follow the gradient of `score` from one start, within bounds of about unit width."""
    reach = 0.05  # The longest first step.
    found = minimize(
        lambda z: -score(reach * z[None])[0],
        start / reach,
        bounds=(low / reach, high / reach),
        tol=1e-5,
        max_evals=max_evals,
    )
    return Maximum(jnp.clip(reach * found.params, low, high), -found.value)


def log_improvement(gain: Array, std: Array) -> Array:
    """`log E[max(gain + std * normal, 0)]` for positive `std`, unchecked."""
    return jnp.log(std) + _log_unit_improvement(gain / std)


@jax.custom_jvp
def _log_unit_improvement(z: Array) -> Array:
    return _with_slope(z)[0]


@_log_unit_improvement.defjvp
def _log_unit_improvement_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value, slope = _with_slope(primals[0])
    return value, slope * tangents[0]


def _with_slope(z: Array) -> tuple[Array, Array]:
    """`log(pdf(z) + z cdf(z))` and its derivative."""
    switch, depth = (-15, 8) if z.dtype == jnp.float64 else (-3, 14)
    near, far = jnp.maximum(z, switch), -jnp.minimum(z, switch)
    cdf = jax.lax.erfc(-near / math.sqrt(2)) / 2
    direct = jnp.exp(-(near**2) / 2) / math.sqrt(2 * math.pi) + near * cdf
    # In the tail those two terms cancel. Laplace's continued fraction for cdf / pdf does not.
    slope = far
    for k in range(depth, 1, -1):
        slope = far + k / slope
    tail = -(far**2) / 2 - math.log(2 * math.pi) / 2 - jnp.log(far * slope + 1)
    return jnp.where(z > switch, jnp.log(direct), tail), jnp.where(z > switch, cdf / direct, slope)


def _improvement(mean: ArrayLike, std: ArrayLike, best: ArrayLike, *, log: bool) -> Array:
    (mean, std, best), ok = _checked(mean=mean, std=std, best=best)
    # Subtracted before JAX rounds to float32, so that a large common offset does no harm.
    gain, spread = library(mean, std, best).broadcast_arrays(best - mean, std)
    return nan_unless(ok, _improvement_or_gain(gain, spread, log=log))


@kernel("log", row_axis=0)
def _improvement_or_gain(gain: Array, std: Array, *, log: bool) -> Array:
    certain = std <= float(np.finfo(jnp.result_type(gain, std)).tiny) ** 0.4 * jnp.abs(gain)
    gains = certain & (gain > 0)
    log_gain = jnp.where(gains, jnp.log(jnp.where(gains, gain, 1)), -jnp.inf)
    score = jnp.where(certain, log_gain, log_improvement(gain, jnp.where(certain, 1, std)))
    return score if log else jnp.exp(score)


def _checked(**values: ArrayLike) -> tuple[list[AnyArray], Array | bool]:
    arrays = {name: on_host(as_floats(value, name)) for name, value in values.items()}
    if len({array.shape for array in arrays.values()} - {()}) > 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"arguments must be scalars or share one shape; got {shapes}")
    ok = require(arrays.get("std", 0) >= 0, "std must not be negative or NaN")
    for name, array in arrays.items():
        ok &= require_finite(array, name)
    return list(arrays.values()), ok
