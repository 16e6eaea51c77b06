import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxprob import conformal
from jaxprob.conformal import InfiniteBoundWarning
from jaxprob.conformal._rank import parse_alpha, points_needed, rank


def exact_rank(count, alpha):
    return math.ceil((count + 1) * (1 - alpha))


def reference(scores, alpha=Fraction(1, 10)):
    return np.concatenate([np.sort(scores), [np.inf]])[exact_rank(len(scores), alpha) - 1]


@settings(max_examples=300)
@given(
    st.integers(0, 2**31 - 2),
    st.integers(1, 10**8 - 1).map(lambda digits: Fraction(digits, 10**8))
    | st.fractions(Fraction(1, 1000), Fraction(999, 1000), max_denominator=1000),
)
def test_rank_equals_rational_arithmetic(count, alpha):
    # Just under a multiple of the denominator the product is whole, and rounding does most harm.
    whole = max(count - count % alpha.denominator - 1, 0)
    counts, rate = [count, whole, max(whole - 1, 0)], parse_alpha(float(alpha))
    assert jax.jit(rank)(np.array(counts), rate).tolist() == [exact_rank(n, alpha) for n in counts]
    assert points_needed(rate) == math.ceil(1 / alpha) - 1


@pytest.mark.parametrize(
    ("count", "alpha", "expected"),
    [
        (20, 0.1, 19),
        (99, 0.1, 90),
        (9, 0.1, 9),
        (99, 0.45, 55),
        (19, 0.05, 19),
        (99, 1 - 0.9, 90),
        (2, 1 / 3, 2),
        (99, np.float32(0.01), 99),
        (264_798, 0.01, 262_152),
    ],
)
def test_known_ranks(count, alpha, expected):
    assert conformal.quantile(np.arange(1, count + 1, dtype=np.float32), alpha) == expected


def test_rank_is_exact_with_traced_masks_and_alphas():
    scores, counts, percents = jnp.arange(1.0, 101), np.arange(101), np.arange(1, 100)
    ranks = np.array([[exact_rank(n, Fraction(p, 100)) for p in range(1, 100)] for n in range(101)])
    expected = np.where(ranks > counts[:, None], np.inf, ranks)

    def first(count, alpha):
        return conformal.quantile(scores, alpha, mask=scores <= count)

    np.testing.assert_array_equal(jax.vmap(lambda n: first(n, percents / 100))(counts), expected)
    traced = jax.jit(jax.vmap(first, (0, None)))(counts, percents / 100)
    np.testing.assert_array_equal(traced, expected)


@pytest.mark.parametrize("size", [50, 3000, 140_001])
def test_selection_equals_sorting_on_awkward_scores(size, dtype):
    rng = np.random.default_rng(size)
    normal = rng.normal(size=size)
    cases = [
        normal,
        np.sort(normal),
        -np.exp(15 * normal),
        1e6 + normal,
        rng.poisson(1, size),
        np.zeros(size),
        np.maximum(normal, 0),
        np.where(abs(normal) > 1.2, np.copysign(np.inf, normal), normal),
        np.arange(size) % 65,
    ]
    alphas = [Fraction(1, size + 1), Fraction(1, 10), Fraction(1, 2), Fraction(size, size + 1)]
    for offset, case in enumerate(cases):
        scores = np.append(np.zeros(offset), case).astype(dtype)[offset:]
        result = conformal.quantile(scores, [float(alpha) for alpha in alphas])
        assert result.dtype == dtype
        np.testing.assert_array_equal(result, [reference(scores, alpha) for alpha in alphas])


def test_too_few_points_give_infinity_and_say_how_many_are_needed():
    with pytest.warns(InfiniteBoundWarning, match="9 calibration points .* got 5") as caught:
        assert conformal.quantile([1, 2, 3, 4, 5]) == np.inf
    assert caught[0].filename == __file__
    with pytest.warns(InfiniteBoundWarning, match="9 calibration points"):
        assert jax.jit(conformal.quantile)(jnp.arange(5.0)) == np.inf


def test_masking_equals_dropping_rows():
    scores = np.random.default_rng(0).normal(size=60)
    mask = np.arange(60) % 3 > 0
    assert conformal.quantile(np.where(mask, scores, np.nan), mask=mask) == reference(scores[mask])


@pytest.mark.parametrize("num_groups", [3, 70])
def test_each_group_has_its_own_quantile(num_groups):
    rng = np.random.default_rng(0)
    scores, groups = rng.normal(size=3000), rng.integers(num_groups, size=3000)
    mask = rng.random(3000) < 0.8
    expected = [reference(scores[mask & (groups == g)]) for g in range(num_groups)]
    np.testing.assert_array_equal(conformal.quantile(scores, groups=groups, mask=mask), expected)


def test_a_small_group_is_named():
    groups = pl.Series(["north"] * 20 + ["east"] * 5)
    with pytest.warns(InfiniteBoundWarning, match="too few in group 'east'"):
        assert conformal.quantile(range(1, 26), groups=groups).tolist() == [np.inf, 19]


def test_the_test_point_has_its_own_weight():
    with pytest.warns(InfiniteBoundWarning, match="1 of 2 test weights"):
        result = conformal.quantile(range(1, 10), weights=np.ones(9), test_weights=[1, 2])
    assert result.tolist() == [9, np.inf]


def test_a_test_point_unlike_any_calibration_point_gets_infinity():
    with pytest.warns(InfiniteBoundWarning):
        assert conformal.quantile(range(20), weights=np.zeros(20), test_weights=100) == np.inf


def test_equal_weights_give_the_exact_rank():
    scores, counts = jnp.arange(1.0, 401), np.arange(19, 401)

    def first(count):
        weights = jnp.where(scores <= count, 0.37, 0)
        return conformal.quantile(scores, [0.05, 0.1, 0.45], weights=weights, test_weights=0.37)

    expected = [[exact_rank(n, Fraction(p, 100)) for p in (5, 10, 45)] for n in counts.tolist()]
    np.testing.assert_array_equal(jax.vmap(first)(counts), expected)


@given(st.integers(0, 1000))
def test_whole_weights_act_as_repeated_scores_within_groups(seed):
    rng = np.random.default_rng(seed)
    scores, weights, groups = rng.normal(size=60), rng.integers(5, size=60), np.arange(60) % 2
    result = conformal.quantile(scores, groups=groups, weights=weights, test_weights=1)
    assert result.tolist() == [reference(scores[g::2].repeat(weights[g::2])) for g in (0, 1)]


@pytest.mark.parametrize("tilt", [1, -3])
def test_many_weighted_scores_give_numpys_quantile(tilt):
    # Where the highest scores weigh little, sorting only those would not be enough.
    scores = np.random.default_rng(0).normal(size=50_000)
    weights, mask = np.exp(tilt * scores), np.arange(50_000) % 7 > 0
    share = 0.9 * (1 + 2 / weights[mask].sum())
    expected = np.quantile(scores, share, weights=weights * mask, method="inverted_cdf")
    assert conformal.quantile(scores, weights=weights, mask=mask, test_weights=2) == expected


def test_gradient_is_that_of_the_chosen_score():
    scores = jax.random.normal(jax.random.key(0), (2500,))
    np.testing.assert_array_equal(jax.grad(conformal.quantile)(scores), scores == reference(scores))


def test_a_bad_replicate_is_nan_and_spares_the_others():
    scores = jnp.tile(jnp.arange(1.0, 21), (3, 1)).at[1, 3].set(jnp.nan)
    result = jax.vmap(conformal.quantile)(scores, jnp.array([0.1, 0.1, 1.5]))
    np.testing.assert_array_equal(result, [19, np.nan, np.nan])


def test_host_data_can_be_closed_over_under_jit():
    assert jax.jit(lambda x: x + conformal.quantile(np.arange(1.0, 21)))(1.0) == 20


def test_nearby_sizes_share_one_program(caplog):
    conformal.quantile(np.arange(800.0))
    with jax.log_compiles():
        for size in range(801, 820):
            conformal.quantile(np.arange(float(size)), size / 2000)
    assert not caplog.records


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scores": [*range(18), np.nan, np.nan]}, "must not be NaN; see row 18, 19"),
        ({"scores": []}, "no calibration points"),
        ({"scores": np.ones((20, 1))}, "1 dimension"),
        ({"alpha": 90}, "between 0 and 1"),
        ({"alpha": 0}, "between 0 and 1"),
        ({"mask": [True] * 19}, "rows must match"),
        ({"mask": [2] * 20}, "true or false"),
        ({"weights": [1] * 20}, "test_weights together"),
        ({"weights": [-1] * 20, "test_weights": 1}, "not be negative"),
        ({"groups": [0] * 19 + [-1], "num_groups": 2}, "among 0, 1; see row 19"),
        ({"groups": ["a"] * 19 + [None]}, "missing label; see row 19"),
        ({"groups": [1.0] * 19 + [np.nan]}, "see row 19"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        conformal.quantile(**{"scores": range(20)} | options)
