"""Compare models by how well they would predict data left out: PSIS-LOO, by row or by group."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special
from xarray import DataTree

from jaxprob._arrays import ArrayLike, as_labels
from jaxprob._record import Record
from jaxprob._threads import in_threads
from jaxprob.inference import _psis
from jaxprob.inference._trees import one_site
from jaxprob.inference.diagnostics import Diagnosis, diagnose, importance_ratios

_LEAST_DIFFERENCE = 4.0
"""Below this, models predict alike and the standard error of their difference is unreliable."""

_BLOCK = 250_000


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
        diagnoses: Whether each fit can be trusted.
    """

    elpd: dict[str, float]
    difference: dict[str, float]
    difference_se: dict[str, float]
    high_k: dict[str, int]
    best: str | None
    verdict: str
    loo: dict[str, Loo]
    diagnoses: dict[str, Diagnosis]

    def __repr__(self) -> str:
        width = max(map(len, ["model", *self.elpd]))
        rows = (
            f"{name:{width}} {elpd:10.1f} {self.difference[name]:10.1f} "
            f"{self.difference_se[name]:8.1f} {self.high_k[name]:6}"
            for name, elpd in self.elpd.items()
        )
        header = f"{'model':{width}}       elpd difference   its se high k"
        return "\n".join([header, *rows, self.verdict])


def loo(tree: DataTree, *, groups: ArrayLike | None = None, site: str | None = None) -> Loo:
    """Estimate how well a fit would predict each row, or group of rows, had it been left out.

    Draws from SVI are reweighted towards the posterior where their Pareto k allows it.

    Args:
        tree: From `fit`, or any ArviZ DataTree with a log likelihood.
        groups: A label for each row, to leave out whole groups. Results follow the sorted labels.
        site: Which observed site to score, if there are several.
    """
    array = one_site(tree, "log_likelihood", site).transpose("chain", "draw", ...).to_numpy()
    draws = array.shape[0] * array.shape[1]
    terms = array.reshape(draws, -1)
    if groups is not None:
        terms = _by_group(terms, groups, array.shape[2:])
    good_k, ratios = _psis.good_k(draws), importance_ratios(tree)
    trusted = ratios is not None and _psis.smoothed(ratios[None])[1][0] <= good_k
    correction = ratios if ratios is not None and trusted else np.zeros(draws)
    blocks = np.array_split(terms, min(-(-terms.size // _BLOCK), terms.shape[1]), axis=1)
    pointwise, within, k = np.hstack(in_threads(lambda x: _leave_out(x.T, correction), blocks))
    with np.errstate(invalid="ignore"):
        p = float((within - pointwise).sum())
    return Loo(
        float(pointwise.sum()), _se(pointwise), p, pointwise, k, good_k, int((k > good_k).sum())
    )


def _by_group(terms: NDArray[Any], groups: ArrayLike, shape: tuple[int, ...]) -> NDArray[Any]:
    names = as_labels(groups, "groups")
    if names.shape not in (shape, shape[:1]):
        raise ValueError(f"groups must have shape {shape}, one label a row; got {names.shape}")
    codes = np.unique(names.ravel(), return_inverse=True)[1].repeat(terms.shape[1] // names.size)
    members = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
    blocks = np.array_split(terms, -(-terms.size // _BLOCK))
    return np.concatenate([block @ members for block in blocks])


@np.errstate(invalid="ignore")
def _leave_out(terms: NDArray[Any], correction: NDArray[Any]) -> NDArray[Any]:
    """Each row's log predictive density when left out and when left in, and its Pareto k."""
    terms = np.ascontiguousarray(terms, float)
    log_weights, k = _psis.smoothed(correction - terms)
    left_out = np.where(
        np.isfinite(terms).all(1), special.logsumexp(log_weights + terms, 1), -np.inf
    )
    return np.stack([left_out, special.logsumexp(special.log_softmax(correction) + terms, 1), k])


@np.errstate(invalid="ignore")
def _se(pointwise: NDArray[Any]) -> float:
    return float(np.sqrt(len(pointwise) * pointwise.var(ddof=1))) if len(pointwise) > 1 else np.inf


def compare(
    fits: Mapping[str, DataTree], *, groups: ArrayLike | None = None, site: str | None = None
) -> Comparison:
    """Rank fits of the same data by `loo`, and say whether the ranking means anything.

    A model is clearly best if it leads every other by 4 and by more than a 95% interval, and still
    does without the units on which its own estimate is unreliable.
    """
    if len(fits) < 2:
        raise ValueError("compare needs at least two fits; for one, use loo")
    scores = {name: loo(tree, groups=groups, site=site) for name, tree in fits.items()}
    _require_same_data(fits, scores, site)
    scores = dict(sorted(scores.items(), key=lambda item: -item[1].elpd))
    (top, leader), *others = scores.items()
    with np.errstate(invalid="ignore"):
        gaps = {name: score.pointwise - leader.pointwise for name, score in scores.items()}
    reliable = leader.pareto_k <= leader.good_k
    close = [
        name for name, _ in others if not (_behind(gaps[name]) and _behind(gaps[name][reliable]))
    ]
    diagnoses = {name: diagnose(fits[name]) for name in scores}
    return Comparison(
        {name: score.elpd for name, score in scores.items()},
        {name: float(gap.sum()) for name, gap in gaps.items()},
        {name: _se(gap) for name, gap in gaps.items()},
        {name: score.high_k for name, score in scores.items()},
        None if close else top,
        _verdict(scores, diagnoses, close, "rows" if groups is None else "groups"),
        scores,
        diagnoses,
    )


def _verdict(
    scores: dict[str, Loo], diagnoses: dict[str, Diagnosis], close: list[str], units: str
) -> str:
    top = next(iter(scores))
    sentences = [f"{top} predicts new {units} best, by more than chance."]
    if close:
        sentences = [f"The data cannot tell {top} from {' or '.join(close)}."]
    for name, score in scores.items():
        if score.high_k:
            share = f"{score.high_k:,} of {len(score.pareto_k):,} {units}"
            sentences.append(f"The score of {name} may be too good: Pareto k is high for {share}.")
        if not diagnoses[name].trusted:
            sentences.append(f"The fit of {name} failed its checks.")
    return " ".join(sentences)


def _behind(gaps: NDArray[Any]) -> bool:
    if len(gaps) < 2:
        return False
    margin = np.fmax(_LEAST_DIFFERENCE, special.stdtrit(len(gaps) - 1, 0.975) * _se(gaps))
    return bool(gaps.sum() < -margin)


def _require_same_data(
    fits: Mapping[str, DataTree], scores: dict[str, Loo], site: str | None
) -> None:
    counts = {name: len(score.pointwise) for name, score in scores.items()}
    if len(set(counts.values())) > 1:
        raise ValueError(f"the fits must share their observations; their numbers are {counts}")
    data = {
        name: one_site(tree, "observed_data", str(one_site(tree, "log_likelihood", site).name))
        .to_numpy()
        .ravel()
        for name, tree in fits.items()
        if "observed_data" in tree.children
    }
    for (a, x), (b, y) in pairwise(data.items()):
        if x.shape != y.shape or not np.allclose(x, y, rtol=1e-6, atol=0, equal_nan=True):
            raise ValueError(
                f"{a} and {b} were fitted to different observations, or in another order or scale"
            )
