import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

from jaxprob import bootstrap

KEY = jax.random.key(0)


def coverage(samples, **options):
    """How often the default interval holds a true mean of zero."""

    def one(run):
        return bootstrap.interval(*run, num_resamples=400, **options)

    found = jax.lax.map(one, (jax.random.split(KEY, len(samples)), samples))
    return np.mean((np.asarray(found.low) <= 0) & (np.asarray(found.high) >= 0))


def test_ten_pumps_are_worth_ten_readings_however_many_rows():
    pumps, names = np.random.default_rng(0).normal(size=10), np.tile(list("abcdefghij"), 100)
    found = bootstrap.interval(KEY, np.tile(pumps, 100), clusters=names)
    assert found.std_error == pytest.approx(pumps.std() / 10**0.5, rel=0.03)
    student = stats.ttest_1samp(pumps, 0).confidence_interval()
    assert found.high - found.low == pytest.approx(student.high - student.low, rel=0.05)
    perfect = bootstrap.interval(KEY, np.ones(1000), clusters=names)
    assert perfect.low == pytest.approx(0.025**0.1, abs=1e-3)


def test_unequal_clusters_are_covered():
    rng = np.random.default_rng(1)
    clusters = rng.permutation(np.repeat(np.arange(20), rng.integers(1, 9, 20)))
    samples = rng.normal(size=(500, 20))[:, clusters] + rng.normal(size=(500, len(clusters)))
    assert 0.92 < coverage(samples, clusters=clusters) < 0.98


def test_blocks_cover_a_dependent_series():
    noise = np.random.default_rng(2).normal(size=(500, 200))
    assert 0.91 < coverage(signal.lfilter([1], [1, -0.5], noise), block_length=15) < 0.98


def test_strata_keep_their_sizes():
    strata, noise = np.arange(50) % 5, np.random.default_rng(3).normal(size=50)
    found = bootstrap.interval(KEY, 100 * strata + noise, strata=strata.astype(str))
    within = noise.reshape(10, 5).var(axis=0, ddof=1).mean()
    assert found.high - found.low == pytest.approx(2 * 1.96 * (within / 50) ** 0.5, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": [1, 1, 1, 1]}, "at least two"),
        ({"clusters": [1, 2]}, "one for each row"),
        ({"clusters": ["a", "b", None, "a"]}, "missing label; see row 2"),
        ({"clusters": pd.array(["a", "b", None, "a"], dtype="string")}, "missing label; see row 2"),
        ({"strata": [1, 1, np.nan, 2]}, "missing label; see row 2"),
        ({"strata": [1, 2, 3, 4]}, "of its own"),
        ({"block_length": 3}, "from 1 to 2"),
        ({"block_length": 2, "strata": [1, 1, 2, 2]}, "at most one"),
    ],
)
def test_bad_designs_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        bootstrap.interval(KEY, [1, 2, 3, 4], **options)


@pytest.mark.parametrize("count", [2, 3, 5])
def test_few_clusters_stay_within_the_statistics_range_but_a_mean_keeps_its_width(count):
    rng, labels = np.random.default_rng(3), np.repeat(np.arange(count), 30 // count)
    x = rng.normal(size=30)
    y = x + 0.25 * rng.normal(size=30) * np.geomspace(0.2, 2, count)[labels]

    def three(data):
        return jnp.corrcoef(*data)[0, 1], jnp.var(data[1] - data[0]), data[0].mean()

    options = {"clusters": labels, "num_resamples": 2000, "method": "percentile"}
    found = bootstrap.interval(jax.random.key(0), (x, y), three, **options)
    assert found.estimate[0] < found.high[0] <= 1
    assert found.estimate[1] > found.low[1] >= 0
    student = 2 * stats.t.ppf(0.975, count - 1) * stats.sem(x.reshape(count, -1).mean(1))
    assert found.high[2] - found.low[2] > 0.7 * student


def test_half_precision_gives_the_interval_of_its_values():
    values = jnp.asarray(np.random.default_rng(0).normal(100, 1, 5000), jnp.bfloat16)
    found = bootstrap.interval(jax.random.key(0), values, num_resamples=500)
    assert found.high - found.low == pytest.approx(2 * 1.96 / 5000**0.5, rel=0.2)
