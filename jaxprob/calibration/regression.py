"""Scores and repairs for forecasts of a number.

Forecasts are `(n,)` means and standard deviations (one `std` may serve all rows), or `(n, m)`
samples. Differences from the `(n,)` targets are taken at the caller's precision, so a large offset
in NumPy float64 data is harmless. `weights` and `per_row` are as for `log_loss`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_floats,
    is_traced,
    nan_unless,
    require,
    require_finite,
    same_shape,
)
from jaxprob._record import Record
from jaxprob._weights import on_host, reduce_rows


class _Errors(NamedTuple):
    standardised: AnyArray
    std: AnyArray
    ok: Array | bool


def gaussian_nll(
    mean: ArrayLike,
    std: ArrayLike,
    targets: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    per_row: bool = False,
) -> Array:
    """The mean negative log density of the targets under normal forecasts, in nats."""
    z, scale, ok = _errors(mean, std, targets)
    return reduce_rows(_nll(z, scale), weights, per_row, ok)


def gaussian_crps(
    mean: ArrayLike,
    std: ArrayLike,
    targets: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    per_row: bool = False,
) -> Array:
    """The continuous ranked probability score of normal forecasts, in the targets' units.

    Examples:
        >>> print(f"{gaussian_crps([0.0], 1.0, [0.0]):.4f}")
        0.2337
    """
    z, scale, ok = _errors(mean, std, targets)
    return reduce_rows(_crps(z, scale), weights, per_row, ok)


def sample_crps(
    samples: ArrayLike,
    targets: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    per_row: bool = False,
) -> Array:
    """An unbiased ("fair") CRPS of the distribution that each row's samples were drawn from."""
    errors, ok = _sample_errors(samples, targets)
    xp = jnp if is_traced(errors) else np  # NumPy sorts rows several times as fast on CPU.
    return reduce_rows(_sorted_crps(xp.sort(errors, axis=1)), weights, per_row, ok)


def gaussian_pit(mean: ArrayLike, std: ArrayLike, targets: ArrayLike) -> Array:
    """The `(n,)` probabilities of falling below the targets: uniform for calibrated forecasts."""
    z, _, ok = _errors(mean, std, targets)
    return nan_unless(ok, norm.cdf(z))


def sample_pit(key: Array, samples: ArrayLike, targets: ArrayLike) -> Array:
    """Each target's rank among its samples, randomised to be exactly uniform, even for counts."""
    errors, ok = _sample_errors(samples, targets)
    below, tied = (errors < 0).sum(axis=1), (errors == 0).sum(axis=1)
    jitter = jax.random.uniform(key, below.shape, jnp.result_type(errors))
    return nan_unless(ok, (jitter * (tied + 1) + below) / (errors.shape[1] + 1))


def interval_coverage(
    lower: ArrayLike,
    upper: ArrayLike,
    targets: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    per_row: bool = False,
) -> Array:
    """The share of targets in `[lower, upper]`. Ends may be infinite; reversed ones are empty."""
    low, high = on_host(as_floats(lower, "lower")), on_host(as_floats(upper, "upper"))
    y = on_host(as_floats(targets, "targets", ndim=1))
    same_shape(lower=low, upper=high, targets=y)
    ok = require((low == low) & (high == high), "lower and upper must not be NaN")
    ok &= require_finite(y, "targets")
    return reduce_rows(((low <= y) & (y <= high)).astype(y.dtype), weights, per_row, ok)


class VarianceScaling(Record):
    """Multiplies every standard deviation by `scale`, and so every variance by its square."""

    scale: Array

    def predict(self, std: ArrayLike) -> Array:
        """The repaired standard deviations."""
        spread = as_floats(std, "std")
        return nan_unless(require(spread >= 0, "std must not be negative"), self.scale * spread)


def fit_variance(
    mean: ArrayLike, std: ArrayLike, targets: ArrayLike, *, weights: ArrayLike | None = None
) -> VarianceScaling:
    """Find the factor on `std` with the least `gaussian_nll`, on held-out data."""
    z, _, ok = _errors(mean, std, targets)
    return VarianceScaling(jnp.sqrt(reduce_rows(z * z, weights, False, ok)))


def _errors(mean: ArrayLike, std: ArrayLike, targets: ArrayLike) -> _Errors:
    centre, scale = on_host(as_floats(mean, "mean")), on_host(as_floats(std, "std"))
    y = on_host(as_floats(targets, "targets", ndim=1))
    same_shape(mean=centre, std=scale if scale.ndim else y, targets=y)
    ok = require_finite(centre, "mean") & require_finite(y, "targets")
    ok &= require((scale > 0) & (scale < np.inf), "std must be finite and positive")
    return _Errors((y - centre) / scale, scale, ok)


def _sample_errors(samples: ArrayLike, targets: ArrayLike) -> tuple[AnyArray, Array | bool]:
    draws = on_host(as_floats(samples, "samples", ndim=2))
    y = on_host(as_floats(targets, "targets", ndim=1))
    if len(draws) != len(y) or draws.shape[1] == 0:
        raise ValueError(f"samples must be ({len(y)}, m), a row for each target; got {draws.shape}")
    ok = require_finite(draws, "samples") & require_finite(y, "targets")
    return draws - y[:, None], ok


@jax.jit
def _nll(z: Array, std: Array) -> Array:
    return jnp.log(std) - norm.logpdf(z)


@jax.jit
def _crps(z: Array, std: Array) -> Array:
    return std * (z * jax.lax.erf(z / 2**0.5) + 2 * norm.pdf(z) - float(np.pi**-0.5))


@jax.jit
def _sorted_crps(errors: Array) -> Array:
    count = errors.shape[1]
    ranks = 2 * jnp.arange(count, dtype=errors.dtype) - (count - 1)
    return jnp.abs(errors).mean(axis=1) - (ranks * errors).sum(axis=1) / max(count * (count - 1), 1)
