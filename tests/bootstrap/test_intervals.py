from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxprob import bootstrap
from jaxprob.bootstrap._draws import random_below

KEY = jax.random.key(0)
SKEWED = np.random.default_rng(0).lognormal(size=50)


def passes(count):
    return (np.arange(50) < count).astype(float)


@pytest.mark.parametrize("method", ["percentile", "basic", "bca"])
def test_intervals_match_scipy(method):
    found = bootstrap.interval(KEY, SKEWED, method=method)
    expected = stats.bootstrap((SKEWED,), np.mean, method=method, n_resamples=40_000, rng=0)
    tolerance = 0.1 * expected.standard_error
    np.testing.assert_allclose(
        [found.low, found.high], expected.confidence_interval, atol=tolerance
    )
    assert found.std_error == pytest.approx(SKEWED.std() / 50**0.5, rel=0.03)
    assert not found.widened | found.fallback


def test_44_passes_in_50():
    found = bootstrap.interval(KEY, passes(44), method="percentile")
    assert (found.estimate, found.low, found.high) == pytest.approx((0.88, 0.78, 0.96), abs=0.021)


def test_degenerate_data_fall_back_with_a_flag():
    median = bootstrap.interval(KEY, [1, 2, 2, 2, 3], jnp.median)
    assert (median.low, median.high, median.fallback) == (1, 3, True)
    constant = bootstrap.interval(KEY, 5 * passes(50))
    assert (constant.low, constant.high, constant.fallback) == (
        pytest.approx(5),
        pytest.approx(5),
        True,
    )
    perfect = bootstrap.interval(KEY, passes(50))
    assert (perfect.low, perfect.high) == pytest.approx((0.025 ** (1 / 50), 1), abs=1e-4)


def test_the_median_without_sorting_is_the_median():
    quick = bootstrap.interval(KEY, SKEWED, np.median, method="basic")
    plain = bootstrap.interval(KEY, SKEWED, partial(jnp.median), method="basic")
    np.testing.assert_allclose(quick.replicates, plain.replicates, rtol=1e-6)


def test_the_default_covers_every_pass_rate_where_the_percentile_fails():
    def coverage(method, rates):
        found = [bootstrap.interval(KEY, passes(k), method=method) for k in range(51)]
        low, high = np.array([(one.low, one.high) for one in found], float).round(6).T[..., None]
        chances = stats.binom.pmf(np.arange(51)[:, None], 50, rates)
        return (chances * ((low <= rates) & (rates <= high))).sum(axis=0)

    assert coverage("percentile", 0.98) == pytest.approx(0.635, abs=0.005)
    assert coverage("bca", np.linspace(0.002, 0.998, 250)).min() >= 0.95


def test_each_output_of_a_pytree_gets_its_own_interval():
    def scores(data):
        return {"accuracy": (data["guess"] == data["truth"]).mean(), "size": data["x"].mean(axis=0)}

    data = {"guess": [1] * 50, "truth": pd.Series([1] * 50), "x": np.c_[SKEWED, -SKEWED]}
    found, alone = bootstrap.interval(KEY, data, scores), bootstrap.interval(KEY, SKEWED)
    assert found.low["accuracy"] == pytest.approx(0.025 ** (1 / 50), abs=1e-4)
    np.testing.assert_allclose(found.low["size"], [alone.low, -alone.high], rtol=1e-3)
    assert found.replicates["size"].shape == (10_000, 2)


def test_pairing_cancels_what_the_items_share():
    noise = np.random.default_rng(1).normal(0.05, 0.05, 50)
    found = bootstrap.difference(KEY, SKEWED + noise, SKEWED)
    expected = stats.ttest_1samp(noise, 0).confidence_interval()
    np.testing.assert_allclose([found.low, found.high], expected, atol=2e-3)


@pytest.mark.parametrize("disagreements", [0, 1, 3])
def test_a_few_disagreements_prove_no_difference_either_way(disagreements):
    found = bootstrap.difference(KEY, passes(40 + disagreements), passes(40))
    assert found.low < 0 < 0.05 < found.high


def test_models_on_gsm8k(shared_data):
    marks = pd.read_csv(shared_data("llm_gsm8k_per_item") / "correct.csv.gz")
    a, b = marks["6b_verification"], marks["175b_finetuning"]
    found = bootstrap.difference(KEY, a, b)
    assert found.estimate == pytest.approx((515 - 458) / 1319, rel=1e-5)
    expected = stats.ttest_rel(a, b).confidence_interval()
    np.testing.assert_allclose([found.low, found.high], expected, atol=2e-3)


def test_long_work_in_rounds_gives_the_same_replicates(monkeypatch):
    whole = bootstrap.interval(KEY, SKEWED).replicates
    monkeypatch.setattr("jaxprob.bootstrap._resampling._ROUND_CELLS", 125_000)
    np.testing.assert_allclose(bootstrap.interval(KEY, SKEWED).replicates, whole, rtol=1e-6)


def test_a_large_offset_keeps_its_width():
    plain = bootstrap.interval(KEY, SKEWED, method="percentile")
    offset = bootstrap.interval(KEY, SKEWED + 1.8e9, method="percentile")
    assert offset.low - 1.8e9 == pytest.approx(float(plain.low), abs=1e-4)
    assert not jax.config.jax_enable_x64


def test_memory_does_not_grow_with_rows_times_resamples(lower_for_accelerators):
    run = partial(bootstrap.interval, num_resamples=100_000)
    data = jax.ShapeDtypeStruct((1_000_000,), "float32")
    assert jax.jit(run).lower(KEY, data).compile().memory_analysis().temp_size_in_bytes < 40e6
    assert "while" in lower_for_accelerators(run, KEY, data)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.r_[SKEWED[:49], np.nan], {}, "see row 49"),
        ((SKEWED, SKEWED[1:]), {}, "same number of rows"),
        ([1.0], {}, "two rows"),
        (SKEWED, {"level": 95}, "such as 0.95"),
        (SKEWED, {"method": "studentised"}, "method must be"),
        (SKEWED, {"num_resamples": 0}, "num_resamples"),
        (passes(1), {"statistic": lambda x: 1 / x.sum(), "method": "basic"}, "strata=labels"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        bootstrap.interval(KEY, data, **options)


def test_draws_are_uniform_and_independent_along_and_across_resamples():
    seeds = jax.random.bits(KEY, (500, 1, 2), "uint32")
    draws = np.asarray(jax.jit(random_below)(seeds, np.arange(1000), 20))
    for first, second in [(draws[:, ::2], draws[:, 1::2]), (draws[::2], draws[1::2])]:
        assert 0.001 < stats.chisquare(np.bincount((20 * first + second).ravel())).pvalue < 0.999


def test_exact_intervals_match_scipy_at_any_size():
    hits, trials = np.array([1, 44, 2, 5e6, 0.4]), np.array([2, 50, 1e7, 1e7, 7])
    low, high = bootstrap.proportion_interval(hits, trials, level=0.99)
    np.testing.assert_allclose(low, stats.beta.ppf(0.005, hits, trials - hits + 1), rtol=3e-5)
    np.testing.assert_allclose(high, stats.beta.ppf(0.995, hits + 1, trials - hits), rtol=3e-5)
