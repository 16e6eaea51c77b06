import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

from jaxprob import calibration

RNG = np.random.default_rng(0)
PROBS, LABELS = softmax(RNG.normal(size=(60, 3)), axis=1), RNG.integers(0, 3, 60)
WEIGHTS = RNG.random(60)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(("probs", "labels"), [(PROBS, LABELS), (PROBS[:, 0], LABELS == 0)])
def test_scores_match_scikit_learn(probs, labels, weights):
    predicted = probs.argmax(axis=1) if probs.ndim == 2 else probs > 0.5
    for ours, theirs in [
        (calibration.log_loss, metrics.log_loss(labels, probs, sample_weight=weights)),
        (calibration.brier_score, metrics.brier_score_loss(labels, probs, sample_weight=weights)),
        (calibration.accuracy, metrics.accuracy_score(labels, predicted, sample_weight=weights)),
    ]:
        assert ours(probs, labels, weights=weights) == pytest.approx(theirs, rel=1e-5)
        rows = ours(probs, labels, per_row=True)
        assert np.average(rows, weights=weights) == pytest.approx(theirs, rel=1e-5)


def test_a_zero_on_what_happened_is_infinite_unless_floored_or_dropped():
    probs, labels = np.array([0.0, 0.5]), [1, 1]
    assert calibration.log_loss(probs, labels) == np.inf
    assert calibration.log_loss(probs, labels, floor=0.125) == pytest.approx(np.log(4))
    dropped = jax.jit(jax.value_and_grad(lambda p: calibration.log_loss(p, labels, weights=[0, 1])))
    loss, gradient = dropped(probs)
    assert loss == pytest.approx(np.log(2))
    np.testing.assert_allclose(gradient, [0, -2])


def test_float64_extremes_survive_default_float32():
    losses = calibration.log_loss([1e-60, 1 - 1e-10, 1e-9], [1, 0, 0], per_row=True)
    np.testing.assert_allclose(losses, [60 * np.log(10), 10 * np.log(10), 1e-9], rtol=1e-5)


def test_ties_go_to_the_first_class_as_in_argmax(dtype):
    counts = np.random.default_rng(1).integers(0, 3, (60, 3)) + np.eye(3)[LABELS[::-1]]
    probs = (counts / counts.sum(axis=1, keepdims=True)).astype(dtype)
    correct = calibration.accuracy(probs, LABELS, per_row=True)
    np.testing.assert_array_equal(correct, probs.argmax(axis=1) == LABELS)


@pytest.mark.parametrize("kind", [list, jnp.array, pd.Series, pl.Series])
def test_any_kind_of_column_is_taken(kind):
    assert calibration.brier_score(kind([0.9, 0.2]), kind([True, False])) == pytest.approx(0.025)


@pytest.mark.parametrize(
    ("probs", "labels", "message"),
    [
        ([0.5, np.nan], [0, 1], r"\[0, 1\].*row 1"),
        ([0.5, 2.3], [0, 1], "logits.*row 1"),
        ([[0.1, 0.2, 0.7], [0.5, np.nan, 0.5]], [0, 1], "row 1"),
        ([[0.1, 0.2, 0.7], [2.0, 1.0, 0.1]], [0, 1], "logits.*row 1"),
        ([[0.1, 0.2, 0.7], [0.6, 0.6, -0.2]], [0, 1], "row 1"),
        ([[0.1, 0.2, 0.7], [0.3, 0.3, 0.3]], [0, 1], "sum to 1.*row 1"),
        ([[1.0] * 17], [0], "sum to 1"),
        ([[0.1, 0.2, 0.7]] * 2, [0, 3], "0 to 2; see row 1"),
        ([[0.1, 0.2, 0.7]] * 2, [0, -1], "0 to 2; see row 1"),
        ([0.5, 0.5], [0, 0.5], "whole numbers"),
        ([[0.5], [0.5]], [0, 1], r"got \(2, 1\)"),
        ([0.5, 0.5], [[0], [1]], r"labels must be \(2,\)"),
        ([], [], "no rows"),
    ],
)
def test_bad_input_is_named(probs, labels, message):
    with pytest.raises(ValueError, match=message):
        calibration.ece(probs, labels)


@pytest.mark.parametrize("weights", [[1, -1], [1, np.nan], [0, 0], [1]])
def test_bad_weights_are_named(weights):
    with pytest.raises(ValueError, match="weights must"):
        calibration.log_loss([0.5, 0.5], [0, 1], weights=weights)


def test_rounded_probabilities_are_accepted():
    probs = [[1.00001, 0.00001, 0], [0.33, 0.33, 0.33]]
    assert calibration.log_loss(probs, [0, 1]) == pytest.approx(-np.log(0.33) / 2)


def test_a_large_table_is_scored_in_blocks_that_do_not_divide_it():
    probs = np.random.default_rng(2).dirichlet(np.ones(701), 1501).astype("float32")
    labels = np.arange(1501) % 701
    expected = np.square(probs - np.eye(701)[labels]).sum(axis=1)
    np.testing.assert_allclose(calibration.brier_score(probs, labels, per_row=True), expected, 1e-5)


def test_ten_million_float32_rows_match_float64():
    rng = np.random.default_rng(3)
    probs = expit(2 + rng.standard_normal(10**7, dtype="float32"))
    probs[::2] = 0.9  # Equal terms make rounding drift one way.
    labels = rng.random(10**7, dtype="float32") < 0.9
    exact = probs.astype(float)
    bins = np.ceil(exact * 15).astype(int)
    ece = np.abs(np.bincount(bins, labels - exact)).sum() / 10**7
    log_loss = -np.log(np.where(labels, exact, 1 - exact)).mean()
    assert calibration.ece(probs, labels) == pytest.approx(ece, abs=1e-6)
    assert calibration.log_loss(probs, labels) == pytest.approx(log_loss, abs=1e-6)
    brier = np.square(labels - exact).mean()
    assert calibration.brier_score(probs, labels) == pytest.approx(brier, abs=1e-6)
