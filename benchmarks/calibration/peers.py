"""The peers' repairs. As a script, in their own environment, it saves their held-out losses."""

import json
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from benchmarks.calibration.datasets import held_out_loss, real_sets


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


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    Path(sys.argv[1]).write_text(json.dumps(dict(quality())))
