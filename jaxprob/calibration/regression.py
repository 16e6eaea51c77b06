"""Scores and repairs for forecasts of a number.

Forecasts are `(n,)` means and standard deviations (one number may serve all rows), or `(n, m)`
samples. Differences from the `(n,)` targets are taken at the caller's precision, so a large offset
in NumPy float64 data is harmless. `weights` and `per_row` are as for `log_loss`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_floats,
    library,
    nan_unless,
    require,
    require_finite,
    same_shape,
)
from jaxprob._blocks import on_device
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._record import Record
from jaxprob._weights import on_host, reduce_rows
from jaxprob.likelihood._terms import normal_terms, standardise


@entry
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
    return -reduce_rows(normal_terms(z, scale), weights, per_row, ok)


@entry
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


@entry
def sample_crps(
    samples: ArrayLike,
    targets: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    per_row: bool = False,
) -> Array:
    """An unbiased ("fair") CRPS of the distribution that each row's samples were drawn from."""
    errors, ok = _sample_errors(samples, targets)
    # NumPy sorts rows several times as fast on CPU.
    return reduce_rows(_sorted_crps(library(errors).sort(errors, axis=1)), weights, per_row, ok)


@entry
def gaussian_pit(mean: ArrayLike, std: ArrayLike, targets: ArrayLike) -> Array:
    """The `(n,)` probabilities of falling below the targets: uniform for calibrated forecasts."""
    z, _, ok = _errors(mean, std, targets)
    return nan_unless(ok, _cdf(z))


@entry
def sample_pit(key: Array, samples: ArrayLike, targets: ArrayLike) -> Array:
    """Each target's rank among its samples, randomised to be exactly uniform, even for counts."""
    errors, ok = _sample_errors(samples, targets)
    below, tied = (errors < 0).sum(axis=1), (errors == 0).sum(axis=1)
    return nan_unless(ok, _ranks(below, tied, key=key, like=errors[0]))


@entry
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

    @entry
    def predict(self, std: ArrayLike) -> Array:
        """The repaired standard deviations."""
        spread = on_host(as_floats(std, "std"))
        ok = require(spread >= 0, "std must not be negative")
        return nan_unless(ok, on_device(on_host(self.scale) * spread))


@entry
def fit_variance(
    mean: ArrayLike, std: ArrayLike, targets: ArrayLike, *, weights: ArrayLike | None = None
) -> VarianceScaling:
    """Find the factor on `std` with the least `gaussian_nll`, on held-out data."""
    z, _, ok = _errors(mean, std, targets)
    return VarianceScaling(jnp.sqrt(reduce_rows(z * z, weights, False, ok)))


def _errors(
    mean: ArrayLike, std: ArrayLike, targets: ArrayLike
) -> tuple[AnyArray, AnyArray, Array | bool]:
    return standardise(targets, mean, std, ("targets", "mean", "std"))


def _sample_errors(samples: ArrayLike, targets: ArrayLike) -> tuple[AnyArray, Array | bool]:
    draws = on_host(as_floats(samples, "samples", ndim=2))
    y = on_host(as_floats(targets, "targets", ndim=1))
    if len(draws) != len(y) or draws.shape[1] == 0:
        raise ValueError(f"samples must be ({len(y)}, m), a row for each target; got {draws.shape}")
    ok = require_finite(draws, "samples") & require_finite(y, "targets")
    return draws - y[:, None], ok


_cdf = kernel(row_axis=0)(norm.cdf)


@kernel(row_axis=0)
def _ranks(below: Array, tied: Array, *, key: Array, like: Array) -> Array:
    jitter = jax.random.uniform(key, below.shape, like.dtype)
    return (jitter * (tied + 1) + below) / (len(like) + 1)


@kernel(row_axis=0, interim=True)
def _crps(z: Array, std: Array) -> Array:
    return std * (z * jax.lax.erf(z / 2**0.5) + 2 * norm.pdf(z) - float(np.pi**-0.5))


@kernel(row_axis=0, interim=True)
def _sorted_crps(errors: Array) -> Array:
    count = errors.shape[1]
    ranks = 2 * jnp.arange(count, dtype=errors.dtype) - (count - 1)
    return jnp.abs(errors).mean(axis=1) - (ranks * errors).sum(axis=1) / max(count * (count - 1), 1)
