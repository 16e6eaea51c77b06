"""Compare models by how well they would predict data left out: PSIS-LOO, by row or by group."""

from collections.abc import Iterator, Mapping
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
LEAVE_FUTURE_OUT = "leave-future-out"


class Loo(Record):
    """One model's expected log predictive density (elpd) for data left out. Higher is better.

    Attributes:
        elpd: The total over all units, which are rows or groups.
        se: Its standard error.
        p: The effective number of parameters.
        pointwise: `(units,)` each unit's share of `elpd`.
        pareto_k: `(units,)` above `good_k`, that unit's share is unreliable and likely too high.
        good_k: The threshold, which depends on the number of draws.
        high_k: How many units are above it. A unit that was refitted has a k of 0.
        method: How data were left out.
        units: "rows", "groups" or "times".
        num_refits: How many fits `cross_validate` made.
        num_doubtful: Of those, how many had over 1% of divergences, or chains that disagree.
    """

    elpd: float
    se: float
    p: float
    pointwise: NDArray[Any]
    pareto_k: NDArray[Any]
    good_k: float
    high_k: int
    method: str = "leave-one-out"
    units: str = "rows"
    num_refits: int = 0
    num_doubtful: int = 0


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
        margin: How far behind the best it must be for that to count.
        keep: `best`, or else the simplest of those that tie, preferring fits that can be trusted.
    """

    elpd: dict[str, float]
    difference: dict[str, float]
    difference_se: dict[str, float]
    high_k: dict[str, int]
    best: str | None
    verdict: str
    loo: dict[str, Loo]
    diagnoses: dict[str, Diagnosis]
    margin: dict[str, float] | None = None
    keep: str | None = None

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
        terms = by_unit(terms, unit_codes(groups, array.shape[2:]))
    good_k, ratios = _psis.good_k(draws), importance_ratios(tree)
    trusted = ratios is not None and _psis.smoothed(ratios[None])[1][0] <= good_k
    correction = ratios if ratios is not None and trusted else np.zeros(draws)
    blocks = np.array_split(terms, min(-(-terms.size // _BLOCK), terms.shape[1]), axis=1)
    pointwise, within, k = np.hstack(in_threads(lambda x: _leave_out(x.T, correction), blocks))
    with np.errstate(invalid="ignore"):
        p = float((within - pointwise).sum())
    total, error = float(pointwise.sum()), standard_error(pointwise)
    units = "rows" if groups is None else "groups"
    return Loo(total, error, p, pointwise, k, good_k, int((k > good_k).sum()), units=units)


def unit_codes(groups: ArrayLike | None, shape: tuple[int, ...]) -> NDArray[np.intp]:
    """For terms of this shape, the number of the unit that each is in."""
    if groups is None:
        return np.arange(np.prod(shape, dtype=int)).reshape(shape)
    names = as_labels(groups, "groups")
    if names.shape not in (shape, shape[:1]):
        raise ValueError(f"groups must have shape {shape}, one label a row; got {names.shape}")
    codes = np.unique(names.ravel(), return_inverse=True)[1]
    return codes.repeat(np.prod(shape, dtype=int) // names.size).reshape(shape)


def by_unit(terms: NDArray[Any], codes: NDArray[np.intp]) -> NDArray[Any]:
    """Sum `(draws, terms)` log likelihoods within each unit."""
    members = sparse.csr_array((np.ones(codes.size), (np.arange(codes.size), codes.ravel())))
    blocks = np.array_split(terms, min(-(-terms.size // _BLOCK), len(terms)))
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
def standard_error(pointwise: NDArray[Any]) -> float:
    """Of the sum over independent units."""
    return float(np.sqrt(len(pointwise) * pointwise.var(ddof=1))) if len(pointwise) > 1 else np.inf


def compare(
    fits: Mapping[str, DataTree],
    *,
    groups: ArrayLike | None = None,
    site: str | None = None,
    scores: Mapping[str, Loo] | None = None,
) -> Comparison:
    """Rank fits of the same data by `loo`, and say whether the ranking means anything.

    A model is clearly best if it leads every other by 4 and by more than a 95% interval, and still
    does without the units on which its own estimate is unreliable.

    Args:
        fits: By name.
        groups: As for `loo`.
        site: As for `loo`.
        scores: Results of `cross_validate`, by the name of their fit, to use in place of `loo`.

    Returns:
        The ranking, with a verdict and the model to keep.
    """
    if len(fits) < 2:
        raise ValueError("compare needs at least two fits; for one, use loo")
    given = dict(scores or {})
    if unknown := given.keys() - fits.keys():
        raise ValueError(f"scores names {sorted(unknown)}; the fits are {list(fits)}")
    found = {n: given.get(n) or loo(tree, groups=groups, site=site) for n, tree in fits.items()}
    _require_same_data(fits, found, site)
    found = dict(sorted(found.items(), key=lambda item: -item[1].elpd))
    top, leader = next(iter(found.items()))
    with np.errstate(invalid="ignore"):
        gaps = {name: score.pointwise - leader.pointwise for name, score in found.items()}
    reliable = leader.pareto_k <= leader.good_k
    margins = {name: _margin(gap, reliable) if name != top else 0.0 for name, gap in gaps.items()}
    close = [name for name, gap in gaps.items() if not gap.sum() < -margins[name]]
    diagnoses = {name: diagnose(fits[name]) for name in found}
    keep = min(close or [top], key=lambda name: (not diagnoses[name].trusted, found[name].p))
    ties = {name: gaps[name] for name in close if name != top}
    return Comparison(
        elpd={name: score.elpd for name, score in found.items()},
        difference={name: float(gap.sum()) for name, gap in gaps.items()},
        difference_se={name: standard_error(gap) for name, gap in gaps.items()},
        high_k={name: score.high_k for name, score in found.items()},
        best=None if ties else top,
        verdict=" ".join([*_standing(found, ties, keep), *_cautions(found, diagnoses)]),
        loo=found,
        diagnoses=diagnoses,
        margin=margins,
        keep=keep,
    )


def _chance(gaps: NDArray[Any]) -> float:
    """Half the width of a 95% interval for their sum."""
    if len(gaps) < 2:
        return np.inf
    return float(special.stdtrit(len(gaps) - 1, 0.975) * standard_error(gaps))


def _margin(gaps: NDArray[Any], reliable: NDArray[np.bool_]) -> float:
    """How far behind a model must be for that to hold with and without the unreliable units."""
    with_all, without = (np.fmax(_LEAST_DIFFERENCE, _chance(x)) for x in (gaps, gaps[reliable]))
    return float(np.fmax(with_all, without - gaps[~reliable].sum()))


def _standing(scores: dict[str, Loo], ties: dict[str, NDArray[Any]], keep: str) -> Iterator[str]:
    top, leader = next(iter(scores.items()))
    if not ties:
        units = f"{'later' if leader.method == LEAVE_FUTURE_OUT else 'new'} {leader.units}"
        yield f"{top} predicts {units} best, by more than chance."
        return
    for name, gaps in ties.items():
        lead, chance = abs(gaps.sum()), _chance(gaps)
        if lead <= chance:
            reason = f"is within the {chance:.1f} that chance could give"
        elif lead <= _LEAST_DIFFERENCE:
            reason = "is under 4, which is too small to matter or to measure well"
        else:
            reason = f"rests on {leader.units} where its Pareto k is high"
        yield f"The data cannot tell {top} from {name}: its lead of {lead:.1f} {reason}."
    simplest = all(scores[keep].p <= scores[name].p for name in (top, *ties))
    why = "has the fewest effective parameters" if simplest else "passed its checks"
    yield f"Keep {keep}, which {why}, unless you need what another describes."


def _cautions(scores: dict[str, Loo], diagnoses: dict[str, Diagnosis]) -> Iterator[str]:
    for name, score in scores.items():
        if score.high_k:
            share = f"{score.high_k:,} of {len(score.pareto_k):,} {score.units}"
            yield f"The score of {name} may be too good: Pareto k is high for {share}."
        if score.num_doubtful:
            yield f"{score.num_doubtful} of the {score.num_refits} refits of {name} are doubtful."
        if not diagnoses[name].trusted:
            yield f"The fit of {name} failed its checks."
    if any(score.high_k for score in scores.values()):
        yield "inference.cross_validate replaces such scores by exact refits."


def _require_same_data(
    fits: Mapping[str, DataTree], scores: dict[str, Loo], site: str | None
) -> None:
    methods = {name: f"{score.method} of {score.units}" for name, score in scores.items()}
    if len(set(methods.values())) > 1:
        raise ValueError(f"the fits must be scored alike; got {methods}")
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
