"""CV+ and jackknife+: intervals that need no separate calibration set."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, nan_unless, require_finite
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._record import Record, static
from jaxprob._select import select
from jaxprob.conformal._inputs import Rows
from jaxprob.conformal._rank import parse_alpha, rank
from jaxprob.conformal.intervals import band_scores
from jaxprob.conformal.thresholds import warn_if_too_few

_PAIRS_AT_ONCE = 2**16
_rank = jax.jit(rank)


class CrossIntervals(Record):
    """Out-of-fold residuals, to be put around each fold's own prediction.

    Attributes:
        residuals: `(n,)` absolute residuals; infinite where masked.
        folds: `(n,)` the code of the fold that held each point out; None for jackknife+.
        rank: ceil((n + 1)(1 - alpha)), shaped like `alpha`.
        num_models: How many models predict each test point.
    """

    residuals: AnyArray
    folds: AnyArray | None
    rank: Array
    num_models: int = static()

    @entry
    def predict(self, predictions: ArrayLike) -> tuple[Array, Array]:
        """Lower and upper bounds, `(m,)` each, or `(a, m)` for several alphas.

        Args:
            predictions: `(m, num_models)`. Column j comes from the model trained without fold j,
                the folds being in sorted order; for jackknife+, without point j.
        """
        table = as_floats(predictions, "predictions", ndim=2)
        if table.shape[1] != self.num_models:
            raise ValueError(
                f"predictions must have a column for each of the {self.num_models} models; "
                f"got shape {table.shape}"
            )
        table = Rows().table(table, "predictions")
        return nan_unless(require_finite(table, "predictions"), _bounds(table, fitted=self))


@entry
def fit_cv_plus(
    predictions: ArrayLike,
    targets: ArrayLike,
    folds: ArrayLike | None,
    alpha: ArrayLike = 0.1,
    *,
    num_folds: int | None = None,
    mask: ArrayLike | None = None,
) -> CrossIntervals:
    """CV+ (Barber, Candès, Ramdas and Tibshirani, 2021).

    Coverage is usually close to `1 - alpha`. With equal folds it is proven to be at least
    `1 - 2 * alpha - sqrt(2 / n)`.

    Args:
        predictions: `(n,)` out-of-fold predictions, each from the model that did not see it.
        targets: `(n,)` true values.
        folds: `(n,)` the fold of each point; None if each point is its own.
        alpha: The miscoverage rate, or `(a,)` of them.
        num_folds: Static. Declares `folds` to be codes from 0; needed when they are traced.
        mask: `(n,)` true for the rows that count.
    """
    rows, rate = Rows(mask), parse_alpha(alpha)
    centre, truth = rows.floats(predictions, "predictions"), rows.floats(targets, "targets")
    if len(truth) == 0:
        raise ValueError("there are no calibration points")
    codes, names = rows.groups(folds, num_folds, "folds")
    warn_if_too_few(len(truth), rate, rows.mask)
    residuals: AnyArray = band_scores(centre, None, truth, None, sides="symmetric")[0]
    residuals = rows.blank(residuals, jnp.inf)
    count = len(truth) if rows.mask is None else rows.mask.sum()
    fitted = CrossIntervals(residuals, codes, _rank(count, rate), len(names or truth))
    return nan_unless(rows.ok & require_finite(rate.value, "alpha"), fitted)


@entry
def fit_jackknife_plus(
    predictions: ArrayLike,
    targets: ArrayLike,
    alpha: ArrayLike = 0.1,
    *,
    mask: ArrayLike | None = None,
) -> CrossIntervals:
    """Jackknife+: `fit_cv_plus` on leave-one-out predictions. Covers at least `1 - 2 * alpha`."""
    return fit_cv_plus(predictions, targets, None, alpha, mask=mask)


@kernel(row_axis=-1, float64=True)
def _bounds(predictions: Array, *, fitted: CrossIntervals) -> tuple[Array, Array]:
    def one(row: Array) -> tuple[Array, Array]:
        centres = row if fitted.folds is None else row[fitted.folds]
        # Selecting among the negated lower ends gives the lower bound the same rank.
        ends = jnp.stack([fitted.residuals - centres, fitted.residuals + centres])
        pick = jnp.vectorize(lambda values, rank: select([values], rank), signature="(n),()->()")
        lower, upper = lax.map(lambda values: pick(values, fitted.rank), ends)
        return jnp.minimum(-lower, upper), upper

    chunk = _PAIRS_AT_ONCE // len(fitted.residuals)
    lower, upper = lax.map(one, predictions, batch_size=chunk if chunk >= 32 else None)
    return nan_unless(~jnp.isnan(fitted.residuals[0]), (lower.T, upper.T))
