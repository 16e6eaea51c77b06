"""Weighted calibration scores in order, for questions whose answer differs by test point."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxprob._record import Record
from jaxprob.conformal._select import first_true


class ScoreTable(Record):
    """Scores sorted by group and then by size.

    Attributes:
        scores: `(n + 1,)`. Masked rows come last, then an infinity.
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

    def relative(self, weight: Array) -> Array:
        """A test point's weight in multiples of `unit`, kept finite however much it dominates."""
        return jnp.minimum(weight / self.unit, 1e30)

    def score_at(self, group: Array | int, place: Array) -> Array:
        """The score at a place, or infinity past the group's end."""
        return jnp.where(place < self.starts[group + 1], self.scores[place], jnp.inf)


def tabulate(
    scores: Array, mask: Array | None, codes: Array | None, weights: Array | None, num_groups: int
) -> ScoreTable:
    """Sort `(n,)` scores. Without codes there is one group, and without weights each is 1."""
    codes = jnp.zeros(len(scores), jnp.int32) if codes is None else codes
    weights = jnp.ones_like(scores) if weights is None else weights
    if mask is not None:
        codes, weights = jnp.where(mask, codes, num_groups), jnp.where(mask, weights, 0)
    codes, scores, weights = lax.sort((codes, scores, weights), num_keys=2, is_stable=False)
    unit = jnp.max(weights, initial=np.finfo(weights.dtype).tiny)
    # XLA divides by multiplying with a reciprocal, which can miss 1.
    relative = jnp.where(weights == unit, 1, weights / unit)
    tail = lax.cumsum(jnp.append(relative, 0), reverse=True)
    starts = jnp.searchsorted(codes, jnp.arange(num_groups + 1)).astype(jnp.int32)
    return ScoreTable(jnp.append(scores, jnp.inf), tail, starts, unit)
