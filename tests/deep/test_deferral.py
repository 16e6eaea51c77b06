from itertools import permutations

import jax
import numpy as np
import pytest

from jaxprob import deep, storage


def test_the_curve_averages_over_the_orders_of_ties():
    scores, losses = np.array([2, 1, 2, 2, 0.0]), np.array([3, 1, 0, 1, 0.0])
    orders = [list(o) for o in permutations(range(5)) if (np.diff(scores[list(o)]) >= 0).all()]
    expected = np.mean([losses[order].cumsum() / np.arange(1, 6) for order in orders], axis=0)
    for curve in deep.risk_coverage(scores, losses), jax.jit(deep.risk_coverage)(scores, losses):
        np.testing.assert_allclose(curve.risk, expected, rtol=1e-6)
        assert curve.risk_at(0.4) == 0.5
        assert curve.area == pytest.approx(expected.mean())
    assert deep.risk_coverage(losses, losses).excess_area == 0


@pytest.mark.parametrize(("level", "least", "most"), [(0.9, 0, 0.1), (None, 0.35, 0.7)])
def test_how_often_the_target_is_missed(level, least, most):
    # A row is wrong with probability score / 5, so a threshold t keeps an error rate of t / 10.
    scores, luck = np.random.default_rng(0).uniform(size=(2, 400, 2000))
    rules = [
        deep.fit_deferral(s, u < s / 5, 0.05, level=level)
        for s, u in zip(scores, luck, strict=True)
    ]
    assert least <= np.mean([rule.threshold / 10 > 0.05 for rule in rules]) <= most
    assert np.mean([rule.coverage for rule in rules]) > 0.25
    assert np.mean(~rules[0].predict(scores[0])) == rules[0].coverage


def test_too_few_rows_or_inseparable_ties_defer_everything():
    few = deep.fit_deferral(np.arange(20), np.zeros(20), 0.01)
    tied = deep.fit_deferral(np.ones(1000), np.arange(1000) >= 500, 0.1)
    for rule in few, tied:
        assert storage.loads(storage.dumps(rule)).predict([-np.inf, 0, 1]).all()


def test_losses_are_not_taken_for_errors():
    with pytest.raises(ValueError, match="true or false"):
        deep.fit_deferral([1, 2], [0.3, 2.0], 0.1)
