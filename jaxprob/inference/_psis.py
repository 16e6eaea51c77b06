"""ArviZ's Pareto-smoothed importance sampling, made safe for constant and tied weights."""

from typing import Any

import numpy as np
from arviz_stats import base
from numpy.typing import NDArray
from scipy.special import log_softmax

array_stats: Any = base.array_stats  # type: ignore[attr-defined]  # Untyped, as is its use.

FEWEST_DRAWS = 30
_NARROW = 0.25
"""Log ratios within this range have no tail to smooth."""


def good_k(draws: int) -> float:
    """The largest Pareto k at which this many draws give a reliable estimate."""
    return float(min(1 - 1 / np.log10(draws), 0.7))


@np.errstate(all="ignore")
def smoothed(log_ratios: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Normalised log weights for `(rows, draws)` ratios, and each row's Pareto k."""
    if log_ratios.shape[1] < FEWEST_DRAWS:
        raise ValueError(f"Pareto smoothing needs {FEWEST_DRAWS} draws; got {log_ratios.shape[1]}")
    usable = np.isfinite(log_ratios.max(1))
    ratios = np.where(usable[:, None], log_ratios - log_ratios.max(1, keepdims=True), 0)
    log_weights, k = log_softmax(ratios, axis=1), np.where(usable, 0, np.inf)
    if (wide := ratios.min(1) < -_NARROW).any():
        untied = ratios[wide] + np.linspace(0, 1e-9, ratios.shape[1])
        log_weights[wide], k[wide] = array_stats.psislw(-untied)  # ArviZ negates its input.
    return log_weights, np.where(np.isnan(k), np.inf, k)
