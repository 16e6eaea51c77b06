import jax
import numpy as np
import pytest
from scipy.special import expit, log_expit, log_softmax, logit, softmax
from sklearn.datasets import load_digits
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB

from jaxprob import calibration, storage

RNG = np.random.default_rng(0)
ODDS = RNG.normal(0, 2, 2000)
DRAWS = RNG.random(2000)
HAPPENED = expit(ODDS) > DRAWS
LOGITS = RNG.normal(0, 1.5, (2000, 3))
LABELS = (LOGITS + RNG.gumbel(size=LOGITS.shape)).argmax(axis=1)


def softened_regression(*features):
    """Platt's targets, as two weighted copies of each row."""
    events, others = HAPPENED.sum(), (~HAPPENED).sum()
    targets = np.where(HAPPENED, (events + 1) / (events + 2), 1 / (others + 2))
    model = LogisticRegression(alpha=0, tol=1e-10)
    model.fit(np.tile(features, 2).T, np.repeat([1, 0], 2000), np.r_[targets, 1 - targets])
    return np.r_[model.coef_[0], model.intercept_]


def excess_loss(probs):
    """The mean divergence from the true class probabilities."""
    return (softmax(LOGITS, axis=1) * (log_softmax(LOGITS, axis=1) - np.log(probs))).sum(1).mean()


def test_platt_and_beta_match_logistic_regression():
    odds = 3 * ODDS + 1
    platt, beta = calibration.fit_platt(odds, HAPPENED), calibration.fit_beta(odds, HAPPENED)
    assert platt.converged
    assert beta.converged
    np.testing.assert_allclose([platt.slope, platt.intercept], softened_regression(odds), 1e-3)
    expected = softened_regression(log_expit(odds), -log_expit(-odds))
    np.testing.assert_allclose([beta.a, beta.b, beta.intercept], expected, 1e-3)


def test_platt_leaves_calibrated_probabilities_and_survives_huge_scores():
    probs = expit(ODDS)
    repaired = calibration.fit_platt(probs, HAPPENED, from_probs=True).predict(probs)
    np.testing.assert_allclose(repaired, probs, atol=0.03)
    huge = calibration.fit_platt(1e8 * ODDS, HAPPENED).predict(1e8 * ODDS)
    np.testing.assert_allclose(huge, repaired, atol=1e-4)


def test_platt_is_finite_on_separable_or_constant_input():
    separable = calibration.fit_platt(ODDS, ODDS > 0)
    assert separable.converged
    assert 0 < separable.predict(ODDS).min() < separable.predict(ODDS).max() < 1
    constant = calibration.fit_platt(np.full(2000, 3.0), HAPPENED)
    np.testing.assert_allclose(constant.predict(ODDS), HAPPENED.mean(), atol=1e-3)


def test_beta_never_slopes_down():
    fitted = calibration.fit_beta(ODDS, expit(np.abs(ODDS + 1) - 2) > DRAWS)
    assert fitted.a == 0 < fitted.b


@pytest.mark.parametrize("decimals", [1, 4])
def test_the_plain_staircase_matches_scikit_learn(decimals):
    odds, weights = ODDS.round(decimals), np.tile([0.0, 1, 2, 5], 500)
    fitted = calibration.fit_isotonic(odds, HAPPENED, weights=weights, prior=0, keep_order=False)
    expected = IsotonicRegression(out_of_bounds="clip").fit(odds, HAPPENED, weights).predict(odds)
    np.testing.assert_allclose(fitted.predict(odds)[weights > 0], expected[weights > 0], atol=1e-4)


def test_isotonic_stays_inside_zero_and_one_and_keeps_order():
    probs = [0.1, 0.2, 0.8, 0.9]
    fitted = calibration.fit_isotonic(probs, [0, 0, 1, 1], from_probs=True)
    assert (np.diff(np.r_[0, fitted.predict(probs), 1]) > 0).all()
    extremes = fitted.predict([0, 1e-40, 2e-40, 1])
    assert 0 < extremes.min() < extremes.max() < 1


def test_histogram_binning_gives_each_bins_frequency():
    fitted = calibration.fit_histogram(ODDS, HAPPENED, bins=[0, 0.3, 1])
    low = logit(0.3) >= ODDS
    expected = np.where(
        low,
        (HAPPENED[low].sum() + 0.15) / (low.sum() + 1),
        (HAPPENED[~low].sum() + 0.65) / ((~low).sum() + 1),
    )
    np.testing.assert_allclose(fitted.predict(ODDS), expected, rtol=1e-5)


def test_matrix_scaling_runs_from_maximum_likelihood_to_a_temperature():
    logits = LOGITS @ np.array([[2, 1, 0], [0, 2, 0], [0.5, 0, 1]]) + [1, 0, -1]
    features = log_softmax(logits / calibration.fit_temperature(logits, LABELS).temperature, axis=1)
    free = LogisticRegression(alpha=0, tol=1e-8).fit(features, LABELS).predict_proba(features)
    for strength, expected in [(0.0, free), (1e9, np.exp(features))]:
        fitted = calibration.fit_matrix(logits, LABELS, strength=strength)
        assert fitted.converged
        assert np.abs(fitted.predict(logits) - expected).mean() < 2e-3


def test_one_against_the_rest_repairs_overconfidence():
    fitted = calibration.fit_isotonic(3 * LOGITS, LABELS)
    assert excess_loss(fitted.predict(3 * LOGITS)) < 0.02 < excess_loss(softmax(3 * LOGITS, axis=1))


@pytest.mark.parametrize(
    ("distorted", "methods"),
    [
        (LOGITS, {"none"}),
        (2.5 * LOGITS, {"temperature"}),
        (np.where(softmax(LOGITS, axis=1) < 0.03, -np.inf, LOGITS), {"spline"}),
        (LOGITS + np.array([1, 0, -1]), {"vector", "shrunk vector"}),
        (LOGITS @ np.array([[2, 1.5, 0], [0, 2, 1.5], [1.5, 0, 2]]), {"matrix", "loose matrix"}),
    ],
)
def test_fit_picks_the_simplest_repair_that_is_needed(distorted, methods, tmp_path):
    storage.save(tmp_path / "repair", calibration.fit(distorted, LABELS))
    fitted = storage.load(tmp_path / "repair")
    assert fitted.method in methods
    assert fitted.method in repr(fitted)
    assert excess_loss(fitted.predict(distorted)) < 0.03


def test_fit_on_an_event_leaves_a_good_model_alone_and_mends_a_shifted_one():
    good, shifted = calibration.fit(ODDS, HAPPENED), calibration.fit(ODDS + 1, HAPPENED)
    assert (good.method, shifted.method) == ("none", "platt")
    np.testing.assert_allclose(good.predict(ODDS), expit(ODDS), atol=1e-6)
    assert shifted.repair.intercept == pytest.approx(-1, abs=0.15)


def test_fit_chooses_on_a_sample_of_large_data_and_then_uses_all_of_it(monkeypatch):
    monkeypatch.setattr("jaxprob.calibration.selection._MAX_CELLS", 4000)
    odds, happened = np.tile(3 * ODDS, 2), np.tile(HAPPENED, 2)
    exact = calibration.fit_temperature(odds, happened).temperature
    assert calibration.fit(odds, happened).repair.temperature == exact


def test_fit_never_concludes_certainty_from_a_run_of_right_answers():
    fitted = calibration.fit(ODDS, ODDS > 0)
    assert fitted.method != "temperature"
    assert np.isfinite(fitted.predict_log(ODDS)).all()


def test_a_steep_spline_does_not_loosen_the_matrix_prior():
    # Naive Bayes is sure of everything, and its few errors call for steep slopes.
    images, digits = load_digits(return_X_y=True)
    logits = MultinomialNB().fit(images[::3], digits[::3]).predict_log_proba(images)
    fitted = calibration.fit_matrix(logits[1::3], digits[1::3], strength=16, spline=True)
    plain = calibration.fit_temperature(logits[1::3], digits[1::3])
    ours, theirs = (
        calibration.log_loss(repair.predict(logits[2::3]), digits[2::3])
        for repair in (fitted, plain)
    )
    assert ours < 1.1 * theirs


def test_fit_chooses_alike_when_compiled():
    compiled = jax.jit(calibration.fit)(ODDS + 1, HAPPENED)
    eager = calibration.fit(ODDS + 1, HAPPENED)
    assert compiled.method == eager.method
    np.testing.assert_allclose(compiled.losses, eager.losses, rtol=1e-4)


def test_the_whole_pipeline_lowers_for_accelerators(lower_for_accelerators):
    def pipeline(logits, labels):
        probs = calibration.fit_vector(logits, labels).predict(logits)
        return calibration.reliability_curve(probs, labels), calibration.smooth_ece(probs, labels)

    assert "HIGHEST" in lower_for_accelerators(pipeline, LOGITS, LABELS)


@pytest.mark.parametrize("flipped", [False, True])
def test_isotonic_regression_is_not_drawn_away_by_certain_forecasts(flipped):
    rng = np.random.default_rng(0)
    probs = rng.choice([0, 0, 0, 0.1, 0.2, 0.3, 0.6, 0.7, 0.8, 0.9], 1000)
    happened = rng.random(1000) < np.where(probs < 0.5, 0.03, 0.85)
    fitted = calibration.fit_isotonic(abs(flipped - probs), happened ^ flipped, from_probs=True)
    found = abs(flipped - fitted.predict(abs(flipped - np.array([0.1, 0.2, 0.3]))))
    np.testing.assert_allclose(found, 0.04, atol=0.02)
