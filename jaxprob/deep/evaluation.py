"""Scores and calibration of a prediction on held-out rows."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import calibration
from jaxprob._arrays import AnyArray, ArrayLike, as_floats
from jaxprob._entry import entry
from jaxprob._record import Record
from jaxprob._weights import on_host
from jaxprob.deep.predictions import ClassPrediction, Prediction, one_a_row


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
def evaluate(prediction: Prediction, y: ArrayLike) -> ClassReport | RegressionReport:
    """Score a prediction against the `(n,)` targets of rows that the model has not seen."""
    nll = -prediction.log_prob(y).mean()
    if isinstance(prediction, ClassPrediction):
        probs, labels = prediction.probs, prediction.codes(y)
        curve = calibration.reliability_curve(probs, labels)
        scores = calibration.accuracy(probs, labels), calibration.brier_score(probs, labels)
        return ClassReport(nll, *scores, curve.ece, curve)
    errors = one_a_row(as_floats(y, "y"), len(prediction.mean)) - on_host(prediction.mean)
    levels, depth = np.arange(1, 20) / 20, jnp.abs(2 * prediction.cdf(y) - 1)
    coverage = jnp.where(jnp.isnan(nll), jnp.nan, (depth <= levels[:, None]).mean(axis=1))
    gap = jnp.abs(coverage - levels).mean()
    return RegressionReport(nll, (errors**2).mean() ** 0.5, gap, levels, coverage, len(errors))
