import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special

from jaxprob import bayesopt, gp


def log_improvement_by_quadrature(z):
    """The integral of t pdf(t - z) over positive t, with pdf(z) taken outside."""
    scale = 1 / max(-z, 1)
    area = integrate.quad(lambda u: u * np.exp(u * scale * z - (u * scale) ** 2 / 2), 0, 60)[0]
    return np.log(area * scale**2) - z**2 / 2 - np.log(2 * np.pi) / 2


def test_log_expected_improvement_and_its_gradient_far_into_the_tail(dtype):
    z = np.array([5, 1, 0, -1, -2.9, -3.1, -5.9, -6.1, -15, -40, -1000])
    expected = np.array([log_improvement_by_quadrature(value) for value in z])
    score = jax.vmap(jax.value_and_grad(lambda best: bayesopt.log_expected_improvement(0, 1, best)))
    value, slope = jax.jit(score)(z.astype(dtype))
    tolerance = 2e-5 if dtype == "float32" else 1e-9
    np.testing.assert_allclose(value, expected, rtol=tolerance)
    np.testing.assert_allclose(slope, np.exp(special.log_ndtr(z) - expected), rtol=5 * tolerance)
    np.testing.assert_allclose(value[8:10], [-118.848, -808.299], atol=1e-3)


def test_expected_improvement_in_its_own_units():
    draws = np.random.default_rng(0).normal(1e9 + 1, 2, 400_000)
    expected = np.maximum(1e9 + 0.5 - draws, 0).mean()
    assert bayesopt.expected_improvement(1e9 + 1, 2, 1e9 + 0.5) == pytest.approx(expected, rel=0.01)


def test_without_uncertainty_the_improvement_is_the_gain():
    means = jnp.array([0.0, 1.0, 3.0])
    np.testing.assert_allclose(bayesopt.expected_improvement(means, 0.0, 1.0), [1, 0, 0])
    slopes = jax.grad(lambda mean: bayesopt.expected_improvement(mean, 0.0, 1.0).sum())(means)
    np.testing.assert_allclose(slopes, [-1, 0, 0])


def test_confidence_bound():
    assert bayesopt.lower_confidence_bound([1, 2], [0.5, 0], kappa=3).tolist() == [-0.5, 2]


def test_bad_input_raises_or_under_jit_is_nan():
    with pytest.raises(ValueError, match="std must not be negative"):
        bayesopt.expected_improvement(0, -1, 0)
    with pytest.raises(ValueError, match="share one shape"):
        bayesopt.expected_improvement(np.zeros((3, 1)), np.ones(3), 0)
    assert jnp.isnan(jax.jit(bayesopt.log_expected_improvement)(0.0, -1.0, 0.0))


def test_thompson_sampling_finds_the_minimum_of_a_well_known_function():
    x = np.stack(np.meshgrid(np.linspace(0, 10, 7), np.linspace(-1, 1, 7)), -1).reshape(-1, 2)
    y = (x[:, 0] / 5 - 1.3) ** 2 + x[:, 1]
    posterior = gp.condition(gp.RBF([8.0, 2.0], 4.0), x, y, noise_variance=1e-4)

    @jax.jit
    def choose(key):
        acquisition = bayesopt.thompson_sample(key, posterior)
        return bayesopt.maximize_acquisition(key, acquisition, [0, -1], [10, 1]).x

    first, second = choose(jax.random.key(0)), choose(jax.random.key(1))
    np.testing.assert_allclose([first, second], [[6.5, -1]] * 2, atol=0.15)
    assert first[0] != second[0]


def test_an_acquisition_follows_its_model_and_globals_and_compiles_once(compilations):
    box = {}

    def closeness(centre, x):
        return -((x - centre - box["shift"]) ** 2).sum(1)

    for centre, box["shift"] in [(0.2, 0.0), (0.7, 0.0), (0.7, 0.1)]:
        compilations.clear()
        bound = jax.tree_util.Partial(closeness, np.float32(centre))
        found = bayesopt.maximize_acquisition(jax.random.key(0), bound, [0.0], [1.0])
        assert np.asarray(found.x)[0] == pytest.approx(centre + box["shift"], abs=1e-3)
    assert not compilations
