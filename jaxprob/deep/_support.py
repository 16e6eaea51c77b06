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

from jaxprob._arrays import Floats, padded_size
from jaxprob._record import Record

_MOST_ANCHORS, _PROBE_ROWS, _ROWS_AT_ONCE = 2048, 256, 64

_LEAST_SLOPE = 0.1
"""What all columns together are granted, since one that seems idle may matter further out."""

_NEAR_SHARE = 0.99
"""The share of training rows that count as near another."""

_MOST_REMOTE = 3.0
"""In radii. Held-out rows say nothing of how errors grow further out."""

_GROWTH = 2.0
"""Standard deviations of error for each unit of distance beyond the training rows."""


class Support(Record):
    """Where the training rows lie, with each column stretched by its effect on the target.

    Attributes:
        slopes: `(columns,)` standard deviations of the target for one of each column.
        low: `(columns,)` the least stretched value, and `high` the greatest.
        anchors: `(rows, columns)` the stretched rows, or a sample of them.
        radius: The distance within which nearly every anchor has a different one.
    """

    slopes: Floats
    low: Floats
    high: Floats
    anchors: Floats
    radius: Floats


def fit_support(
    rng: np.random.Generator, z: Floats, folds: Floats, mean: Callable[[Floats], Floats]
) -> tuple[Support, Floats]:
    """Describe the training rows.

    Args:
        rng: Draws samples of the rows.
        z: `(n, columns)` standardised rows.
        folds: `(folds, rows a fold)` those that each fold held out.
        mean: The fitted standardised mean of such rows.

    Returns:
        The support, and each held-out row's remoteness from the rows outside its fold.
    """
    slopes = _slopes(rng, z, mean)
    stretched, picked = z * slopes, rng.permutation(len(z))[:_MOST_ANCHORS]
    anchors = stretched[picked]
    gaps = cdist(anchors, anchors)
    radius = np.quantile(np.where(gaps > 0, gaps, gaps.max() or 1).min(axis=1), _NEAR_SHARE)
    nearest = [cdist(stretched[rows], anchors[~np.isin(picked, rows)]).min(1) for rows in folds]
    # With repeats, tables of nearby sizes share a compiled program.
    anchors = np.resize(anchors, (padded_size(len(anchors)), len(slopes)))
    support = Support(slopes, stretched.min(axis=0), stretched.max(axis=0), anchors, radius)
    return support, np.minimum(np.ravel(nearest) / radius, _MOST_REMOTE)


def _slopes(rng: np.random.Generator, z: Floats, mean: Callable[[Floats], Floats]) -> Floats:
    """How far the mean moves when one column is taken from another row."""
    rows, others = z[rng.integers(len(z), size=(2, _PROBE_ROWS))]
    fitted, columns = mean(rows), np.arange(z.shape[1])
    changes = [mean(np.where(columns == column, others, rows)) - fitted for column in columns]
    squares: Floats = np.mean(np.square(changes), axis=1) / 2 + _LEAST_SLOPE**2 / len(columns)
    return squares**0.5


@jax.jit
def distances(support: Support, z: Array) -> tuple[Array, Array]:
    """For standardised rows: their remoteness, and the variance of extrapolating to them.

    Remoteness is the distance to the nearest training row, in units of the radius. The variance is
    zero among the training rows.
    """

    def one(row: Array) -> tuple[Array, Array]:
        past_range = jnp.square(row - jnp.clip(row, support.low, support.high)).sum()
        nearest = jnp.sqrt(jnp.square(row - support.anchors).sum(axis=1).min() + 1e-30)
        past_neighbours = jnp.maximum(nearest - support.radius, 0)
        variance = _GROWTH**2 * (past_range + past_neighbours**2)
        return jnp.minimum(nearest / support.radius, _MOST_REMOTE), variance

    found: tuple[Array, Array] = jax.lax.map(one, z * support.slopes, batch_size=_ROWS_AT_ONCE)
    return found
