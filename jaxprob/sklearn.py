"""Calibration and conformal prediction around any scikit-learn estimator.

Needs the `sklearn` extra. `fit` trains clones of the estimator, and calibrates each on rows that it
did not see. To keep a model that is already trained, wrap it in `sklearn.frozen.FrozenEstimator`
and give `fit` new rows: all of them then calibrate.
"""

from functools import partial
from typing import Any, Literal, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn import model_selection
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from jaxprob import _estimators, calibration, conformal
from jaxprob._arrays import ArrayLike, Floats
from jaxprob.conformal.intervals import Sides

__all__ = ["CVPlusRegressor", "CalibratedClassifier", "ConformalClassifier", "ConformalRegressor"]

_REPAIRS: dict[str, Any] = {
    "auto": calibration.fit,
    "temperature": calibration.fit_temperature,
    "platt": calibration.fit_platt,
    "beta": calibration.fit_beta,
    "spline": calibration.fit_spline,
    "vector": calibration.fit_vector,
    "matrix": calibration.fit_matrix,
    "isotonic": calibration.fit_isotonic,
    "histogram": calibration.fit_histogram,
}
_LOG_UNSEEN = -30.0
"""The logit of a class that training missed, from that of the least likely other."""


class _Wrapper(MetaEstimatorMixin, BaseEstimator):
    @property
    def n_features_in_(self) -> int:
        """As for the trained estimator."""
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> Any:
        """As for the trained estimator."""
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _train(self, X: Any, y: Floats, splits: Any, params: Any) -> list[tuple[Any, Any, Floats]]:
        """For each split: a model, the rows that it was not trained on, and their positions."""
        if isinstance(self.estimator, FrozenEstimator):
            return [(self.estimator, X, np.arange(len(y)))]
        if get_tags(self).input_tags.pairwise:
            raise ValueError("an estimator on a precomputed kernel must be trained, then frozen")
        splits = list(splits)
        if any(np.isin(test, train).any() for train, test in splits):
            raise ValueError("a split trains on some of the rows that it would calibrate on")
        trained = []
        for train, test in splits:
            some = {name: _estimators.rows_if_any(x, train, len(y)) for name, x in params.items()}
            model = clone(self.estimator).fit(_estimators.rows(X, train), y[train], **some)
            trained.append((model, _estimators.rows(X, test), test))
        return trained

    def _folds(self, X: Any, y: Floats, groups: Any) -> Any:
        splitter = self.cv
        if isinstance(splitter, int | np.integer):
            kinds = model_selection.KFold, model_selection.GroupKFold
            if isinstance(self, ClassifierMixin):
                kinds = model_selection.StratifiedKFold, model_selection.StratifiedGroupKFold
            kind = kinds[groups is not None]
            splitter = kind(splitter, shuffle=True, random_state=self.random_state)
        yield from model_selection.check_cv(splitter).split(X, y, groups)

    def _holdout(self, X: Any, y: Floats, groups: Any) -> Any:
        splitter = self.holdout
        if np.isscalar(splitter):
            # Not stratified: a plain random split keeps held-out and new rows exchangeable.
            kinds = model_selection.ShuffleSplit, model_selection.GroupShuffleSplit
            kind = kinds[groups is not None]
            splitter = kind(1, test_size=splitter, random_state=self.random_state)
        *_, last = model_selection.check_cv(splitter).split(X, y, groups)
        yield last


class _Classifier(ClassifierMixin, _Wrapper):
    def _checked(self, X: Any, y: Any) -> tuple[Any, Floats]:
        """Set `classes_`, and return the data in a form that can be split."""
        X, y = indexable(X, column_or_1d(y, warn=True))
        check_classification_targets(y)
        frozen = isinstance(self.estimator, FrozenEstimator)
        self.classes_ = np.asarray(self.estimator.classes_) if frozen else np.unique(y)
        if len(unknown := np.setdiff1d(y, self.classes_)):
            raise ValueError(f"the estimator was not trained on the labels {unknown.tolist()}")
        return X, y

    def _codes(self, labels: Floats) -> Floats:
        order = np.argsort(self.classes_)
        return order[np.searchsorted(self.classes_, labels, sorter=order)]

    def _choose_reading(self, models: Any, parts: Any, *, unsaturated: bool) -> None:
        """Settle which of the estimator's methods is read, and in what unit, on held-out rows."""
        self.response_ = _estimators.choose_response(models, parts, unsaturated=unsaturated)
        self.unit_ = 1.0
        if self.response_ != "predict_proba":
            margins = [*map(partial(_estimators.margins, self.response_), models, parts)]
            self.unit_ = _estimators.unit_of(margins)

    def _scores(self, model: Any, X: Any) -> Floats:
        """Probabilities or logits for each of `classes_`, even one that the model never saw."""
        if self.response_ == "predict_proba":
            known, unseen = model.predict_proba(X), 0.0
        else:
            known = log_softmax(_estimators.margins(self.response_, model, X) / self.unit_, axis=1)
            unseen = known.min(axis=1, keepdims=True) + _LOG_UNSEEN
        scores = np.zeros((len(known), len(self.classes_))) + unseen
        scores[:, self._codes(model.classes_)] = known
        return scores

    def _probs(self, model: Any, X: Any) -> Floats:
        scores = self._scores(model, X)
        return scores if self.response_ == "predict_proba" else np.asarray(softmax(scores, axis=1))


class _Regressor(RegressorMixin, _Wrapper):
    def predict(self, X: Any, return_interval: bool = False) -> Any:
        """The estimator's predictions; or, from inside a `Pipeline`, those with both bounds."""
        check_is_fitted(self)
        predictions = self.estimator_.predict(X)
        return (predictions, *self.predict_interval(X)) if return_interval else predictions


class CalibratedClassifier(_Classifier):
    """A classifier with repaired probabilities.

    The repair is fitted on out-of-fold predictions. The estimator is then trained on all the rows.

    Args:
        estimator: Any classifier or pipeline with `predict_proba` or `decision_function`.
        method: "auto" lets `calibration.fit` choose a repair, or none. Or name one: "temperature",
            "platt", "beta", "spline", "vector", "matrix", "isotonic" or "histogram".
        cv: A number of shuffled, stratified folds, or any scikit-learn splitter.
        random_state: Fixes the folds.

    Attributes:
        estimator_ (BaseEstimator): The trained classifier.
        repair_ (calibration.Repair): The fitted repair.
        response_ (str): The estimator's method whose results the repair takes.
        unit_ (float): What those are first divided by, if they are margins.
        classes_ (ndarray): The label of each column.
    """

    def __init__(
        self, estimator: Any, *, method: str = "auto", cv: Any = 5, random_state: Any = 0
    ) -> None:
        self.estimator, self.method = estimator, method
        self.cv, self.random_state = cv, random_state

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Train and calibrate.

        Args:
            X: Whatever the estimator takes.
            y: Labels of any kind.
            sample_weight: For the repair and the estimator, or a pipeline's last step.
            groups: Rows of one group stay in one fold. A search that splits by group gets them too.
            **params: For the estimator's `fit`.
        """
        if self.method not in _REPAIRS:
            raise ValueError(f"method must be one of {', '.join(_REPAIRS)}; got {self.method!r}")
        X, y = self._checked(X, y)
        if sample_weight is not None:
            _, sample_weight = indexable(y, np.asarray(sample_weight))
        params = _estimators.fit_params(self.estimator, params, groups, sample_weight)
        models, parts, rows = zip(
            *self._train(X, y, self._folds(X, y, groups), params), strict=True
        )
        self._choose_reading(models, parts, unsaturated=True)
        scores, held = np.concatenate([*map(self._scores, models, parts)]), np.concatenate(rows)
        weights = None if sample_weight is None else sample_weight[held]
        repair = partial(_REPAIRS[self.method], from_probs=self.response_ == "predict_proba")
        self.repair_ = repair(scores, self._codes(y[held]), weights=weights)
        self.estimator_ = clone(self.estimator).fit(X, y, **params)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """`(n, k)` repaired probabilities."""
        check_is_fitted(self)
        log_probs = self.repair_.predict_log(self._scores(self.estimator_, X))
        return np.asarray(softmax(np.asarray(log_probs, float), axis=1))

    def predict(self, X: Any) -> Floats:
        """The likeliest labels after the repair."""
        top = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[top])


class ConformalClassifier(_Classifier):
    """A classifier with sets that hold the true label with probability at least `1 - alpha`.

    Args:
        estimator: Any classifier or pipeline with `predict_proba` or `decision_function`.
        alpha: The miscoverage rate, or several.
        method: The `score` of `conformal.fit_sets`. "aps" and "raps" are tight, not randomised.
        by_class: Guarantee coverage within each true class.
        allow_empty: If false, an empty set gets the likeliest label.
        holdout: The share of rows that calibrate, or a splitter whose last split says which.
        random_state: Fixes the split.

    Attributes:
        estimator_ (BaseEstimator): The classifier, trained on the other rows.
        rule_ (conformal.LabelSets): The calibrated rule.
        classes_ (ndarray): The label of each column.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        alpha: ArrayLike = 0.1,
        method: Literal["lac", "aps", "raps"] = "lac",
        by_class: bool = False,
        allow_empty: bool = True,
        holdout: Any = 0.25,
        random_state: Any = 0,
    ) -> None:
        self.estimator, self.alpha, self.method = estimator, alpha, method
        self.by_class, self.allow_empty = by_class, allow_empty
        self.holdout, self.random_state = holdout, random_state

    def fit(self, X: Any, y: Any, *, groups: Any = None, **params: Any) -> Self:
        """Train with `params`, and calibrate. Rows of one of `groups` stay on one side."""
        X, y = self._checked(X, y)
        params = _estimators.fit_params(self.estimator, params, groups)
        [(self.estimator_, part, rows)] = self._train(X, y, self._holdout(X, y, groups), params)
        self._choose_reading([self.estimator_], [part], unsaturated=False)
        self.rule_ = conformal.fit_sets(
            self._probs(self.estimator_, part),
            y[rows],
            self.alpha,
            self.method,
            tight=self.method != "lac",
            allow_empty=self.allow_empty,
            classes=self.classes_,
            by_class=self.by_class,
        )
        return self

    def predict_set(self, X: Any) -> Floats:
        """`(n, k)` booleans, with a column for each of `classes_`."""
        probs = self.predict_proba(X)
        return np.array(self.rule_.predict(probs))

    def predict_proba(self, X: Any) -> Floats:
        """The estimator's probabilities, which conformal prediction does not change."""
        check_is_fitted(self)
        return self._probs(self.estimator_, X)

    def predict(self, X: Any, return_set: bool = False) -> Any:
        """The estimator's labels; or, from inside a `Pipeline`, those with the sets."""
        check_is_fitted(self)
        labels = self.estimator_.predict(X)
        return (labels, self.predict_set(X)) if return_set else labels


class ConformalRegressor(_Regressor):
    """A regressor with intervals that hold the target with probability at least `1 - alpha`.

    Args:
        estimator: Any regressor or pipeline with one target.
        alpha: The miscoverage rate, or several.
        sides: As for `conformal.fit_intervals`.
        holdout: The share of rows that calibrate, or a splitter whose last split says which.
        random_state: Fixes the split.

    Attributes:
        estimator_ (BaseEstimator): The regressor, trained on the other rows.
        rule_ (conformal.Intervals): The calibrated margins.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        alpha: ArrayLike = 0.1,
        sides: Sides = "symmetric",
        holdout: Any = 0.25,
        random_state: Any = 0,
    ) -> None:
        self.estimator, self.alpha, self.sides = estimator, alpha, sides
        self.holdout, self.random_state = holdout, random_state

    def fit(self, X: Any, y: Any, *, groups: Any = None, **params: Any) -> Self:
        """Train with `params`, and calibrate. Rows of one of `groups` stay on one side."""
        X, y = indexable(X, column_or_1d(y, warn=True))
        params = _estimators.fit_params(self.estimator, params, groups)
        [(self.estimator_, part, rows)] = self._train(X, y, self._holdout(X, y, groups), params)
        predictions = column_or_1d(self.estimator_.predict(part))
        self.rule_ = conformal.fit_intervals(predictions, y[rows], self.alpha, sides=self.sides)
        return self

    def predict_interval(self, X: Any) -> tuple[Floats, Floats]:
        """Lower and upper bounds."""
        predictions = column_or_1d(self.predict(X))
        lower, upper = self.rule_.predict(predictions)
        return np.array(lower), np.array(upper)


class CVPlusRegressor(_Regressor):
    """Intervals by `conformal.fit_cv_plus`, for when there are too few rows to hold some out.

    Coverage is usually near `1 - alpha`, but only about `1 - 2 * alpha` is proven.

    Args:
        estimator: Any regressor or pipeline with one target. It cannot be frozen.
        alpha: The miscoverage rate, or several.
        cv: A number of shuffled folds, or a splitter that holds each row out once.
        random_state: Fixes the folds.

    Attributes:
        estimator_ (BaseEstimator): The regressor, trained on all the rows.
        fold_estimators_ (tuple): Those that give the intervals.
        rule_ (conformal.CrossIntervals): The out-of-fold residuals.
    """

    def __init__(
        self, estimator: Any, *, alpha: ArrayLike = 0.1, cv: Any = 5, random_state: Any = 0
    ) -> None:
        self.estimator, self.alpha = estimator, alpha
        self.cv, self.random_state = cv, random_state

    def fit(self, X: Any, y: Any, *, groups: Any = None, **params: Any) -> Self:
        """Train with `params`, and calibrate. Rows of one of `groups` stay in one fold."""
        if isinstance(self.estimator, FrozenEstimator):
            raise ValueError("CV+ trains its own models; give a frozen one to ConformalRegressor")
        X, y = indexable(X, column_or_1d(y, warn=True))
        params = _estimators.fit_params(self.estimator, params, groups)
        models, parts, rows = zip(
            *self._train(X, y, self._folds(X, y, groups), params), strict=True
        )
        held = np.concatenate(rows)
        if not np.array_equal(np.sort(held), np.arange(len(y))):
            raise ValueError("cv must hold each row out exactly once")
        predictions = [model.predict(part) for model, part in zip(models, parts, strict=True)]
        folds = np.repeat(np.arange(len(rows)), [*map(len, rows)])
        self.rule_ = conformal.fit_cv_plus(np.concatenate(predictions), y[held], folds, self.alpha)
        self.estimator_, self.fold_estimators_ = clone(self.estimator).fit(X, y, **params), models
        return self

    def predict_interval(self, X: Any) -> tuple[Floats, Floats]:
        """Lower and upper bounds."""
        check_is_fitted(self)
        predictions = np.column_stack([model.predict(X) for model in self.fold_estimators_])
        lower, upper = self.rule_.predict(predictions)
        return np.array(lower), np.array(upper)
