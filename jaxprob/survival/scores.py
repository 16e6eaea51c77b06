"""How well predictions fit lifetimes of which some are censored."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxprob._arrays import ArrayLike, Floats, as_floats, require, require_finite, same_shape
from jaxprob._entry import entry
from jaxprob.models.lifetimes import checked_times


@entry
def concordance(stop: ArrayLike, failed: ArrayLike, risk: ArrayLike) -> float:
    """Harrell's C (1982): of pairs whose order is known, the share that `risk` orders rightly.

    It judges the ranking alone. A tie in risk counts a half, and 0.5 is chance.

    Args:
        stop: `(n,)` the age at which each unit fails or is censored.
        failed: `(n,)` true for a failure. For one cause among several, true for that one.
        risk: `(n,)` higher for a unit that should fail sooner.

    Returns:
        A share from 0 to 1.

    Examples:
        >>> concordance([1, 2, 3], [1, 1, 0], [0.9, 0.2, 0.2]) == 2.5 / 3
        True
    """
    _, ages, event = checked_times(stop, failed, None)
    scores = np.asarray(as_floats(risk, "risk"))
    same_shape(stop=ages, risk=scores)
    require_finite(scores, "risk")
    # Longest lives first. A unit that is censored at a failure's age has outlived it.
    lives = -(2 * np.unique(ages, return_inverse=True)[1] + ~event)
    order = np.argsort(lives)
    lives, ranks = lives[order], np.unique(scores, return_inverse=True)[1][order]
    failures = event[order]
    outlived_by = np.searchsorted(lives, lives[failures])
    if not outlived_by.any():
        raise ValueError("no unit is known to outlive a failure, so no pair can be ordered")
    lower, equal = _count_lower(ranks, outlived_by, ranks[failures])
    return float((lower + equal / 2) / outlived_by.sum())


def _count_lower(values: NDArray[Any], ends: NDArray[Any], limits: NDArray[Any]) -> tuple[int, int]:
    """In all, how many of `values[:end]` are under, and equal to, each limit.

    This is a wavelet matrix: one pass for each bit of the whole numbers, from the highest.
    """
    starts, lower = np.zeros_like(ends), 0
    for bit in reversed(range(int(values.max()).bit_length())):
        is_set, wanted = (values >> bit) & 1 == 1, (limits >> bit) & 1 == 1
        unset = np.append(0, np.cumsum(~is_set))
        first, last = unset[starts], unset[ends]
        lower += int((last - first) @ wanted)
        starts = np.where(wanted, unset[-1] + starts - first, first)
        ends = np.where(wanted, unset[-1] + ends - last, last)
        values = np.concatenate([values.compress(~is_set), values.compress(is_set)])
    return lower, int((ends - starts).sum())


@entry
def brier_score(
    stop: ArrayLike,
    failed: ArrayLike,
    survival: ArrayLike,
    times: ArrayLike,
    *,
    competing: ArrayLike | None = None,
) -> Floats:
    """The mean squared error of survival probabilities, allowing for censoring (Graf et al., 1999).

    Units whose fate is known stand in for the others, weighted by the Kaplan-Meier chance of not
    having been censored. So censoring must not depend on the covariates. Lower is better.

    Args:
        stop: `(n,)` the age at which each unit fails or is censored.
        failed: `(n,)` true for a failure, of any cause.
        survival: `(n, times)` each unit's predicted chance of outliving each time.
        times: `(times,)` ages, before the last `stop`.
        competing: `(n,)` true for failures of other causes. To score one cause, pass 1 minus its
            cumulative incidence as `survival`.

    Returns:
        `(times,)` scores.
    """
    _, ages, event = checked_times(stop, failed, None)
    when = np.asarray(as_floats(times, "times", ndim=1), float)
    probs = np.asarray(as_floats(survival, "survival"))
    if probs.shape != (len(ages), len(when)):
        raise ValueError(f"survival must have shape {(len(ages), len(when))}; got {probs.shape}")
    require((probs >= 0) & (probs <= 1), "survival must be probabilities")
    require((when >= 0) & (when < ages.max()), f"times must be from 0 to under {ages.max():g}")
    other = np.zeros_like(event) if competing is None else checked_times(stop, competing, None)[2]
    require(event | ~other, "a competing failure must count in failed too")

    distinct, place, counts = np.unique(ages, return_inverse=True, return_counts=True)
    censored = np.bincount(place, ~event)
    # At one age, failures come before censoring.
    exposed = np.maximum(len(ages) - np.cumsum(counts) + censored, 1)
    watched = np.append(1, np.cumprod(1 - censored / exposed))
    ended = ages[:, None] <= when
    squares = np.square(probs - (~ended | other[:, None]))
    of_failures = (event / watched[place]) @ (squares * ended)
    of_survivors = (squares * ~ended).sum(0) / watched[np.searchsorted(distinct, when, "right")]
    return np.asarray((of_failures + of_survivors) / len(ages))
