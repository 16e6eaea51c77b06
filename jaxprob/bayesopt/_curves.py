"""Early stopping from intermediate values. Curves here are losses: lower is better."""

import math
from collections.abc import Sequence

import numpy as np

type Curve = Sequence[float]

MIN_RUNS = 4
GRACE = 0.2
"""The share of a typical run that every run is given, for the sake of slow starters."""


def is_hopeless(curve: Curve, finished: list[Curve]) -> bool:
    """Whether a run's best so far is worse than the median finished run's was at the same step."""
    peers = [np.fmin.reduce(other[: len(curve)]) for other in finished if len(other) > len(curve)]
    if len(peers) < MIN_RUNS or len(curve) < GRACE * np.median([len(other) for other in finished]):
        return False
    return bool(min(curve) > np.median(peers))


def projected(curve: Curve, finished: list[tuple[Curve, float]]) -> float:
    """Guess a stopped run's final loss, from the finished runs' curves and final losses.

    It gains what they typically gained after that step, but ends no better than their median.
    """
    step, finals = len(curve) - 1, [final for _, final in finished]
    gains = [other[step] - final for other, final in finished if 0 <= step < len(other)]
    if not gains:
        return max(finals, default=math.nan)
    return float(np.fmax(curve[-1] - np.median(gains), np.median(finals)))
