"""Huge values that stand for "invalid", beside which a model would see all others as equal."""

from typing import Any

import numpy as np

_TIED_GAP, _LONE_GAP = 100, 1e6
"""How many times the range of the values below it a gap must be, under equal values or any."""
_OPENING = 10


@np.errstate(all="ignore")
def is_penalty(losses: Any) -> Any:
    """Which of a study's losses, in order and with NaN for unknown, lie above a vast gap.

    A converging search also leaves gaps that dwarf the values below them. So those above must be
    all but equal, or else two of those below must be opening trials. Takes NumPy or JAX arrays.
    """
    xp = losses.__array_namespace__()
    if len(losses) < 3:
        return xp.zeros(len(losses), bool)
    ordered, top = xp.sort(losses), xp.max(xp.where(xp.isnan(losses), -np.inf, losses))
    below, above = ordered[:-1], ordered[1:]
    gaps, ranges = above - below, below - ordered[0]
    several = xp.append(~xp.isnan(ordered[2:]), False)
    tied = several & (top - above <= gaps / _TIED_GAP) & (gaps > _TIED_GAP * ranges)
    lone = (below >= xp.sort(losses[:_OPENING])[1]) & (gaps > _LONE_GAP * (ranges + abs(below)))
    return losses > xp.min(xp.where((ranges > 0) & (tied | lone), below, np.inf))
