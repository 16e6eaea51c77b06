import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from jaxprob import conformal


def test_weights_restore_coverage_under_covariate_shift():
    rng = np.random.default_rng(0)
    x = rng.normal([[0], [1]], size=(100, 2, 1000))
    y = np.exp(x / 2) * rng.normal(size=x.shape)

    def experiment(x, y):
        shift, zeros = conformal.fit_covariate_shift(*x), jnp.zeros(1000)
        rates = []
        for held, test in [(None, None), jnp.exp(x), (shift.weights, shift.predict(x[1]))]:
            upper = conformal.fit_intervals(zeros, y[0], weights=held).predict(zeros, weights=test)
            rates.append(jnp.mean(abs(y[1]) <= upper[1]))
        return jnp.array(rates), shift

    rates, shift = jax.jit(jax.vmap(experiment))(x, y)
    plain, *weighted = np.mean(rates, axis=0)
    assert plain < 0.8
    np.testing.assert_allclose(weighted, 0.905, atol=0.012)
    assert shift.converged.all()
    assert np.median(shift.effective_sample_size) == pytest.approx(1000 / np.e, rel=0.15)


def test_estimated_ratios_follow_mean_and_spread_in_any_units():
    rng = np.random.default_rng(0)
    x, test = rng.normal(size=5000), rng.normal(0.5, 0.7, 5000)
    features = [np.c_[1e9 + values, np.full(5000, 0.1)] for values in (x, test)]
    shift = conformal.fit_covariate_shift(*features)
    at = np.array([-0.5, 0.5, 1.5])
    expected = stats.norm.pdf(at, 0.5, 0.7) / stats.norm.pdf(at)
    np.testing.assert_allclose(shift.predict(np.c_[1e9 + at, [0.1] * 3]), expected, rtol=0.1)
    with pytest.raises(ValueError, match="2 columns"):
        shift.predict(at)


def test_class_weights_restore_coverage_under_label_shift():
    rng, before, after = np.random.default_rng(0), [0.7, 0.2, 0.1], [0.1, 0.3, 0.6]
    labels = np.stack([rng.choice(3, (200, 1000), p=p) for p in (before, after)], axis=1)
    signal = rng.normal(1.5 * np.eye(3)[labels])
    probs = softmax(1.5 * signal + np.log(before), axis=-1)

    def experiment(p, y):
        shift, rates = conformal.fit_label_shift(p[0], y[0], p[1]), []
        for weights in (None, np.divide(after, before), shift.class_weights):
            sets = conformal.fit_sets(p[0], y[0], class_weights=weights).predict(p[1])
            rates.append(sets[jnp.arange(1000), y[1]].mean())
        return jnp.array(rates), shift

    rates, shift = jax.jit(jax.vmap(experiment))(probs, labels)
    plain, *weighted = np.mean(rates, axis=0)
    assert plain < 0.8
    np.testing.assert_allclose(weighted, 0.903, atol=0.008)
    np.testing.assert_allclose(shift.test_frequencies.mean(axis=0), after, atol=0.02)
    assert shift.converged.all()


def test_equal_covariate_weights_leave_sets_unchanged():
    rng = np.random.default_rng(0)
    probs, labels, ones = rng.dirichlet([1] * 3, 99), rng.integers(3, size=99), np.ones(99)
    weighted = conformal.fit_sets(probs, labels, weights=ones).predict(probs, weights=ones)
    np.testing.assert_array_equal(weighted, conformal.fit_sets(probs, labels).predict(probs))


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="every class must occur"):
        conformal.fit_label_shift([0.2, 0.3], [0, 0], [0.9])
    with pytest.raises(ValueError, match="not all be zero"):
        conformal.effective_sample_size([0, 0])
    with pytest.raises(ValueError, match="test_features must be finite"):
        conformal.fit_covariate_shift([1, 2], [np.nan])
