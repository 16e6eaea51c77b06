import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxprob import conformal
from jaxprob.conformal.lifetimes import _censoring_weights


def test_coverage_under_each_kind_of_censoring():
    rng = np.random.default_rng(0)
    scale = rng.uniform(5, 15, (500, 600))
    lives, noise = scale * rng.weibull(2, scale.shape), rng.exponential(size=scale.shape)

    def experiment(scale, life, noise):
        def rate(ends, test_weights=None, **options):
            times, guess = jnp.minimum(life, ends), jnp.sqrt(scale)
            fitted = conformal.fit_lifetime_bounds(guess, times, **options)
            bounds = fitted.predict(guess, weights=test_weights)
            return jnp.mean(jnp.exp(-((bounds / scale) ** 2)))

        ends, uneven, weights = 12 * noise, scale**2 / 8 * noise, jnp.exp(40 / scale**2)
        return {
            "unknown": rate(ends),
            "known": rate(ends, horizon=5, censoring_times=ends),
            "estimated": rate(ends, horizon=5, failed=life <= ends),
            "uneven": rate(uneven, weights, horizon=5, censoring_times=uneven, weights=weights),
        }

    rates = jax.tree.map(np.mean, jax.jit(jax.vmap(experiment))(scale, lives, noise))
    assert rates.pop("unknown") > 0.95
    np.testing.assert_allclose(list(rates.values()), 0.902, atol=0.005)


def test_censoring_weights_rebuild_the_kaplan_meier_curve_with_ties():
    rng = np.random.default_rng(0)
    times, failed = rng.integers(1, 12, 80).astype(float), rng.random(80) < 0.6
    mask = rng.random(80) < 0.9
    weights = _censoring_weights(times, failed, mask, horizon=9.0)
    curve = stats.ecdf(stats.CensoredData.right_censored(times[mask], ~failed[mask])).sf
    for age in range(9):
        assert weights[times > age].sum() / mask.sum() == pytest.approx(curve.evaluate(age))


def test_bounds_stay_between_zero_and_the_horizon():
    fitted = conformal.fit_lifetime_bounds([10] * 19, range(1, 20), horizon=5)
    np.testing.assert_allclose(fitted.predict([10, 100]), [2, 5])
    with pytest.warns(conformal.InfiniteBoundWarning):
        assert conformal.fit_lifetime_bounds([10] * 3, [1, 2, 3]).predict(10) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"failed": [1] * 20}, "give a horizon"),
        ({"failed": [1] * 20, "horizon": 50}, "no unit reaches the horizon"),
        ({"censoring_times": [5] * 20, "horizon": 5}, "must not exceed"),
        ({"predictions": [0] * 20}, "must be positive"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        conformal.fit_lifetime_bounds(**{"predictions": [5] * 20, "times": range(20)} | options)
