"""Sample weights, and sums that stay accurate in float32.

Weights are relative: scaling them changes nothing, and zero drops a row.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, is_traced, nan_unless, require
from jaxprob._blocks import on_device
from jaxprob._kernel import kernel


def on_host(values: AnyArray) -> AnyArray:
    """View known values as NumPy, where checking them compiles nothing."""
    return values if is_traced(values) else np.asarray(values)


def check_weights(weights: ArrayLike | None, count: int) -> tuple[AnyArray | None, Array | bool]:
    """Return weights for `count` rows, scaled to a largest of 1, and whether they are valid."""
    if count == 0:
        raise ValueError("there are no rows")
    if weights is None:
        return None, True
    w = on_host(as_floats(weights, "weights"))
    if w.shape != (count,):
        raise ValueError(f"weights must have shape ({count},), one for each row; got {w.shape}")
    ok = require((w >= 0) & (w < np.inf), "weights must be finite and not negative")
    ok &= require(w.max() > 0, "weights must not all be zero")
    return w / w.max(), ok


def or_ones(weights: AnyArray | None, like: AnyArray) -> Array:
    """One weight for each row of `like`, in its dtype."""
    dtype = jnp.result_type(like)
    return jnp.ones(len(like), dtype) if weights is None else jnp.asarray(weights, dtype)


def total_weight(weights: Array | None, like: Array) -> Array:
    """The sum of `or_ones`."""
    return jnp.asarray(len(like), like.dtype) if weights is None else or_ones(weights, like).sum()


def as_counts(weights: Array) -> Array:
    """Scale weights to sum to Kish's effective number of rows, which sets what they can tell."""
    return weights * ratio(weights.sum(), jnp.square(weights).sum())


@kernel(counts="weights")
def weighted_mean(values: AnyArray, weights: AnyArray | None) -> Array:
    """The mean of `(n,)` values, in which a row of weight zero counts for nothing, even if inf."""
    if weights is None:
        return jnp.mean(values)
    w = or_ones(weights, values)
    return (w * jnp.where(w > 0, values, 0)).sum() / w.sum()


def reduce_rows(
    scores: AnyArray, weights: ArrayLike | None, per_row: bool, ok: Array | bool
) -> Array:
    """Return `(n,)` scores as they are or as their weighted mean, and as NaN unless `ok`."""
    w, weights_ok = check_weights(weights, len(scores))
    return nan_unless(ok & weights_ok, on_device(scores) if per_row else weighted_mean(scores, w))


def bin_sums(values: Array, bins: Array, num_bins: int) -> Array:
    """Sum `(n,)` values by bin, in blocks: one running total drifts by 5% over 5 million rows."""
    size = max(128, num_bins)
    cells = jnp.arange(len(values)) // size * num_bins + bins
    partial = jnp.zeros(-(-len(values) // size) * num_bins, values.dtype)
    partial = partial.at[cells].add(values, mode="drop", wrap_negative_indices=False)
    return partial.reshape(-1, num_bins).sum(axis=0)


def ratio(top: Array, bottom: Array) -> Array:
    """Divide, giving zero and a finite gradient where `bottom` is not positive."""
    return jnp.where(bottom > 0, top / jnp.where(bottom > 0, bottom, 1), 0)
