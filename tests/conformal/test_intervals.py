from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxprob import conformal, storage


def test_each_side_has_its_promised_coverage():
    targets = np.random.default_rng(0).exponential(size=(4000, 89)).astype(np.float32)

    def misses(y):
        rates = {}
        for sides in ("symmetric", "asymmetric", "lower", "upper"):
            fitted = conformal.fit_intervals(jnp.ones(39), y[:39], sides=sides)
            lower, upper = fitted.predict(1.0)
            rates[sides] = jnp.array([jnp.mean(y[39:] < lower), jnp.mean(y[39:] > upper)])
        return rates

    rates = jax.tree.map(lambda x: np.mean(x, axis=0), jax.jit(jax.vmap(misses))(targets))
    assert rates["symmetric"].sum() == pytest.approx(0.1, abs=0.004)
    np.testing.assert_allclose(rates["asymmetric"], [0.05, 0.05], atol=0.003)
    np.testing.assert_allclose(rates["lower"], [0.1, 0], atol=0.004)
    np.testing.assert_allclose(rates["upper"], [0, 0.1], atol=0.004)


def test_adaptive_intervals_even_out_coverage_where_constant_width_does_not():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (200, 2500))
    y = 3 * np.sin(x) + (0.3 + 0.15 * x) * rng.normal(size=x.shape)
    columns = []
    for at, values in zip(x, y, strict=True):
        mean = np.polynomial.Polynomial.fit(at[:1000], values[:1000], 7)(at)
        spread = np.polynomial.Polynomial.fit(at[:1000], abs(values - mean)[:1000], 1)(at)
        low, high = np.quantile(((values - mean) / spread)[:1000], [0.05, 0.95])
        columns.append([mean, spread, mean + low * spread, mean + high * spread, values, at])

    def experiment(table):
        (f, s, low, high, y, _), test = table[:, 1000:1500], table[:, 1500:]
        region = jnp.digitize(table[5], jnp.array([3, 7]))
        grouped = conformal.fit_intervals(f, y, groups=region[1000:1500], num_groups=3)
        bounds = {
            "constant": conformal.fit_intervals(f, y).predict(test[0]),
            "scaled": conformal.fit_intervals(f, y, scale=s).predict(test[0], scale=test[1]),
            "cqr": conformal.fit_quantile_intervals(low, high, y).predict(test[2], test[3]),
            "grouped": grouped.predict(test[0], groups=region[1500:]),
        }
        evaluate = partial(conformal.evaluate_intervals, groups=region[1500:], num_groups=3)
        return {name: evaluate(*pair, test[4]) for name, pair in bounds.items()}

    reports = jax.jit(jax.vmap(experiment))(np.array(columns))
    by_region = {name: np.mean(report.by_group.rate, axis=0) for name, report in reports.items()}
    for report in reports.values():
        assert np.mean(report.coverage.rate) == pytest.approx(0.9, abs=0.006)
    np.testing.assert_allclose(by_region["constant"][::2], [1.0, 0.78], atol=0.015)
    np.testing.assert_allclose([by_region["scaled"], by_region["cqr"]], 0.9, atol=0.03)
    np.testing.assert_allclose(by_region["grouped"], 0.903, atol=0.008)


def test_two_tails_need_twice_the_points():
    with pytest.warns(conformal.InfiniteBoundWarning, match="19 calibration points"):
        fitted = conformal.fit_intervals(np.zeros(18), np.arange(18) - 9, sides="asymmetric")
    assert fitted.predict(0) == (-np.inf, np.inf)


def test_an_empty_quantile_interval_becomes_a_point():
    fitted = conformal.fit_quantile_intervals([-2] * 40, [2] * 40, [0] * 40)
    np.testing.assert_array_equal(fitted.predict([-1, -3], [1, 3]), [[0, -1], [0, 1]])


def test_crossed_quantiles_are_swapped():
    fitted = conformal.fit_quantile_intervals([1] * 19, [-1] * 19, range(1, 20))
    np.testing.assert_array_equal(fitted.predict([2, 0], [0, 2]), [[-17, -17], [19, 19]])


def test_a_large_offset_leaves_the_width_alone():
    predictions, targets = np.random.default_rng(0).normal(size=(2, 200))
    plain = conformal.fit_intervals(predictions, targets).predict(predictions)
    far = conformal.fit_intervals(predictions + 1e9, targets + 1e9).predict(predictions + 1e9)
    np.testing.assert_allclose(np.array(far) - 1e9, plain, atol=1e-6)
    assert not jax.enable_x64.value


@pytest.mark.parametrize("scaled", [False, True])
def test_rounding_never_uncovers_targets_tied_at_the_threshold(scaled, dtype):
    def covers(f, y, s):
        scale = {"scale": jnp.full(20, s)} if scaled else {}
        fitted = conformal.fit_intervals(jnp.full(20, f), jnp.full(20, y), **scale)
        lower, upper = fitted.predict(jnp.full(20, f), **scale)
        return (lower <= y) & (y <= upper)

    f, y, s = np.random.default_rng(0).normal(size=(3, 2000)).astype(dtype)
    assert jax.jit(jax.vmap(covers))(f, y, abs(s)).all()


def test_several_alphas_lead_the_result_and_survive_saving(tmp_path):
    fitted = conformal.fit_intervals([0] * 38, range(1, 39), [0.1, 0.5], groups=list("ab" * 19))
    storage.save(tmp_path / "fit.npz", fitted)
    upper = storage.load(tmp_path / "fit.npz").predict([0, 0, 1], groups=list("baa"))[1]
    assert upper.tolist() == [[36, 35, 36], [20, 19, 20]]
    with pytest.raises(ValueError, match="among 'a', 'b'; see row 0"):
        fitted.predict([0], groups=["c"])


def test_masked_nan_spoils_no_gradient():
    targets = jnp.arange(1.0, 21).at[19].set(jnp.nan)

    def upper(offset):
        fitted = conformal.fit_intervals(jnp.full(20, offset), targets, mask=targets > 0)
        return fitted.predict(0.0)[1]

    assert jax.value_and_grad(upper)(0.0) == (18, -1)


def test_it_lowers_for_accelerators(lower_for_accelerators):
    def bounds(x):
        weighted = conformal.fit_intervals(x, 2 * x, weights=x).predict(x, weights=x)
        return weighted, conformal.fit_intervals(x, 2 * x).predict(x)

    assert "callback" not in lower_for_accelerators(bounds, jnp.ones(3000))


@pytest.mark.parametrize(
    ("fit", "predict", "message"),
    [
        ({"predictions": np.zeros((20, 1))}, {}, r"shape \(20, 1\)"),
        ({"targets": [0] * 19}, {}, "rows must match"),
        ({"targets": [0] * 19 + [np.inf]}, {}, "targets must be finite; see row 19"),
        ({"scale": [0] * 20}, {}, "scale must be positive"),
        ({"sides": "both"}, {}, "sides must be"),
        ({"scale": [1] * 20}, {}, "fitted with scale"),
        ({"weights": [1] * 20}, {}, "fitted with weights"),
        ({}, {"groups": [0]}, "fitted without groups"),
    ],
)
def test_bad_input_is_named(fit, predict, message):
    options = {"predictions": [0] * 20, "targets": range(20)} | fit
    with pytest.raises(ValueError, match=message):
        conformal.fit_intervals(**options).predict([0], **predict)
