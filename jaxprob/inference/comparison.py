"""Compare models by how well they would predict data left out: PSIS-LOO, by row or by group."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from numpy.typing import NDArray
from scipy import sparse, stats
from xarray import DataTree

from jaxprob._arrays import ArrayLike
from jaxprob._record import Record


class Loo(Record):
    """One model's expected log predictive density (elpd) for data left out. Higher is better.

    Attributes:
        elpd: The total over all units, which are rows or groups.
        se: Its standard error.
        p: The effective number of parameters.
        pointwise: `(units,)` each unit's share of `elpd`.
        pareto_k: `(units,)` above `good_k`, that unit's share is unreliable and likely too high.
        good_k: The threshold, which depends on the number of draws.
        high_k: How many units are above it.
    """

    elpd: float
    se: float
    p: float
    pointwise: NDArray[Any]
    pareto_k: NDArray[Any]
    good_k: float
    high_k: int


class Comparison(Record):
    """The result of `compare`. Each dict has one entry a model, from best to worst.

    Attributes:
        elpd: Each model's elpd.
        difference: Its elpd minus the best model's, so 0 or less.
        difference_se: The standard error of that difference.
        high_k: How many of its units have a high Pareto k.
        best: The model that is clearly best, or None if the data cannot tell.
        verdict: The conclusion in words.
        loo: Each model's full result.
    """

    elpd: dict[str, float]
    difference: dict[str, float]
    difference_se: dict[str, float]
    high_k: dict[str, int]
    best: str | None
    verdict: str
    loo: dict[str, Loo]


def loo(tree: DataTree, *, groups: ArrayLike | None = None, site: str | None = None) -> Loo:
    """Estimate how well a fit would predict each row, or each group of rows, had it been left out."""
    terms = tree["log_likelihood"][site or next(iter(tree["log_likelihood"].data_vars))].to_numpy()
    draws = terms.shape[0] * terms.shape[1]
    terms = terms.reshape(draws, -1).T.astype(float)
    if groups is not None:
        codes = np.unique(np.asarray(groups), return_inverse=True)[1]
        terms = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes))))) @ terms
    pointwise, k, p = terms[:, 0].copy(), np.zeros(len(terms)), np.zeros(len(terms))
    varying = np.ptp(terms, axis=1) > 1e-4
    pointwise[varying], k[varying], p[varying] = array_stats.loo(terms[varying, None])
    good_k = min(1 - 1 / np.log10(draws), 0.7)
    return Loo(
        float(pointwise.sum()),
        _se(pointwise),
        float(p.sum()),
        pointwise,
        k,
        float(good_k),
        int((k > good_k).sum()),
    )


def _se(pointwise: NDArray[Any]) -> float:
    return float(np.sqrt(len(pointwise) * pointwise.var()))


def compare(
    fits: Mapping[str, DataTree], *, groups: ArrayLike | None = None, site: str | None = None
) -> Comparison:
    """Rank fits of the same data by `loo`, and say whether the ranking means anything."""
    scores = {name: loo(tree, groups=groups, site=site) for name, tree in fits.items()}
    scores = dict(sorted(scores.items(), key=lambda item: -item[1].elpd))
    (top, leader), *_ = scores.items()
    difference = {name: score.elpd - leader.elpd for name, score in scores.items()}
    se = {name: _se(score.pointwise - leader.pointwise) for name, score in scores.items()}
    z = stats.t.ppf(0.975, max(len(leader.pointwise) - 1, 1))
    close = [name for name in scores if -difference[name] < max(4, z * se[name])]
    verdict = f"{top} predicts best."
    if len(close) > 1:
        verdict = f"The data cannot tell {' from '.join(close)}."
    return Comparison(
        {name: score.elpd for name, score in scores.items()},
        difference,
        se,
        {name: score.high_k for name, score in scores.items()},
        top if len(close) == 1 else None,
        verdict,
        scores,
    )
