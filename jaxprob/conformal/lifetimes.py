"""Lower bounds on lifetimes, from right-censored calibration data."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, nan_unless
from jaxprob._blocks import each_row
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._record import Record
from jaxprob._weights import on_host
from jaxprob.conformal._inputs import Rows
from jaxprob.conformal._rank import parse_alpha
from jaxprob.conformal.intervals import band_scores
from jaxprob.conformal.thresholds import Threshold, calibrate, require_as_fitted


class LifetimeBounds(Record):
    """A rule for the age that a new unit will reach with probability `1 - alpha`.

    Attributes:
        threshold: The share of a predicted life to take off it.
        horizon: No bound is above this.
        test_weight: One over the chance of being followed to the horizon, if that was estimated.
    """

    threshold: Threshold
    horizon: AnyArray
    test_weight: AnyArray | None

    @entry
    def predict(self, predictions: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
        """`(m,)` lower bounds in `[0, horizon]`, or `(a, m)` for several alphas.

        Give the new units' `weights` exactly when the fit had them.
        """
        rows = Rows(single=True)
        lives = rows.positive(predictions, "predictions")
        if self.test_weight is None:
            _, masses = self.threshold.locate(rows, None, weights)
        else:
            require_as_fitted("weights", weights, False)
            masses = None
        return nan_unless(rows.ok, _bounds(lives, masses, fitted=self))


@entry
def fit_lifetime_bounds(
    predictions: ArrayLike,
    times: ArrayLike,
    alpha: ArrayLike = 0.1,
    *,
    horizon: float | None = None,
    censoring_times: ArrayLike | None = None,
    failed: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    mask: ArrayLike | None = None,
) -> LifetimeBounds:
    """Calibrate a multiple of the predicted life that new units outlast.

    Units must be exchangeable and followed from age 0. What else is assumed depends on what is
    known about censoring:

    - Nothing: a censored time counts as a failure. The guarantee holds for any censoring, even
      the removal of units that look worn, but heavy censoring makes the bounds low.
    - `censoring_times` and `horizon`: only the units that could be followed to the horizon are
      used (Candès, Lei and Ren, 2023). The guarantee is exact if censoring is independent of
      life and features. If it depends on the features alone, give `weights`.
    - `failed` and `horizon`: units whose fate at the horizon is known stand in for the others,
      by Kaplan-Meier weights. Censoring must be independent of life and features, and the
      guarantee is approximate, because the weights are estimates.

    Args:
        predictions: `(n,)` positive predicted lives, best a low quantile, from other units' data.
        times: `(n,)` ages at failure or at censoring.
        alpha: The miscoverage rate, or `(a,)` of them.
        horizon: The largest bound of interest, chosen without the calibration data.
        censoring_times: `(n,)` the age at which observation would have ended, failed or not.
        failed: `(n,)` true for a failure, false for a censored time.
        weights: `(n,)` density ratios. With `censoring_times`, one over each unit's chance of a
            censoring time at or past the horizon, given its features.
        mask: `(n,)` true for the rows that count.
    """
    if failed is not None and (censoring_times is not None or weights is not None):
        raise ValueError("failed cannot be combined with censoring_times or weights")
    if horizon is None and (failed is not None or censoring_times is not None):
        raise ValueError("give a horizon: an age to which a fair share of the units is followed")
    rows = Rows(mask)
    lives, ages = rows.positive(predictions, "predictions"), rows.floats(times, "times")
    limit = as_floats(np.inf if horizon is None else horizon, "horizon", ndim=0)
    rows.require(ages >= 0, "times must not be negative")
    rows.require(limit > 0, "horizon must be positive")
    masses, test_weight = rows.weights(weights), None
    kept = np.ones(len(ages), bool) if rows.mask is None else rows.mask
    if censoring_times is not None:
        ends = rows.floats(censoring_times, "censoring_times", finite=False)
        rows.require(ages <= ends, "times must not exceed censoring_times")
        rows.mask = kept & (ends >= limit)
    elif failed is not None:
        rows.require((kept & (ages >= limit)).any(), "no unit reaches the horizon; lower it")
        masses = _censoring_weights(ages, rows.flags(failed, "failed"), kept, horizon=limit)
        test_weight = on_host(masses).max()
    scores = _scores(lives, ages, horizon=limit)
    threshold = calibrate(scores, parse_alpha(alpha), rows, weights=masses)
    threshold.warn_if_outweighed(None, test_weight)
    return LifetimeBounds(threshold, limit, test_weight)


@kernel(row_axis=-1, float64=True)
def _scores(lives: Array, ages: Array, *, horizon: Array) -> Array:
    (shortfall,) = band_scores(lives, None, ages, lives, sides="lower")
    # A unit that reaches the horizon outlasts every bound.
    return jnp.where(ages >= horizon, -jnp.inf, shortfall)


@kernel(counts="mask", row_axis=-1, float64=True)
def _censoring_weights(ages: Array, failed: Array, mask: Array, *, horizon: Array) -> Array:
    """One over the chance of staying uncensored to each known outcome, and 0 for the rest."""
    lost = mask & ~failed & (ages < horizon)
    # At a tie, failures come first: they were seen, so censoring had not yet struck.
    order = jnp.lexsort((lost, jnp.where(mask, ages, -1)))
    at_risk = jnp.arange(len(ages), 0, -1, dtype=ages.dtype)
    steps = jnp.where(lost[order], -jnp.log1p(-1 / at_risk), 0)
    weights = jnp.zeros_like(ages).at[order].set(jnp.exp(lax.cumsum(steps)))
    return jnp.where(mask & ~lost, weights, 0)


@kernel(row_axis=-1, float64=True)
def _bounds(lives: Array, weights: Array | None, *, fitted: LifetimeBounds) -> Array:
    def one(life: Array, weight: Array | None) -> Array:
        share = fitted.threshold.at(None, fitted.test_weight if weight is None else weight)
        return jnp.clip(life - share * life, 0, fitted.horizon)

    return each_row(one, lives, weights)
