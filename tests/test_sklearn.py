import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    RidgeClassifier,
    SGDClassifier,
)
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from jaxprob.sklearn import (
    CalibratedClassifier,
    ConformalClassifier,
    ConformalRegressor,
    CVPlusRegressor,
)

RNG = np.random.default_rng(0)
X, NEW_X = RNG.normal(size=(2, 1200, 3))
NAMES = np.array(["owl", "cat", "dog"])
LABELS, NEW_LABELS = (NAMES[(x + RNG.gumbel(size=x.shape)).argmax(axis=1)] for x in (X, NEW_X))
Y, NEW_Y = (x @ [1, -2, 0] + RNG.normal(size=1200) for x in (X, NEW_X))


def covered(model, sets):
    return sets[model.classes_ == NEW_LABELS[:, None]]


def inside(lower, upper):
    return np.mean((lower <= NEW_Y) & (upper >= NEW_Y))


def test_a_model_that_memorises_is_calibrated_on_other_rows():
    model = CalibratedClassifier(KNeighborsClassifier(1), method="temperature").fit(X, LABELS)
    confidence = model.predict_proba(NEW_X).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(NEW_X, NEW_LABELS), abs=0.05)
    assert confidence < 0.6


def test_the_chosen_repair_reaches_the_true_probabilities():
    repeated = make_pipeline(make_column_transformer(*[("passthrough", [0])] * 5), GaussianNB())
    happened, new = LABELS == "owl", NEW_LABELS == "owl"
    model = CalibratedClassifier(repeated).fit(X, happened)
    best = log_loss(new, LogisticRegression().fit(X[:, :1], happened).predict_proba(NEW_X[:, :1]))
    assert log_loss(new, model.predict_proba(NEW_X)) < best + 0.01
    assert log_loss(new, model.estimator_.predict_proba(NEW_X)) > best + 0.2


def test_margins_serve_for_probabilities_and_weights_reach_the_repair():
    model = CalibratedClassifier(
        FrozenEstimator(RidgeClassifier().fit(NEW_X, NEW_LABELS)), method="vector"
    )
    weights = np.where(LABELS == "cat", 4, 1)
    probs = model.fit(X, LABELS, weights).predict_proba(X)
    assert np.average(probs[:, 0], weights=weights) == pytest.approx(2 / 3, abs=0.03)


@pytest.mark.parametrize("method", ["lac", "aps"])
def test_sets_cover_string_labels_inside_a_pipeline(method):
    forest = RandomForestClassifier(30, random_state=0)
    steps = make_pipeline(StandardScaler(), ConformalClassifier(forest, method=method))
    labels, sets = steps.fit(X, LABELS).predict(NEW_X, return_set=True)
    assert set(labels) == set(NAMES)
    assert 0.85 < covered(steps, sets).mean() < 0.95
    assert sets.sum(axis=1).mean() < 2.6


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_with_text_go_through_a_wrapped_pipeline_and_a_pickle(frame):
    old, new = (
        frame({"a": x[:, 0], "b": x[:, 1], "kind": np.where(x[:, 2] > 0, "up", "down")})
        for x in (X, NEW_X)
    )
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    model = ConformalClassifier(make_pipeline(columns, LogisticRegression()), by_class=True)
    model = pickle.loads(pickle.dumps(clone(model).fit(old, frame({"y": LABELS})["y"])))
    hits = covered(model, model.predict_set(new))
    assert all(hits[name == NEW_LABELS].mean() > 0.8 for name in NAMES)
    assert model.feature_names_in_.tolist() == ["a", "b", "kind"]


def test_a_class_that_training_missed_keeps_its_column():
    labels = np.append(LABELS[:-1], "ant")
    last = [(np.arange(900), np.arange(900, 1200))]
    model = ConformalClassifier(LogisticRegression(), holdout=last).fit(X, labels)
    assert model.classes_.tolist() == ["ant", "cat", "dog", "owl"]
    np.testing.assert_array_equal(model.predict_proba(X)[:, 1:], model.estimator_.predict_proba(X))


def test_a_frozen_model_is_kept_and_every_row_calibrates():
    line = LinearRegression().fit(NEW_X, NEW_Y)
    model = clone(ConformalRegressor(FrozenEstimator(line))).fit(X[:99], Y[:99])
    margin = np.sort(np.abs(Y - line.predict(X))[:99])[89]
    lower, upper = model.predict_interval(NEW_X)
    np.testing.assert_allclose([lower, upper], line.predict(NEW_X) + np.c_[[-margin, margin]])


@pytest.mark.parametrize("wrapper", [ConformalRegressor, CVPlusRegressor])
def test_groups_keep_repeated_rows_from_narrowing_the_intervals(wrapper):
    unit = np.repeat(np.arange(400), 3)
    model = wrapper(KNeighborsRegressor(1)).fit(X[unit], Y[unit], groups=unit)
    _, lower, upper = model.predict(NEW_X, return_interval=True)
    assert 0.83 < inside(lower, upper) < 0.97


def test_cv_plus_follows_its_definition():
    x, y, lows = X[:99], Y[:99], []
    for train, test in KFold(3).split(x):
        line = LinearRegression().fit(x[train], y[train])
        lows.extend(line.predict(NEW_X[:5]) - np.abs(y[test] - line.predict(x[test]))[:, None])
    lower, _ = (
        CVPlusRegressor(LinearRegression(), cv=KFold(3)).fit(x, y).predict_interval(NEW_X[:5])
    )
    np.testing.assert_allclose(lower, np.sort(lows, axis=0)[9])


def test_a_grid_search_tunes_the_inner_model():
    wrapper = ConformalRegressor(KNeighborsRegressor(), holdout=TimeSeriesSplit(3))
    search = GridSearchCV(wrapper, {"estimator__n_neighbors": [1, 10]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"estimator__n_neighbors": 10}
    assert search.best_estimator_.estimator_.n_samples_fit_ == 900
    assert 0.85 < inside(*search.best_estimator_.predict_interval(NEW_X)) < 0.95


def test_unsound_uses_are_refused():
    line, rows = LinearRegression(), np.arange(1200)
    two_classes = FrozenEstimator(LogisticRegression().fit(X[:2], ["cat", "dog"]))
    for model, targets, cause in [
        (ConformalRegressor(line, holdout=[(rows, rows[:50])]), Y, "trains on some"),
        (CVPlusRegressor(line, cv=TimeSeriesSplit()), Y, "exactly once"),
        (CVPlusRegressor(FrozenEstimator(line)), Y, "its own models"),
        (CalibratedClassifier(two_classes), LABELS, "labels .'owl'"),
        (CalibratedClassifier(GaussianNB(), method="sigmoid"), LABELS, "platt"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.fit(X, targets)
    with pytest.raises(NotFittedError):
        ConformalClassifier(GaussianNB()).predict_set(X)


@pytest.mark.parametrize(
    "estimator",
    [
        SGDClassifier(random_state=0),
        SGDClassifier("log_loss", random_state=0),
        RidgeClassifier(1e11),
    ],
    ids=["huge", "saturated", "tiny"],
)
def test_margins_of_any_size_keep_their_order(estimator):
    happened, new = Y > 0, NEW_Y > 0
    model = CalibratedClassifier(estimator).fit(100 * X, happened)
    probs = model.predict_proba(100 * NEW_X)[:, 1]
    raw = roc_auc_score(new, model.estimator_.decision_function(100 * NEW_X))
    assert roc_auc_score(new, probs) > raw - 0.01
    assert log_loss(new, probs) < 0.6


def test_huge_margins_give_sets_of_the_right_size():
    model = ConformalClassifier(SGDClassifier(random_state=0)).fit(100 * X, LABELS)
    assert 0.85 < covered(model, model.predict_set(100 * NEW_X)).mean() < 0.95


@pytest.mark.parametrize("classes", [3, 4])
def test_margins_for_pairs_of_classes_are_tallied(classes):
    labels = np.digitize(Y[:300], np.quantile(Y, np.arange(1, classes) / classes))
    pairs, each = (
        ConformalClassifier(make_pipeline(SVC(decision_function_shape=shape))).fit(X[:300], labels)
        for shape in ("ovo", "ovr")
    )
    np.testing.assert_allclose(pairs.predict_proba(NEW_X), each.predict_proba(NEW_X))


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("wrapper", [CalibratedClassifier, ConformalClassifier])
def test_weights_and_groups_reach_a_search_over_a_pipeline(wrapper, routing):
    with config_context(enable_metadata_routing=routing):
        last = DummyClassifier()
        if routing:
            last = last.set_fit_request(sample_weight=True)
        search = GridSearchCV(
            make_pipeline(FunctionTransformer(), last), {}, cv=GroupKFold(2), scoring=lambda *_: 0
        )
        weights = np.where(LABELS == "cat", 4, 1)
        model = wrapper(search).fit(X, LABELS, sample_weight=weights, groups=np.arange(1200) // 9)
    assert model.estimator_.predict_proba(X)[0, 0] == pytest.approx(2 / 3, abs=0.04)


def test_weights_that_the_estimator_cannot_take_are_not_dropped_unseen():
    with pytest.warns(UserWarning, match="only the repair"):
        CalibratedClassifier(KNeighborsClassifier(), method="temperature").fit(X, LABELS, Y**2)
