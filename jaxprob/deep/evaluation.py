"""Scores and calibration of a prediction on held-out rows."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import calibration
from jaxprob._arrays import AnyArray, ArrayLike
from jaxprob._entry import entry
from jaxprob._prediction import RealPrediction, errors_from
from jaxprob._record import Record
from jaxprob.deep.predictions import ClassPrediction


class ClassReport(Record):
    """Mean `nll` in nats, `accuracy`, `brier` score, and top-label `ece` with its `curve`."""

    nll: Array
    accuracy: Array
    brier: Array
    ece: Array
    curve: calibration.ReliabilityCurve


class RegressionReport(Record):
    """How a regression did.

    Attributes:
        nll: The mean negative log density, in nats and the target's units.
        rmse: Of the mean.
        calibration_error: The mean gap between `levels` and `coverage`.
        levels: 0.05, 0.1, and so on to 0.95.
        coverage: The share of targets inside the central interval of each level.
        num_rows: How many targets.
    """

    nll: Array
    rmse: AnyArray
    calibration_error: Array
    levels: AnyArray
    coverage: Array
    num_rows: int


@entry
def evaluate(
    prediction: RealPrediction | ClassPrediction, y: ArrayLike
) -> ClassReport | RegressionReport:
    """Score a prediction against the `(n,)` targets of rows that the model has not seen.

    The prediction may come from `deep`, `gp`, `models` or `inference`.
    """
    nll = -jnp.mean(prediction.log_prob(y))
    if isinstance(prediction, ClassPrediction):
        probs, labels = prediction.probs, prediction.codes(y)
        curve = calibration.reliability_curve(probs, labels)
        scores = calibration.accuracy(probs, labels), calibration.brier_score(probs, labels)
        return ClassReport(nll, *scores, curve.ece, curve)
    errors, _ = errors_from(prediction.mean, y)
    levels = np.arange(1, 20) / 20
    coverage = jnp.where(jnp.isnan(nll), jnp.nan, _inside(prediction, y, levels).mean(axis=1))
    gap = jnp.abs(coverage - levels).mean()
    return RegressionReport(nll, (errors**2).mean() ** 0.5, gap, levels, coverage, len(errors))


def _inside(prediction: RealPrediction, y: ArrayLike, levels: AnyArray) -> Array:
    """`(levels, n)`: how far each target counts as inside the central interval of each level."""
    top, half = jnp.asarray(prediction.cdf(y)), levels[:, None] / 2
    whole = jnp.abs(top - 0.5) <= half
    if not prediction.is_discrete:
        return whole
    # A whole number spans a stretch of the cdf, and counts by the share of it that is inside
    # (Czado, Gneiting and Held, 2009).
    bottom = top - jnp.exp(prediction.log_prob(y))
    overlap = jnp.clip(top - 0.5, -half, half) - jnp.clip(bottom - 0.5, -half, half)
    return jnp.where(top > bottom, overlap / (top - bottom), whole)
