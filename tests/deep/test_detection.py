import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from jaxprob import deep

tied_scores = st.lists(st.integers(0, 8), min_size=1, max_size=40)


@given(tied_scores, tied_scores)
def test_it_matches_scikit_learn_with_ties(familiar, unfamiliar):
    scores = np.array(familiar + unfamiliar)
    is_novel = np.arange(len(scores)) >= len(familiar)
    result = deep.ood_detection(familiar, unfamiliar)
    assert result.auroc == pytest.approx(roc_auc_score(is_novel, scores))
    for rate, positive, sign in (
        (result.false_positive_rate, is_novel, 1),
        (result.miss_rate, ~is_novel, -1),
    ):
        false_rates, recalls, _ = roc_curve(positive, sign * scores, drop_intermediate=False)
        assert rate == pytest.approx(false_rates[recalls >= 0.95][0])


def test_nan_raises_or_spoils_only_its_own_replicate():
    scores = np.array([[0.1, 0.4], [0.1, np.nan]])
    results = jax.jit(jax.vmap(deep.ood_detection, (0, None)))(scores, np.array([0.3, 0.8]))
    np.testing.assert_allclose(results.auroc, [0.75, np.nan])
    with pytest.raises(ValueError, match="row 1"):
        deep.ood_detection(scores[1], [0.3])
