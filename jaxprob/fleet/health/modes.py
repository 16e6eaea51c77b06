"""Tell apart the ways in which a component fails, from what its sensors showed beforehand."""

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage

from jaxprob._arrays import Floats
from jaxprob.statespace import wear

_MOST_MODES = 3
_FEWEST_FAILURES = 8
_LAST_READINGS = 3
# A failure's signature counts if some sensor had moved this many standard deviations.
_CLEAR = 3.0
# Two signatures are one way to fail unless the cosine between them is below this.
_ALIKE = 0.7


def split_failures(excess: Floats, lives: wear.Lives) -> list[wear.Lives]:
    """The lives again for each way to fail, with the failures of the other ways as mere renewals.

    Args:
        excess: `(periods, assets, sensors)` departures from each asset's baseline.
        lives: Of one component.
    """
    times, assets = np.nonzero(lives.failed)
    window = (times[:, None] - np.arange(_LAST_READINGS)).clip(min=0)
    signatures = np.ma.masked_invalid(excess[window, assets[:, None]]).mean(1).filled(0)
    clear = np.abs(signatures).max(1, initial=0) > _CLEAR
    labels = np.zeros(len(times), int)  # Failures with no signature go with the commonest way.
    labels[clear] = _cluster(signatures[clear])
    split = []
    for label in range(labels.max(initial=0) + 1):
        failed = np.zeros_like(lives.failed)
        failed[times[labels == label], assets[labels == label]] = True
        split.append(lives._replace(failed=failed))
    return split


def _cluster(signatures: Floats) -> NDArray[np.intp]:
    """Group by direction into as many ways as are both common and distinct, commonest first."""
    if len(signatures) >= 2 * _FEWEST_FAILURES and signatures.shape[1] > 1:
        directions = signatures / np.linalg.norm(signatures, axis=1, keepdims=True)
        sample = directions[:: -(-len(directions) // 2000)]
        tree = linkage(sample, "ward")
        for count in range(_MOST_MODES, 1, -1):
            found = fcluster(tree, count, "maxclust") - 1
            sizes = np.bincount(found)
            centres = np.array([sample[found == k].mean(0) for k in np.argsort(-sizes)])
            coherence = np.linalg.norm(centres, axis=1)
            centres /= coherence[:, None]
            cosines = (centres @ centres.T)[np.triu_indices(len(centres), 1)]
            distinct = len(cosines) and cosines.max() < _ALIKE and coherence.min() > _ALIKE
            if distinct and sizes.min() >= _FEWEST_FAILURES:
                return np.array((directions @ centres.T).argmax(1))
    return np.zeros(len(signatures), np.intp)
