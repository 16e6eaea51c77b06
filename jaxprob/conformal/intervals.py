"""Split-conformal intervals around point predictions or predicted quantiles."""

from typing import Literal

import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, epsilon, nan_unless
from jaxprob._blocks import each_row
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._prediction import RealPrediction
from jaxprob._record import Record, static
from jaxprob.conformal._inputs import Rows
from jaxprob.conformal._rank import parse_alpha
from jaxprob.conformal.thresholds import Threshold, calibrate, require_as_fitted

type Sides = Literal["symmetric", "asymmetric", "lower", "upper"]


class Intervals(Record):
    """Margins to put around point predictions.

    Attributes:
        below: How far the interval reaches down, in units of the scale; None if without limit.
        above: How far it reaches up, likewise.
        scaled: Whether it was fitted with a scale for each point.
        by_std: Whether that scale was the standard deviation of a regressor's prediction.
    """

    below: Threshold | None
    above: Threshold | None
    scaled: bool = static()
    by_std: bool = static(default=False)

    @entry
    def predict(
        self,
        predictions: ArrayLike | RealPrediction,
        *,
        scale: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> tuple[Array, Array]:
        """Lower and upper bounds, `(m,)` each, or `(a, m)` for several alphas.

        Give the test points' `scale`, `groups` and `weights` exactly when the fit had them.
        """
        if isinstance(predictions, RealPrediction):
            scale = predictions.std if self.by_std and scale is None else scale
            predictions = predictions.mean
        rows = Rows(single=True)
        centre = rows.floats(predictions, "predictions")
        return _predict(self, rows, centre, None, scale, groups, weights)


class QuantileIntervals(Record):
    """Corrections to a pair of predicted quantiles. A negative one narrows the band.

    Attributes:
        margins: The corrections below the lower quantile and above the upper one.
    """

    margins: Intervals

    @entry
    def predict(
        self,
        lower: ArrayLike,
        upper: ArrayLike,
        *,
        scale: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> tuple[Array, Array]:
        """Corrected bounds, as for `Intervals.predict`. An empty interval becomes a point."""
        rows = Rows(single=True)
        band = rows.floats(lower, "lower"), rows.floats(upper, "upper")
        return _predict(self.margins, rows, *band, scale, groups, weights)


@entry
def fit_intervals(
    predictions: ArrayLike | RealPrediction,
    targets: ArrayLike,
    alpha: ArrayLike = 0.1,
    *,
    scale: ArrayLike | None = None,
    sides: Sides = "symmetric",
    mask: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    num_groups: int | None = None,
    weights: ArrayLike | None = None,
) -> Intervals:
    """Calibrate intervals that hold a new target with probability at least `1 - alpha`.

    Args:
        predictions: `(n,)` predictions for points that the model was not trained on. Given what a
            regressor of `gp`, `deep`, `models` or `inference` predicts, its `mean` is used, and
            its `std` as the `scale` unless that is given.
        targets: `(n,)` their true values.
        alpha: The miscoverage rate, or `(a,)` of them.
        scale: `(n,)` positive estimates of each point's difficulty, such as a predicted standard
            deviation. Widths are then proportional to it.
        sides: Static. "symmetric" has one margin; "asymmetric" has two, each missed at most
            `alpha / 2` of the time; "lower" and "upper" give one bound and an infinite other.
        mask: `(n,)` true for the rows that count. The others may hold anything.
        groups: `(n,)` labels, for a guarantee within each group.
        num_groups: Static. Declares `groups` to be codes from 0; needed when they are traced.
        weights: `(n,)` ratios of test to calibration density, for covariate shift.

    Examples:
        >>> fitted = fit_intervals([0] * 19, range(1, 20), alpha=0.1)
        >>> [bound.tolist() for bound in fitted.predict([0, 100])]
        [[-18.0, 82.0], [18.0, 118.0]]
    """
    by_std = False
    if isinstance(predictions, RealPrediction):
        by_std = scale is None
        scale = predictions.std if by_std else scale
        predictions = predictions.mean
    rows = Rows(mask)
    centre = rows.floats(predictions, "predictions")
    fitted = _fit(rows, centre, None, targets, alpha, scale, sides, groups, num_groups, weights)
    return fitted.replace(by_std=by_std)


@entry
def fit_quantile_intervals(
    lower: ArrayLike,
    upper: ArrayLike,
    targets: ArrayLike,
    alpha: ArrayLike = 0.1,
    *,
    scale: ArrayLike | None = None,
    sides: Sides = "symmetric",
    mask: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    num_groups: int | None = None,
    weights: ArrayLike | None = None,
) -> QuantileIntervals:
    """Conformalised quantile regression (Romano, Patterson and Candès, 2019).

    `lower` and `upper` are `(n,)` predicted quantiles, usually at `alpha / 2` and
    `1 - alpha / 2`. Where they cross they are swapped, here and in `predict`. The other arguments
    are those of `fit_intervals`.
    """
    rows = Rows(mask)
    band = rows.floats(lower, "lower"), rows.floats(upper, "upper")
    margins = _fit(rows, *band, targets, alpha, scale, sides, groups, num_groups, weights)
    return QuantileIntervals(margins)


def _fit(
    rows: Rows,
    lower: AnyArray,
    upper: AnyArray | None,
    targets: ArrayLike,
    alpha: ArrayLike,
    scale: ArrayLike | None,
    sides: Sides,
    groups: ArrayLike | None,
    num_groups: int | None,
    weights: ArrayLike | None,
) -> Intervals:
    if sides not in ("symmetric", "asymmetric", "lower", "upper"):
        raise ValueError(f"sides must be symmetric, asymmetric, lower or upper; got {sides!r}")
    truth = rows.floats(targets, "targets")
    spread = None if scale is None else rows.positive(scale, "scale")
    rate = parse_alpha(alpha, tails=2 if sides == "asymmetric" else 1)
    strata = *rows.groups(groups, num_groups), rows.weights(weights)
    margins = [
        calibrate(scores, rate, rows, *strata)
        for scores in band_scores(lower, upper, truth, spread, sides=sides)
    ]
    below = None if sides == "upper" else margins[0]
    return Intervals(below, None if sides == "lower" else margins[-1], scale is not None)


def _predict(
    fitted: Intervals,
    rows: Rows,
    lower: AnyArray,
    upper: AnyArray | None,
    scale: ArrayLike | None,
    groups: ArrayLike | None,
    weights: ArrayLike | None,
) -> tuple[Array, Array]:
    require_as_fitted("scale", scale, fitted.scaled)
    spread = None if scale is None else rows.positive(scale, "scale")
    threshold = fitted.below or fitted.above
    assert threshold is not None
    located = threshold.locate(rows, groups, weights)
    bounds = _bounds(lower, upper, spread, *located, fitted=fitted)
    return nan_unless(rows.ok, bounds)


@kernel("sides", row_axis=-1, stream=True, float64=True, interim=True)
def band_scores(
    lower: Array, upper: Array | None, targets: Array, scale: Array | None, *, sides: Sides
) -> list[Array]:
    """The margin that each target needs to be inside the band: one array a calibrated side."""
    lower, upper = _ordered(lower, upper)
    unit = jnp.ones((), targets.dtype) if scale is None else scale

    def beyond(edge: Array, value: Array) -> Array:
        margin = (value - edge) / unit
        # If rounding leaves the bound just short, all targets tied at this score would be missed.
        short = edge + margin * unit < value if scale is None else True
        return jnp.where(short, margin + 2 * epsilon(margin) * abs(margin), margin)

    below, above = beyond(-lower, -targets), beyond(upper, targets)
    by_side = {"asymmetric": [below, above], "lower": [below], "upper": [above]}
    return by_side.get(sides, [jnp.maximum(below, above)])


@kernel(row_axis=-1, stream=True, float64=True)
def _bounds(*columns: Array | None, fitted: Intervals) -> tuple[Array, Array]:
    def one(
        lower: Array,
        upper: Array | None,
        scale: Array | None,
        code: Array | None,
        weight: Array | None,
    ) -> tuple[Array, Array]:
        below, above = (
            jnp.inf if side is None else side.at(code, weight) * (1 if scale is None else scale)
            for side in (fitted.below, fitted.above)
        )
        lower, upper = _ordered(lower, upper)
        low, high, middle = lower - below, upper + above, lower / 2 + upper / 2
        return jnp.where(low > high, middle, low), jnp.where(low > high, middle, high)

    return each_row(one, *columns)


def _ordered(lower: Array, upper: Array | None) -> tuple[Array, Array]:
    """A band's ends in order. A point prediction has no `upper`."""
    if upper is None:
        return lower, lower
    return jnp.minimum(lower, upper), jnp.maximum(lower, upper)
