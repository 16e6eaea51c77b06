import jax
import numpy as np
import pytest
from scipy import stats

from jaxprob import conformal


def test_p_values_equal_their_definition_with_ties_groups_weights_and_a_mask():
    rng = np.random.default_rng(0)
    scores, test = rng.integers(8, size=100), rng.integers(-1, 10, size=30)
    groups, test_groups = rng.choice(["a", "b"], 100), rng.choice(["a", "b"], 30)
    weights, own, mask = rng.random(100), rng.random(30), rng.random(100) < 0.8
    peers = weights * mask * (groups == test_groups[:, None])
    expected = (own + (peers * (scores >= test[:, None])).sum(axis=1)) / (own + peers.sum(axis=1))
    options = {"groups": groups, "test_groups": test_groups, "weights": weights, "mask": mask}
    result = conformal.p_values(scores, test, test_weights=own, **options)
    np.testing.assert_allclose(result, expected)


def test_randomised_p_values_are_uniform_despite_ties():
    scores = np.random.default_rng(0).poisson(1, (5000, 6))
    keys = jax.random.split(jax.random.key(0), 5000)
    values = jax.vmap(lambda key, row: conformal.p_values(row[1:], row[0], key=key))(keys, scores)
    assert stats.kstest(values, "uniform").pvalue > 0.01


def test_weights_must_come_in_pairs():
    with pytest.raises(ValueError, match="both sets"):
        conformal.p_values([1, 2], [1], weights=[1, 1])
