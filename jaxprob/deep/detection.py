"""How well an uncertainty score tells unfamiliar inputs from familiar ones."""

import math
from typing import Any

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, library, nan_unless, require
from jaxprob._entry import entry
from jaxprob._record import Record, static
from jaxprob._weights import on_host


class Detection(Record):
    """The result of flagging every row whose score reaches a threshold.

    Attributes:
        auroc: The chance that an unfamiliar row outscores a familiar one, with ties counting half.
        false_positive_rate: The share of familiar rows flagged at `threshold`.
        threshold: The highest that flags `recall` of the unfamiliar rows.
        miss_rate: The share of unfamiliar rows let through when `recall` of the familiar ones are.
            Papers that call familiar rows positive report this as their false positive rate.
        false_positive_rates: The ROC curve's horizontal coordinates, from 0 to 1.
        recalls: Its vertical ones.
        recall: As asked for.
    """

    auroc: AnyArray
    false_positive_rate: AnyArray
    threshold: AnyArray
    miss_rate: AnyArray
    false_positive_rates: AnyArray
    recalls: AnyArray
    recall: float = static()


@entry
def ood_detection(familiar: ArrayLike, unfamiliar: ArrayLike, *, recall: float = 0.95) -> Detection:
    """Compare the scores of held-out rows with those of out-of-distribution rows.

    Args:
        familiar: `(n,)` scores, higher for more doubt, such as a prediction's `epistemic`.
        unfamiliar: `(m,)` scores.
        recall: Static.

    Examples:
        >>> float(ood_detection([0.1, 0.4], [0.3, 0.8]).auroc)
        0.75
    """
    if not 0 < recall <= 1:
        raise ValueError(f"recall must be above 0 and at most 1, such as 0.95; got {recall}")
    known, known_ok = check_scores(familiar, "familiar")
    novel, novel_ok = check_scores(unfamiliar, "unfamiliar")
    xp = library(known, novel)
    known, novel = xp.sort(known), xp.sort(novel)
    cuts = xp.sort(xp.concatenate([known, novel]))

    def flagged(scores: AnyArray, at: AnyArray) -> Any:
        return 1 - xp.searchsorted(scores, at) / len(scores)

    def needed(scores: AnyArray) -> int:
        return math.ceil(round(recall * len(scores), 6))

    false_rates, recalls = (xp.append(flagged(s, cuts), 0)[::-1] for s in (known, novel))
    threshold = novel[len(novel) - needed(novel)]
    missed = xp.searchsorted(novel, known[needed(known) - 1], side="right") / len(novel)
    figures = xp.trapezoid(recalls, false_rates), flagged(known, threshold), threshold, missed
    return nan_unless(known_ok & novel_ok, Detection(*figures, false_rates, recalls, recall))


def check_scores(values: ArrayLike, name: str) -> tuple[AnyArray, Any]:
    """One or more numbers in a column, none of them NaN."""
    scores = on_host(as_floats(values, name, ndim=1))
    if not len(scores):
        raise ValueError(f"{name} has no rows")
    return scores, require(scores == scores, f"{name} must not be NaN")
