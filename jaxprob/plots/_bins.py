"""Histogram bins."""

import numpy as np

from jaxprob._arrays import Floats

_MOST_BINS = 30


def even_bins(values: Floats) -> list[float]:
    """Edges for the middle 99% of finite values.

    Counts and rates lie on a grid. Each bin then spans as many of its points, or a comb would show.
    """
    low, high = np.quantile(values, [0.005, 0.995], method="nearest").astype(float)
    gaps = np.diff(np.unique(values[(low <= values) & (values <= high)]).astype(float))
    gaps = gaps[gaps > 1e-4 * (high - low)]  # Smaller ones are rounding.
    if not len(gaps):
        return list(np.histogram_bin_edges(values, _MOST_BINS, (low, high)))
    step = (high - low) / round((high - low) / gaps.min())
    width = step * ((high - low) / step // _MOST_BINS + 1)
    return list(np.arange(low - step / 2, high + width, width))
