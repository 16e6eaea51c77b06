"""Answer the rows that the model is sure of, and pass the rest to a person."""

import numpy as np
from scipy.special import bdtr

from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    check_level,
    library,
    nan_unless,
    require,
    require_finite,
    same_shape,
)
from jaxprob._entry import entry
from jaxprob._record import Record, static
from jaxprob.deep.detection import check_scores

_STARTS = (0.05, 0.2, 0.4, 0.6, 0.8)


class RiskCoverage(Record):
    """The mean loss on the rows kept, as more and more doubtful ones are let in.

    Rows with equal scores share their losses, which gives the average over ways to order them.

    Attributes:
        coverage: `(n,)` shares of rows kept, from `1 / n` to 1.
        risk: `(n,)` mean losses on those rows.
        best_risk: `(n,)` mean losses if the scores had ordered the losses perfectly.
        area: The mean of `risk`, known as AURC.
        excess_area: How far that exceeds the mean of `best_risk`.
    """

    coverage: AnyArray
    risk: AnyArray
    best_risk: AnyArray
    area: AnyArray
    excess_area: AnyArray

    def risk_at(self, coverage: float) -> AnyArray:
        """The mean loss on this share of the rows, a static. For errors, one minus the accuracy."""
        if not 0 < coverage <= 1:
            raise ValueError(f"coverage must be above 0 and at most 1; got {coverage}")
        return self.risk[..., max(round(coverage * self.risk.shape[-1]), 1) - 1]


@entry
def risk_coverage(uncertainty: ArrayLike, losses: ArrayLike) -> RiskCoverage:
    """Trace the risk-coverage curve of `(n,)` scores, higher for more doubt, and `(n,)` losses.

    Examples:
        >>> risk_coverage([0.1, 0.2, 0.3, 0.9], [False, False, False, True]).risk.tolist()
        [0.0, 0.0, 0.0, 0.25]
    """
    scores, ok = check_scores(uncertainty, "uncertainty")
    loss, _ = check_scores(losses, "losses")
    same_shape(uncertainty=scores, losses=loss)
    ok &= require_finite(loss, "losses")
    xp = library(scores, loss)
    order, kept = xp.argsort(scores), xp.arange(1, len(loss) + 1)
    scores, loss = scores[order], loss[order].astype(float)
    totals = xp.cumulative_sum(loss, include_initial=True)
    first, last = (xp.searchsorted(scores, scores, side=side) for side in ("left", "right"))
    tied = (totals[last] - totals[first]) * (kept - first) / (last - first)
    risk, best = (totals[first] + tied) / kept, xp.sort(loss).cumsum() / kept
    curve = RiskCoverage(kept / len(loss), risk, best, risk.mean(), (risk - best).mean())
    return nan_unless(ok, curve)


class Deferral(Record):
    """A rule: defer every row whose uncertainty is above `threshold`.

    Attributes:
        threshold: Minus infinity if no share of the rows could be shown to meet the target.
        coverage: The share of the fitted rows that it keeps.
        error: The error rate on those; NaN if there are none.
        target_error: As asked for.
        level: Likewise.
    """

    threshold: float
    coverage: float
    error: float
    target_error: float = static()
    level: float | None = static()

    @entry
    def predict(self, uncertainty: ArrayLike) -> AnyArray:
        """`(n,)` booleans: true for the rows to pass to a person."""
        scores, _ = check_scores(uncertainty, "uncertainty")
        return ~(scores <= self.threshold) | (self.threshold == -np.inf)


@entry
def fit_deferral(
    uncertainty: ArrayLike, errors: ArrayLike, target_error: float, *, level: float | None = 0.9
) -> Deferral:
    """Find a threshold that keeps many rows, with an error rate of at most `target_error` on them.

    Thresholds are tested in rising order with exact binomial tests, until one fails. Five such
    walks start from different depths and share the risk of a false promise. This runs on the host.

    Args:
        uncertainty: `(n,)` scores of held-out, independent rows, higher for more doubt.
        errors: `(n,)`, true where the model was wrong. For a regression, where it missed by more
            than you can accept.
        target_error: The error rate to stay under on new rows that are kept.
        level: The confidence, over the draw of these rows, that the target holds. None takes their
            error rate at face value, which keeps more and overshoots about half the time.
    """
    if not 0 < target_error < 1:
        raise ValueError(f"target_error must be between 0 and 1, such as 0.01; got {target_error}")
    scores = np.asarray(check_scores(uncertainty, "uncertainty")[0])
    wrong = np.asarray(check_scores(errors, "errors")[0])
    same_shape(uncertainty=scores, errors=wrong)
    require((wrong == 0) | (wrong == 1), "errors must be true or false")
    order = np.argsort(scores)
    scores = scores[order]
    kept = np.flatnonzero(np.append(scores[1:] != scores[:-1], True)) + 1
    mistakes = wrong[order].cumsum(dtype=int)[kept - 1]
    if level is None:
        safe = np.flatnonzero(mistakes <= target_error * kept).tolist()
    else:
        check_level(level)
        risk = (1 - level) / len(_STARTS)
        failures = np.flatnonzero(np.append(bdtr(mistakes, kept, target_error) > risk, True))
        # No walk starts among so few rows that it would fail without a single mistake.
        fewest = np.log(risk) / np.log1p(-target_error)
        starts = np.searchsorted(kept, np.maximum(np.multiply(_STARTS, len(scores)), fewest))
        ends = failures[np.searchsorted(failures, starts)]
        safe = (ends[ends > starts] - 1).tolist()
    if not safe:
        return Deferral(-np.inf, 0.0, np.nan, target_error, level)
    count, error = int(kept[max(safe)]), float(mistakes[max(safe)] / kept[max(safe)])
    return Deferral(float(scores[count - 1]), count / len(scores), error, target_error, level)
