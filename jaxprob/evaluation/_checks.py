"""Whether predictions keep their promises: calibration, coverage, and a classifier's repair."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import ndtri

from jaxprob import calibration
from jaxprob._arrays import Floats
from jaxprob.calibration.selection import refit
from jaxprob.evaluation import _intervals
from jaxprob.evaluation._intervals import Estimate, Sample, Statistic, estimate
from jaxprob.evaluation._scores import is_central, log_losses, mean, share, was_right
from jaxprob.evaluation.kinds import Labels, Predictions, Regression

NUM_FOLDS = 5
MOST_CLASSES_LISTED = 20
_NORMAL_COVERAGES = 0.5, 0.8, 0.95
_TREND_BINS, _ROWS_A_BIN = 10, 10


class Check(NamedTuple):
    """Something that was measured, and the value that the predictions promise for it, if any."""

    name: str
    found: Estimate
    promised: float | None = None

    @property
    def failed(self) -> bool:
        """Whether the rows rule the promise out."""
        return self.promised is not None and self.found.excludes(self.promised)


@dataclass(frozen=True)
class Trial:
    """The repair that `calibration.fit` chooses, judged on rows that it was not fitted to.

    Attributes:
        method: Its name.
        log_loss_change: After minus before.
        before: The reliability curve as the model stands.
        after: The curve with each fold repaired by a fit to the others.
        fitted: The repair, fitted to all the rows. Its `predict` takes probabilities.
    """

    method: str
    log_loss_change: Estimate
    before: calibration.ReliabilityCurve
    after: calibration.ReliabilityCurve
    fitted: calibration.ChosenRepair


class Calibrator(NamedTuple):
    """What the checks of all the classifiers share. `binning` holds options of `ece`."""

    sample: Sample
    weights: Floats
    binning: dict[str, Any]
    level: float
    seed: int

    def curve(self, model: Predictions) -> calibration.ReliabilityCurve:
        """The reliability curve, with bands that allow for clusters."""
        options: dict[str, Any] = self._options | {"level": self.level}
        curve: calibration.ReliabilityCurve = jax.device_get(
            calibration.reliability_curve(model.probs, model.labels, **options)
        )
        stretch, centre = self._stretch(model), curve.frequencies
        low, high = ((centre + stretch * (x - centre)).clip(0, 1) for x in (curve.low, curve.high))
        return curve.replace(low=low, high=high, noise_floor=stretch * curve.noise_floor)

    def ece(self, model: Predictions, value: float) -> Estimate:
        """An interval around the ECE."""
        options: dict[str, Any] = self._options | {"level": self.level}
        low, high = map(float, calibration.ece_interval(model.probs, model.labels, **options))
        reach = self._stretch(model) * max(high - value, value - low)
        return Estimate(value, max(value - reach, 0), min(value + reach, 1))

    def p_value(self, model: Predictions) -> float:
        """Of the hypothesis that each outcome happens with its forecast probability."""
        if self.sample.clusters is None:
            key, options = jax.random.key(self.seed), self._options
            return float(
                calibration.calibration_test(key, model.probs, model.labels, **options).p_value
            )
        # Outcomes cannot be simulated one by one, so test the level and the slope by cluster.
        probs, residuals = _residuals(model)
        tested = residuals, residuals * (probs - probs.mean())
        terms = (self.sample.weights * values[self.sample.rows] for values in tested)
        least = min(_intervals.p_value(Statistic(x.sum(), x), self.sample) for x in terms)
        return min(len(tested) * least, 1)

    def repair(
        self, model: Predictions, before: calibration.ReliabilityCurve
    ) -> tuple[Trial, Predictions]:
        """Choose a repair. Also return the model with every row repaired out of fold."""
        forecasts, sample = (model.probs, model.labels), self.sample
        fitted = calibration.fit(*forecasts, weights=self.weights, from_probs=True, seed=self.seed)
        if fitted.method == "none":
            return Trial("none", Estimate(0, 0, 0), before, before, fitted), model
        dealt = np.random.default_rng(self.seed).permutation(sample.num_units) % NUM_FOLDS
        folds, probs = np.full(len(model.labels), -1), np.array(model.probs, float)
        folds[sample.rows] = dealt if sample.clusters is None else dealt[sample.clusters]
        for fold in np.unique(dealt):
            # Weights of zero hide the fold and keep the shapes, so nothing compiles again.
            rest = refit(fitted, *forecasts, self.weights * (folds != fold))
            probs[folds == fold] = np.asarray(rest.predict(model.probs))[folds == fold]
        repaired = replace(model, probs=probs)
        gain = mean(log_losses(repaired) - log_losses(model), sample)
        change = estimate(gain, sample, self.level)
        return Trial(fitted.method, change, before, self.curve(repaired), fitted), repaired

    @property
    def _options(self) -> dict[str, Any]:
        return self.binning | {"weights": self.weights}

    def _stretch(self, model: Predictions) -> float:
        if self.sample.clusters is None:
            return 1.0
        gap = mean(_residuals(model)[1], self.sample)
        return float(np.sqrt(_intervals.design_effect(gap, self.sample)))


def _residuals(model: Predictions) -> tuple[Floats, Floats]:
    """The probability of the event or of the top label, and the outcome minus that."""
    if model.probs.ndim == 1:
        return model.probs, model.labels - model.probs
    return model.probs.max(axis=1), was_right(model) - model.probs.max(axis=1)


def of_labels(model: Labels, sample: Sample, level: float) -> list[Check]:
    """Precision and recall, for the commonest classes."""
    classes, counts = np.unique(model.labels[sample.rows], return_counts=True)
    right, found = was_right(model), []
    for name in np.sort(classes[np.argsort(-counts, kind="stable")[:MOST_CLASSES_LISTED]]):
        for what, column in ("precision", model.predicted), ("recall", model.labels):
            if (column[sample.rows] == name).any():
                own = sample.where(column == name)
                found.append(Check(f"{what} of {name}", estimate(share(right, own), own, level)))
    return found


def of_regression(model: Regression, sample: Sample, level: float) -> list[Check]:
    """Coverage where there are intervals or quantiles, and else bias. They share `level`."""
    y, levels = model.targets, sorted(model.quantiles)
    # Each promise has the rows that keep it without, and with, those that tie with a bound.
    shares: dict[str, tuple[float, Any, Any]] = {}

    def promise_interval(coverage: float, low: Floats, high: Floats) -> None:
        name = f"inside the {100 * coverage:g}% interval"
        shares[name] = coverage, (low < y) & (y < high), (low <= y) & (y <= high)

    for coverage in _NORMAL_COVERAGES if model.std is not None else ():
        reach = model.std * ndtri((1 + coverage) / 2)
        promise_interval(coverage, model.mean - reach, model.mean + reach)
    if is_central(ends := levels[:1] + levels[-1:]) and len(levels) > 1:
        promise_interval(round(ends[1] - ends[0], 9), *(model.quantiles[end] for end in ends))
    for own in () if is_central(levels) else levels:
        bound = model.quantiles[own]
        shares[f"below the {100 * own:g}% quantile"] = own, y < bound, y <= bound
    if not shares:
        return [] if model.mean is None else _of_points(model, sample, level)
    found = []
    for name, (promised, *kept) in shares.items():
        joint = 1 - (1 - level) / len(shares)
        strict, loose = (estimate(share(rows, sample), sample, joint) for rows in kept)
        found.append(Check(name, loose._replace(low=strict.low), promised))
    return found


def _of_points(model: Regression, sample: Sample, level: float) -> list[Check]:
    joint, bias = 1 - (1 - level) / 2, mean(model.mean - model.targets, sample)
    found = [Check("bias: prediction minus outcome", estimate(bias, sample, joint), 0)]
    x, y = (values[sample.rows] for values in (model.mean, model.targets))
    if x.min() < x.max():
        x, y = x - sample.weights @ x, y - sample.weights @ y
        leverage = sample.weights * x / (sample.weights @ x**2)
        slope = Statistic(float(leverage @ y), leverage * (y - (leverage @ y) * x))
        found.append(Check("slope of outcome on prediction", estimate(slope, sample, joint), 1))
    return found


def trend(model: Regression, sample: Sample, level: float) -> dict[float, Estimate]:
    """For bins of rows by their prediction: the mean prediction, and the outcome less that."""
    if model.mean is None:
        return {}
    count = int(np.clip(len(sample.rows) // _ROWS_A_BIN, 1, _TREND_BINS))
    edges = np.quantile(model.mean[sample.rows], np.arange(1, count) / count)
    bins = np.searchsorted(edges, model.mean)
    parts = (sample.where(bins == own) for own in np.unique(bins[sample.rows]))
    return {
        mean(model.mean, part).value: estimate(mean(model.targets - model.mean, part), part, level)
        for part in parts
    }
