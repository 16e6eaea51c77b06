"""Pareto fronts and hypervolumes, on the host. Every objective here is a loss."""

import numpy as np
from numpy.typing import NDArray

from jaxprob.bayesopt._cube import Rows

MARGIN = 0.1
"""By default, the reference point lies this share of the front's range beyond its worst values."""


def dominators(losses: Rows) -> NDArray[np.intp]:
    """For each of `(n, m)` rows, how many others are as good in all ways and better in one."""
    counts = [((losses <= row).all(1) & (losses < row).any(1)).sum() for row in losses]
    return np.array(counts, np.intp)


def front(losses: Rows) -> NDArray[np.intp]:
    """The positions of the rows that nothing dominates, by the first loss. Repeats count once."""
    waiting, kept = np.lexsort(losses.T[::-1]), []
    while len(waiting):
        kept.append(waiting[0])
        waiting = waiting[(losses[waiting] < losses[waiting[0]]).any(axis=1)]
    return np.array(kept, np.intp)


def default_reference(best: Rows, everything: Rows) -> Rows:
    """A little beyond the front `best`. Where that has no extent, the other rows give the scale."""
    extent, whole = np.ptp(best, axis=0), np.ptp(everything, axis=0)
    reference: Rows = best.max(axis=0) + MARGIN * np.select(
        [extent > 0, whole > 0], [extent, whole], 1
    )
    return reference


def undominated(losses: Rows, reference: Rows) -> tuple[Rows, Rows, float]:
    """Cut what is better than `reference`, and that no row dominates, into disjoint boxes.

    Returns:
        The `(boxes, m)` lower corners, which may be minus infinity; the upper corners; and the
        volume that the rows do dominate.
    """
    size, volume = len(reference), 0.0
    lows, highs = np.full((1, size), -np.inf), np.array([reference], float)
    earlier, own = np.tri(size, k=-1, dtype=bool)[:, None], np.eye(size, dtype=bool)[:, None]
    for point in losses[front(losses)]:
        hit = (point < highs).all(axis=1)
        low, high, corner = lows[hit], highs[hit], np.maximum(lows[hit], point)
        volume += float((high - corner).prod(axis=1).sum())
        # Piece j is below the point in loss j, and not in any earlier one.
        lows = np.vstack([lows[~hit], *np.where(earlier, corner, low)])
        highs = np.vstack([highs[~hit], *np.where(own, corner, high)])
        solid = (lows < highs).all(axis=1)
        lows, highs = lows[solid], highs[solid]
    return lows, highs, volume
