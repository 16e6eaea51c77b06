import jax
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from jaxprob import calibration

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(0, 1.5, (3000, 5))
LABELS = (LOGITS + RNG.gumbel(size=LOGITS.shape)).argmax(axis=1)


def best_temperature(logits, weights=None):
    def loss(log_temperature):
        log_probs = log_softmax(logits / np.exp(log_temperature), axis=1)
        return -np.average(log_probs[np.arange(3000), LABELS], weights=weights)

    return np.exp(minimize_scalar(loss, (-1, 1), tol=1e-10).x)


def test_sharpened_logits_are_restored_with_accuracy_unchanged():
    before = softmax(2.5 * LOGITS, axis=1)
    fitted = calibration.fit_temperature(2.5 * LOGITS, LABELS)
    after = fitted.predict(2.5 * LOGITS)
    assert fitted.temperature == pytest.approx(2.5, rel=0.05)
    assert calibration.ece(before, LABELS) == pytest.approx(0.21, abs=0.025)
    assert calibration.ece(after, LABELS) < 0.03
    np.testing.assert_array_equal(np.argmax(after, axis=1), before.argmax(axis=1))


@pytest.mark.parametrize("sharpness", [0.01, 0.4, 20, 1000])
def test_any_scale_is_solved_exactly(sharpness):
    weights = np.linspace(0, 1, 3000)
    fitted = calibration.fit_temperature(sharpness * LOGITS, LABELS, weights=weights)
    assert fitted.converged
    assert fitted.temperature == pytest.approx(sharpness * best_temperature(LOGITS, weights), 1e-4)


def test_probabilities_are_refused_as_logits_and_taken_when_declared():
    probs = softmax(2.5 * LOGITS, axis=1).astype("float32")
    with pytest.raises(ValueError, match="from_probs=True"):
        calibration.fit_temperature(probs, LABELS)
    fitted = calibration.fit_temperature(probs, LABELS, from_probs=True)
    assert fitted.temperature == pytest.approx(2.5 * best_temperature(LOGITS), rel=1e-3)
    assert calibration.ece(fitted.predict(probs), LABELS) < 0.03
    with pytest.raises(ValueError, match="logits"):
        fitted.predict(LOGITS)
    with pytest.raises(ValueError, match="fitted on 5 classes"):
        fitted.predict(probs[:, :3])


@pytest.mark.parametrize(("labels", "bound"), [([0, 1], 1e-4), ([1, 0], 1e4)])
def test_without_a_finite_best_the_bound_is_flagged(labels, bound):
    fitted = calibration.fit_temperature([[2, 0], [0, 2]], labels)
    assert fitted.at_bound
    assert not fitted.converged
    assert fitted.temperature == pytest.approx(bound, rel=1e-3)


@pytest.mark.parametrize("mask", [-np.inf, np.finfo("float32").min])
def test_masked_classes_stay_impossible(mask):
    logits = LOGITS.copy()
    logits[LABELS != 4, 4] = mask
    fitted = calibration.fit_temperature(logits, LABELS)
    expected = best_temperature(logits.clip(min=-1e4))
    assert fitted.temperature == pytest.approx(expected, rel=1e-4)
    assert np.asarray(fitted.predict(logits))[LABELS != 4, 4].max() < 1e-37


@pytest.mark.parametrize("row", [[np.nan, 0], [np.inf, 0], [-np.inf, -np.inf]])
def test_unusable_logits_are_named(row):
    with pytest.raises(ValueError, match="see row 1"):
        calibration.fit_temperature([[2, 0], row], [0, 1])


def test_replicates_are_fitted_together_and_differentiated(dtype):
    def temperature(sharpness):
        return calibration.fit_temperature(sharpness * LOGITS, LABELS).temperature

    found, slopes = jax.jit(jax.vmap(jax.value_and_grad(temperature)))(np.array([0.5, 3, np.nan]))
    exact, tolerance = best_temperature(LOGITS), 1e-4 if dtype == "float32" else 1e-7
    assert found.dtype == dtype
    np.testing.assert_allclose(found, [0.5 * exact, 3 * exact, np.nan], rtol=tolerance)
    np.testing.assert_allclose(slopes[:2], exact, rtol=tolerance)


def test_the_cifar_10_table(shared_data):
    with np.load(shared_data("logits_cifar10_resnet50") / "data.npz") as data:
        fitted = calibration.fit_temperature(data["val_logits"], data["val_labels"])
        logits, labels = data["test_logits"], data["test_labels"]
    assert fitted.temperature == pytest.approx(1.0626, abs=1e-4)
    for probs, expected in [
        (softmax(logits, axis=1), (0.01552, 0.17551)),
        (softmax(logits / 1.1, axis=1), (0.00953, 0.17371)),
        (fitted.predict(logits), (0.00972, 0.17384)),
    ]:
        found = calibration.ece(probs, labels), calibration.log_loss(probs, labels)
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("sharpness", [1e-7, 30, 1e7])
def test_the_temperature_follows_the_logits_units(sharpness):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 8))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    expected = sharpness * calibration.fit_temperature(logits, labels).temperature
    fits = [calibration.fit_temperature(sharpness * logits, labels)]
    if sharpness == 30:
        probs = np.exp(30 * (logits - logits.max(axis=1, keepdims=True)))
        probs /= probs.sum(axis=1, keepdims=True)
        fits.append(calibration.fit_temperature(probs, labels, from_probs=True))
        np.testing.assert_allclose(fits[1].predict(probs), fits[0].predict(30 * logits), atol=1e-4)
    for fitted in fits:
        assert fitted.converged
        assert fitted.temperature == pytest.approx(float(expected), rel=1e-3)
