"""MAPIE and crepes on plain arrays. `ask` runs them in an environment of their own."""

import logging
import pickle
import subprocess
import sys
import warnings

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from benchmarks.harness import ROOT, peer_python


def ask(jobs):
    """The result of each `(function name, *arguments)`."""
    python = peer_python("conformal")
    command = [python, "-m", "benchmarks.conformal_peers"]
    request = pickle.dumps(jobs)
    reply = subprocess.run(command, input=request, stdout=subprocess.PIPE, check=True, cwd=ROOT)
    return pickle.loads(reply.stdout)


class GivenProbs(ClassifierMixin, BaseEstimator):
    """A model whose features are its answer."""

    def fit(self, x, y=None):
        self.classes_, self.n_features_in_ = np.arange(x.shape[1]), x.shape[1]
        return self

    def predict_proba(self, x):
        return x

    def predict(self, x):
        return x.argmax(axis=1)


class GivenColumn(RegressorMixin, BaseEstimator):
    """A model that answers with one feature, plus the mean residual in training if `learn`."""

    def __init__(self, column=0, learn=False):
        self.column, self.learn = column, learn

    def fit(self, x, y):
        self.offset_ = (y - x[:, self.column]).mean() if self.learn else 0
        self.n_features_in_ = x.shape[1]
        return self

    def predict(self, x):
        return x[:, self.column] + self.offset_


def mapie_sets(probs, labels, test_probs, score, last_label=True):
    from mapie.classification import SplitConformalClassifier

    model = SplitConformalClassifier(GivenProbs().fit(probs), 0.9, score, random_state=0)
    options = {} if score == "lac" else {"include_last_label": last_label}
    return model.conformalize(probs, labels).predict_set(test_probs, options)[1][..., 0]


def crepes_sets(probs, labels, test_probs):
    from crepes import ConformalClassifier

    model = ConformalClassifier().fit(1 - probs[np.arange(len(labels)), labels])
    return model.predict_set(1 - test_probs, confidence=0.9, smoothing=False).astype(bool)


def mapie_intervals(predictions, targets, test_predictions):
    from mapie.regression import SplitConformalRegressor

    x = predictions[:, None]
    model = SplitConformalRegressor(GivenColumn().fit(x, targets), 0.9).conformalize(x, targets)
    return model.predict_interval(test_predictions[:, None])[1][..., 0].T


def crepes_intervals(predictions, targets, test_predictions, fit_options=(), options=()):
    from crepes import ConformalRegressor

    model = ConformalRegressor().fit(targets - predictions, **dict(fit_options))
    return model.predict_int(test_predictions, confidence=0.9, **dict(options)).T


def crepes_p_values(scores, test_scores):
    from crepes import ConformalClassifier

    return ConformalClassifier().fit(scores).predict_p(test_scores[:, None], smoothing=False)[:, 0]


def mapie_cqr(quantiles, targets, test_quantiles, symmetric):
    """Columns are the lower quantile, the upper one and the median."""
    from mapie.regression import ConformalizedQuantileRegressor

    models = [GivenColumn(column).fit(quantiles, targets) for column in range(3)]
    model = ConformalizedQuantileRegressor(models, 0.9, prefit=True)
    model.conformalize(quantiles, targets)
    return model.predict_interval(test_quantiles, symmetric_correction=symmetric)[1][..., 0].T


def mapie_cv_plus(x, targets, test_x, num_folds):
    from mapie.regression import CrossConformalRegressor
    from sklearn.model_selection import KFold

    model = CrossConformalRegressor(GivenColumn(learn=True), 0.9, cv=KFold(num_folds))
    return (
        model.fit_conformalize(x[:, None], targets).predict_interval(test_x[:, None])[1][..., 0].T
    )


def replicates(peer, predictions, targets, size):
    """Coverage in each row, calibrating on its first `size` points."""
    rates = []
    for f, y in zip(predictions, targets, strict=True):
        lower, upper = globals()[peer](f[:size], y[:size], f[size:])
        rates.append(np.mean((lower <= y[size:]) & (y[size:] <= upper)))
    return np.array(rates)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    jobs = pickle.load(sys.stdin.buffer)
    pickle.dump([globals()[name](*arguments) for name, *arguments in jobs], sys.stdout.buffer)
