"""Weighted calibration scores in order, for questions whose answer differs by test point."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxprob._arrays import AnyArray, Floats, library
from jaxprob._record import Record
from jaxprob._select import first_true, sort_order

_SAMPLE = 4096


class ScoreTable(Record):
    """Scores sorted by group and then by size, as far down as they will be looked at.

    Attributes:
        scores: `(n + 1,)`, ending in an infinity. Masked rows have no weight.
        tail: `(n + 1,)` the weight at and after each place, in multiples of `unit`.
        starts: `(groups + 1,)` where each group begins.
        unit: The largest weight. Dividing by it makes equal weights add up exactly.
    """

    scores: Array
    tail: Array
    starts: Array
    unit: Array

    def find(self, group: Array | int, holds: Callable[[Array], Array]) -> Array:
        """The first place in a group where a monotone test holds, or else the group's end."""
        steps = len(self.scores).bit_length()
        return first_true(holds, self.starts[group], self.starts[group + 1], steps)

    def weight_from(self, group: Array | int, place: Array) -> Array:
        """The weight of a group's scores at and after a place."""
        return self.tail[place] - self.tail[self.starts[group + 1]]

    def relative(self, weight: AnyArray) -> Array:
        """A test point's weight in multiples of `unit`, kept finite however much it dominates."""
        return jnp.minimum(weight / self.unit, 1e30)

    def score_at(self, group: Array | int, place: Array) -> Array:
        """The score at a place, or infinity past the group's end."""
        return jnp.where(place < self.starts[group + 1], self.scores[place], jnp.inf)


def in_order(
    scores: AnyArray,
    mask: AnyArray | None,
    codes: AnyArray | None,
    weights: AnyArray | None,
    num_groups: int,
    top: float = 1.0,
) -> list[AnyArray | None]:
    """Sort the columns for `tabulate`. On known values NumPy does it, ten times as fast as XLA.

    If only the `top` share of the weight will be looked at, the lower scores may stay unsorted.
    """
    xp = library(scores, mask, codes, weights)
    if mask is None and codes is None and weights is None:
        return [xp.sort(xp.asarray(scores)), None, None, None]
    if xp is np and codes is None and weights is not None and len(scores) > _SAMPLE / top:
        order = _top_in_order(np.asarray(scores), np.asarray(weights), mask, top)
    else:
        order = sort_order(scores)
    if codes is not None:
        groups = xp.asarray(codes if mask is None else xp.where(mask, codes, num_groups))
        order = order[xp.argsort(groups.astype(np.min_scalar_type(num_groups))[order], stable=True)]
    return [None if x is None else xp.asarray(x)[order] for x in (scores, mask, codes, weights)]


def _top_in_order(scores: Floats, weights: Floats, mask: AnyArray | None, top: float) -> AnyArray:
    weights = weights if mask is None else weights * np.asarray(mask)
    sample = np.sort(scores[:: len(scores) // _SAMPLE])
    high = scores >= sample[int(len(sample) * max(1 - 1.5 * top, 0))]
    upper = np.flatnonzero(high)
    if not weights[upper].sum() > 1.01 * top * weights.sum():
        return sort_order(scores)
    return np.concatenate([np.flatnonzero(~high), upper[sort_order(scores[upper])]])


def tabulate(
    scores: Array, mask: Array | None, codes: Array | None, weights: Array | None, num_groups: int
) -> ScoreTable:
    """Total the columns from `in_order`. No codes mean one group, and no weights mean 1."""
    weights = jnp.ones_like(scores) if weights is None else weights
    weights = weights if mask is None else jnp.where(mask, weights, 0)
    if codes is None:
        starts = jnp.array([0, len(scores)], jnp.int32)
    else:
        codes = codes if mask is None else jnp.where(mask, codes, num_groups)
        starts = jnp.searchsorted(codes, jnp.arange(num_groups + 1)).astype(jnp.int32)
    unit = jnp.max(weights, initial=np.finfo(weights.dtype).tiny)
    # XLA divides by multiplying with a reciprocal, which can miss 1.
    relative = jnp.where(weights == unit, 1, weights / unit)
    tail = lax.cumsum(jnp.append(relative, 0), reverse=True)
    return ScoreTable(jnp.append(scores, jnp.inf), tail, starts, unit)
