"""The peers' side of the benchmarks, run in their own environment. It prints JSON lines."""

import json
import sys
import warnings
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from benchmarks.calibration.datasets import held_out_loss, real_sets, simulate, softmax
from benchmarks.harness import best_time


class Given(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its output."""

    def fit(self, scores, labels):
        self.classes_ = np.arange(scores.shape[1])
        return self

    def predict(self, scores):
        return scores.argmax(axis=1)


class GivenProbs(Given):
    def predict_proba(self, probs):
        return probs


class GivenLogits(Given):
    def decision_function(self, logits):
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits


def fit_sklearn(method, scores, labels, given=GivenLogits):
    frozen, everything = FrozenEstimator(given().fit(scores, labels)), np.arange(len(labels))
    # One split, since a frozen model needs no cross-validation and folds would only add time.
    calibrator = CalibratedClassifierCV(frozen, method=method, cv=[(everything, everything)])
    return calibrator.fit(scores, labels)


def sklearn_repair(method, given, probs, labels, new):
    convert = np.log if given is GivenLogits else np.asarray
    return fit_sklearn(method, convert(probs), labels, given).predict_proba(convert(new))


def netcal_repair(kind, probs, labels, new):
    if kind.__name__ == "BetaCalibration" and probs.shape[1] > 20:
        return new * np.nan  # Its time grows tenfold from 10 classes to 20.
    if probs.shape[1] == 2:
        probs, new = probs[:, 1], new[:, 1]
    return kind().fit(probs, labels).transform(new)


def quality():
    from netcal import binning, scaling

    methods = {"scikit-learn temperature": partial(sklearn_repair, "temperature", GivenLogits)}
    for method in ("sigmoid", "isotonic"):
        methods[f"scikit-learn {method}, logs"] = partial(sklearn_repair, method, GivenLogits)
        methods[f"scikit-learn {method}, probs"] = partial(sklearn_repair, method, GivenProbs)
    kinds = [scaling.TemperatureScaling, scaling.LogisticCalibration, scaling.BetaCalibration]
    kinds += [binning.HistogramBinning, binning.IsotonicRegression, binning.BBQ, binning.ENIR]
    methods |= {f"netcal {kind.__name__}": partial(netcal_repair, kind) for kind in kinds}
    sets = real_sets()
    for method, calibrate in methods.items():
        yield method, {name: held_out_loss(calibrate, *data) for name, data in sets.items()}


def temperature():
    from probmetrics.calibrators import get_calibrator

    logits, labels = simulate((25_000, 1000), spread=3)
    probs = softmax(logits)
    yield "scikit-learn", best_time(lambda: fit_sklearn("temperature", logits, labels), 1)[1]
    yield "probmetrics", best_time(lambda: get_calibrator("temp-scaling").fit(probs, labels), 1)[1]


def ece():
    import torch
    from netcal.metrics import ECE
    from torchmetrics.functional.classification import multiclass_calibration_error

    logits, labels = simulate((25_000, 1000), spread=3)
    probs = softmax(logits)
    tensors = torch.from_numpy(probs), torch.from_numpy(labels)
    yield "netcal", best_time(lambda: ECE(15).measure(probs, labels), 10)[1]
    yield "torchmetrics", best_time(lambda: multiclass_calibration_error(*tensors, 1000))[1]


def replicates():
    from netcal.metrics import ECE

    def experiment(logits, labels):
        fitted = fit_sklearn("temperature", logits[:500], labels[:500])
        return ECE(15).measure(fitted.predict_proba(logits[500:]), labels[500:])

    batch = list(zip(*simulate((1000, 1000, 5)), strict=True))
    yield "scikit-learn", best_time(lambda: [experiment(*one) for one in batch], 1)[1]


def events():
    import relplot
    from sklearn import metrics
    from sklearn.calibration import calibration_curve

    logits, labels = simulate((1_000_000, 2))
    probs = softmax(logits)[:, 1]
    jobs = {
        "log loss": lambda: metrics.log_loss(labels, probs),
        "Brier score": lambda: metrics.brier_score_loss(labels, probs),
        "reliability curve": lambda: calibration_curve(labels, probs, n_bins=15),
        "equal-mass curve": lambda: calibration_curve(
            labels, probs, n_bins=15, strategy="quantile"
        ),
        "smooth ECE": lambda: relplot.smECE(probs, labels),
        "Platt": lambda: fit_sklearn("sigmoid", logits, labels),
        "isotonic": lambda: fit_sklearn("isotonic", logits, labels),
    }
    for job, call in jobs.items():
        yield job, best_time(call, 2)[1]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for result in globals()[sys.argv[1]]():
        print(json.dumps(result), flush=True)
