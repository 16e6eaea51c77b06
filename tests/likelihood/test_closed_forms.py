import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import log_expit

from jaxprob import likelihood

RNG = np.random.default_rng(0)
VALUES, COUNTS, REPEATS = RNG.normal(3, 2, 40), RNG.poisson(11, 40), np.tile([0, 1, 2, 3], 10)
SHARES = np.array([0.2, 0.3, 0.5])


def test_seven_heads_in_ten():
    fitted = likelihood.fit_bernoulli([1] * 7 + [0] * 3)
    assert (fitted.prob, fitted.std_error) == pytest.approx((0.7, 0.021**0.5))
    assert np.exp(fitted.log_likelihood) == pytest.approx(0.002224, abs=5e-7)


def test_many_flips_do_not_underflow():
    flips, grid = np.arange(2000) < 1400, np.linspace(0, 1, 101)
    curve = jax.jit(jax.vmap(lambda p: likelihood.bernoulli(flips, p)))(grid)
    assert grid[np.argmax(curve)] == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("function", "data", "params", "expected"),
    [
        (likelihood.bernoulli, COUNTS % 2, [0.3], stats.bernoulli.logpmf(COUNTS % 2, 0.3)),
        (likelihood.categorical, COUNTS % 3, [SHARES], np.log(SHARES)[COUNTS % 3]),
        (likelihood.normal, VALUES, [1.0, COUNTS], stats.norm.logpdf(VALUES, 1, COUNTS)),
        (likelihood.laplace, VALUES, [1.0, 2.0], stats.laplace.logpdf(VALUES, 1, 2)),
        (likelihood.poisson, COUNTS, [9.5], stats.poisson.logpmf(COUNTS, 9.5)),
    ],
)
def test_log_likelihoods_match_scipy(function, data, params, expected):
    np.testing.assert_allclose(function(data, *params, per_row=True), expected, rtol=1e-5)
    total = jax.jit(function)(data, *params, weights=REPEATS)
    assert total == pytest.approx(REPEATS @ expected, rel=1e-5)


def test_float32_keeps_large_counts_offsets_and_tiny_risks():
    counts = 1_000_000 + 100 * COUNTS
    expected = stats.poisson.logpmf(counts, 1e6)
    np.testing.assert_allclose(likelihood.poisson(counts, 1e6, per_row=True), expected, rtol=1e-4)
    assert likelihood.bernoulli(np.zeros(40), 1e-9) == pytest.approx(-4e-8, rel=1e-5)
    times = likelihood.fit_normal([1.8e9, 1.8e9 + 60])
    assert (times.mean - 1.8e9, times.variance) == (30, 900)


def test_weighted_estimates_are_those_of_repeated_rows():
    values, counts = VALUES.repeat(REPEATS), COUNTS.repeat(REPEATS)
    normal = likelihood.fit_normal(VALUES, weights=REPEATS)
    found = normal.mean, normal.variance, normal.unbiased_variance, normal.std_error
    assert found == pytest.approx(
        (values.mean(), values.var(), values.var(ddof=1), stats.sem(values))
    )
    peak = stats.norm.logpdf(values, *stats.norm.fit(values)).sum()
    assert normal.log_likelihood == pytest.approx(peak)
    laplace, best = likelihood.fit_laplace(VALUES, weights=REPEATS), stats.laplace.fit(values)
    assert (laplace.location, laplace.scale) == pytest.approx(best)
    assert laplace.log_likelihood == pytest.approx(stats.laplace.logpdf(values, *best).sum())
    poisson = likelihood.fit_poisson(COUNTS, exposure=2, weights=REPEATS)
    assert poisson.rate == pytest.approx(counts.mean() / 2)
    assert poisson.log_likelihood == pytest.approx(
        stats.poisson.logpmf(counts, counts.mean()).sum()
    )
    shares = likelihood.fit_categorical(COUNTS % 3, 4, weights=REPEATS).probs
    np.testing.assert_allclose(shares, np.bincount(counts % 3, minlength=4) / 60, rtol=1e-6)


def test_a_zero_rate_has_a_finite_gradient():
    assert jax.jit(jax.grad(lambda rate: likelihood.poisson([0, 0], rate)))(0.0) == -2


def test_cross_entropy_at_any_scale():
    losses = likelihood.cross_entropy([[800, 0], [1e6, 1e6 - 1]], [1, 0], per_row=True)
    np.testing.assert_allclose(losses, [800, -log_expit(1)], rtol=1e-6)
    assert likelihood.cross_entropy([800.0, 0.0], [0, 1]) == pytest.approx((800 + np.log(2)) / 2)


@pytest.mark.parametrize(
    ("loss", "best"),
    [
        (likelihood.squared_error, COUNTS.mean()),
        (likelihood.poisson_loss, np.log(COUNTS.mean())),
    ],
)
def test_a_loss_is_flat_at_its_estimate(loss, best):
    slope = jax.jit(jax.grad(lambda constant: loss(constant * np.ones(40), COUNTS)))
    assert slope(best) == pytest.approx(0, abs=1e-5)
    assert slope(best - 0.1) < -0.1


def test_absolute_error_keeps_its_digits_beside_an_offset():
    assert likelihood.absolute_error(VALUES + 1e9, np.full(40, 1e9)) == pytest.approx(
        abs(VALUES).mean()
    )


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (likelihood.squared_error, (VALUES[:, None], VALUES), "1 dimension"),
        (likelihood.normal, (VALUES, VALUES[:, None], 1), "mean must be a number or"),
        (likelihood.normal, (VALUES, 0, 0), "std must be positive"),
        (likelihood.categorical, ([0, 3], SHARES), "0 to 2; see row 1"),
        (likelihood.categorical, ([0, 1], 2 * SHARES), "sum to 1"),
        (likelihood.cross_entropy, ([[2, 1, 0.1]], [-1]), "0 to 2"),
        (likelihood.cross_entropy, ([[800, 0], [np.nan, 0]], [1, 0]), "see row 1"),
        (likelihood.bernoulli, ([0, 1], 1.2), r"\[0, 1\]"),
        (likelihood.fit_poisson, ([1, 1.5],), "whole numbers"),
        (likelihood.fit_normal, ([1, np.nan],), "finite; see row 1"),
        (likelihood.fit_normal, ([],), "no rows"),
    ],
)
def test_bad_input_is_named(function, args, message):
    with pytest.raises(ValueError, match=message):
        function(*args)
