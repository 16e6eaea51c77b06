"""How far a row lies from the training rows, in terms of how far the target may have moved.

Networks trained on the same rows level off alike beyond them, so their spread there is much
smaller than their error.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.distance import cdist

from jaxprob._arrays import Floats
from jaxprob._record import Record

_MOST_ANCHORS, _PROBE_ROWS, _ROWS_AT_ONCE = 1024, 256, 64

_LEAST_SLOPE = 0.1
"""What all columns together are granted, since one that seems idle may matter further out."""

_NEAR_SHARE = 0.95
"""The share of training rows that count as near another."""

_PAST_RANGE, _PAST_NEIGHBOURS = 1.5, 2.0
"""Standard deviations of error for a unit of distance, chosen on tables of scikit-learn's."""


class Support(Record):
    """Where the training rows lie, with each column stretched by its effect on the target.

    Attributes:
        slopes: `(columns,)` standard deviations of the target for one of each column.
        low: `(columns,)` the least stretched value, and `high` the greatest.
        anchors: `(rows, columns)` a sample of the distinct stretched rows.
        radius: The distance within which nearly every anchor has another.
    """

    slopes: Floats
    low: Floats
    high: Floats
    anchors: Floats
    radius: Floats


def fit_support(rng: np.random.Generator, z: Floats, mean: Callable[[Floats], Floats]) -> Support:
    """Describe `(n, columns)` standardised rows, given the fitted standardised `mean` of such."""
    rows, others = z[rng.integers(len(z), size=(2, _PROBE_ROWS))]
    fitted, columns = mean(rows), np.arange(z.shape[1])
    changes = [mean(np.where(columns == column, others, rows)) - fitted for column in columns]
    slopes = np.sqrt(np.mean(np.square(changes), axis=1) / 2 + _LEAST_SLOPE**2 / len(columns))
    stretched = z * slopes
    anchors = rng.permutation(np.unique(stretched, axis=0))[:_MOST_ANCHORS]
    distances = cdist(anchors, anchors)
    np.fill_diagonal(distances, distances.max())
    radius = np.quantile(distances.min(axis=1), _NEAR_SHARE)
    # Repeats bring every fit to one shape, so that they share a compiled program.
    anchors = np.resize(anchors, (_MOST_ANCHORS, len(columns)))
    return Support(slopes, stretched.min(axis=0), stretched.max(axis=0), anchors, radius)


@jax.jit
def extrapolation_variance(support: Support, z: Array) -> Array:
    """The `(n,)` variance to add for standardised rows. It is zero among the training rows."""

    def one(row: Array) -> Array:
        past_range = jnp.square(row - jnp.clip(row, support.low, support.high)).sum()
        nearest = jnp.square(row - support.anchors).sum(axis=1).min()
        past_neighbours = jnp.sqrt(jnp.maximum(nearest, support.radius**2 + 1e-30)) - support.radius
        return _PAST_RANGE**2 * past_range + (_PAST_NEIGHBOURS * past_neighbours) ** 2

    variances: Array = jax.lax.map(one, z * support.slopes, batch_size=_ROWS_AT_ONCE)
    return variances
