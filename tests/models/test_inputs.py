"""Columns, labels and number types as they come from real tables."""

import datetime
from functools import partial

import arviz as az
import numpy as np
import pandas as pd
import pytest

from jaxprob import inference, models

RNG = np.random.default_rng(0)
quick = partial(inference.fit, num_chains=1, num_samples=300, quiet=True)


def test_a_frames_columns_are_matched_by_name():
    x = pd.DataFrame(RNG.uniform(size=(40, 2)), columns=["a", "b"])
    fitted = models.fit_linear_regression(x, 10 * x.a + 0.01 * RNG.normal(size=40))
    new = pd.DataFrame({"b": [0.1], "a": [0.9]})
    assert fitted.predict(new).mean[0] == pytest.approx(9, abs=0.02)
    with pytest.raises(ValueError, match="indexes"):
        models.design({"a": x.a, "b": x.b[::-1]})


@pytest.mark.parametrize("constant", [[0.7, 0.7], [0.3, 0.1 + 0.2], np.float32([1e6, 1e6])])
def test_a_constant_column_has_no_effect(constant):
    a, column = RNG.normal(size=60), np.tile(constant, 30)
    y = 2 * a + 0.1 * RNG.normal(size=60)
    alone = models.fit_linear_regression(a, y).predict([1.0])
    beside = models.fit_linear_regression(np.c_[a, column], y).predict([[1, 55.0]])
    np.testing.assert_allclose([beside.mean, beside.variance], [alone.mean, alone.variance], 1e-4)
    assert models.design({"c": [0.31]}, like=models.design({"c": column})).covariates == 0


@pytest.mark.parametrize(
    ("seen", "new"),
    [
        ([0.5, 1, 2], [2.0, 1.0]),
        ([0.5, 1, 2], np.array([2, 1.0], object)),
        ([0.1, 0.2, 0.3], np.float32([0.3, 0.2])),
        ([0.1, 0.2, 0.3], np.float32([0.3, 0.2]).astype(float)),
        ([0.1, 0.2, 0.1 + 0.2], [0.3, 0.2]),
        ([-1, 1, 2], pd.Series([2, 1], dtype="Int64")),
        ([-1, 0, 1], [True, False]),
        (pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-03"]), None),
    ],
)
def test_a_group_is_known_by_its_value(seen, new):
    new = [datetime.date(2024, 1, day) for day in (3, 2)] if new is None else new
    rows = models.design(groups={"g": new}, like=models.design(groups={"g": seen}))
    assert rows.groups["g"].tolist() == [2, 1]


@pytest.mark.parametrize("labels", [["a", np.nan], np.ma.masked_equal([1, 2], 2), [1, None]])
def test_a_missing_label_is_refused(labels):
    with pytest.raises(ValueError, match="label in every row"):
        models.design(groups={"g": labels})


def test_each_new_group_has_an_effect_of_its_own():
    seen = models.design(groups={"g": ["a"]})
    new = models.design(groups={"g": ["a", "b", "c", "c"]}, like=seen)
    sites = {"intercept": 0.0, "noise": 1.0, "g_spread": 2.0}
    posterior = {name: np.full((1, 2000), x) for name, x in sites.items()}
    fit = az.from_dict({"posterior": posterior | {"g_effect": np.ones((1, 2000, 2))}})
    copies = inference.simulate(models.linear_regression, new, posterior=fit)
    expected = np.eye(4) + 4 * np.array([[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, 1]])
    found = np.cov(copies.posterior_predictive["targets"][0].T)
    np.testing.assert_allclose(found, expected, atol=0.4)


TIME = 60 * np.arange(40.0)
NOISE = RNG.normal(size=40)


@pytest.mark.parametrize(
    "targets",
    [1.8e9 + 0.01 * TIME + NOISE, np.round(3e9 + TIME + NOISE).astype(int), 3e3 * TIME + NOISE],
    ids=["offset", "past int32", "steep"],
)
def test_targets_that_float32_would_blur_keep_their_noise(targets):
    rows = models.design({"time": TIME})
    fit = quick(models.linear_regression, rows, targets)
    assert fit.posterior["noise"].median() == pytest.approx(NOISE.std(), rel=0.25)
    found = inference.predict(models.linear_regression, rows, posterior=fit)
    assert np.abs(found.mean - targets).max() < 4
    with pytest.raises(ValueError, match="like="):
        inference.predict(models.linear_regression, models.design({"time": [0, 1]}), posterior=fit)


@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_ages_that_differ_by_rounding_are_tied(kind):
    rounded = np.nextafter(kind(0.3), kind(1))
    curve = models.kaplan_meier(np.array([rounded, 0.3, 1, 2], kind), [1, 0, 0, 0])
    assert curve.predict(kind([0.3])).tolist() == [0.75]
    entry = np.array([0, 0, 0, 0.3], kind)
    late = models.kaplan_meier(np.array([rounded, 1, 1, 1], kind), [1, 0, 0, 0], start=entry)
    assert late.survival == pytest.approx([2 / 3])


def test_a_lone_early_failure_is_warned_of():
    stop, start = np.r_[1, np.full(30, 10.0)], np.r_[0, np.full(30, 2.0)]
    with pytest.warns(UserWarning, match="30 enter later"):
        models.kaplan_meier(stop, np.arange(31) < 4, start=start)
