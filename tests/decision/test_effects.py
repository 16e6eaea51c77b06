import jax
import numpy as np
import pytest

from jaxprob import decision

PUMPS = np.arange(60).repeat(20)


def logs(replicates=400):
    """Risky pumps are serviced more often, and a service takes away a third of the risk."""
    rng = np.random.default_rng(0)
    risk = rng.uniform(0, 1, (replicates, 60))[:, PUMPS]
    propensity = 0.1 + 0.8 * risk
    acted = rng.random(risk.shape) < propensity
    outcome = 6 * risk * (1 - acted / 3) + rng.normal(size=risk.shape)
    return risk, acted, outcome, propensity


@pytest.mark.parametrize("doubly_robust", [False, True])
def test_intervals_cover_the_effect_whose_sign_the_naive_comparison_gets_wrong(doubly_robust):
    risk, acted, outcome, propensity = logs()

    def estimate(risk, *log):
        wrong_model = risk[:, None] * np.array([5.0, 4.5]) if doubly_robust else None
        return decision.action_effect(*log, predictions=wrong_model, clusters=PUMPS)

    found = jax.jit(jax.vmap(estimate))(risk, acted, outcome, propensity)
    assert outcome[acted].mean() - outcome[~acted].mean() > 0
    assert 0.92 < ((found.low < -1) & (found.high > -1)).mean() < 0.98


def test_another_policys_value_is_covered_only_when_pumps_are_the_clusters():
    risk, *log = logs()
    truth = 6 * (0.5 - 0.375 / 3)

    def coverage(clusters):
        found = jax.vmap(lambda *a: decision.policy_value(*a, clusters=clusters))(*log, risk > 0.5)
        return ((found.low < truth) & (truth < found.high)).mean()

    assert 0.92 < coverage(PUMPS) < 0.98
    assert coverage(None) < 0.8


def test_without_overlap_only_the_logged_policy_can_be_valued():
    log = [0, 0, 1, 1], [1.0, 2.0, 3.0, 6.0], [0, 0, 1, 1]
    assert not decision.action_effect(*log).known
    assert decision.policy_value(*log, [0, 0, 1, 1]).estimate == 3
    other = decision.policy_value(*log, [0, 1, 1, 1])
    assert (bool(other.known), other.overlap) == (False, 0.75)
    with pytest.raises(ValueError, match="propensity is 0; see row 0"):
        decision.action_effect([1], [1.0], [0.0])


def test_a_small_arm_that_saw_no_rare_event_is_not_taken_as_certain():
    rng, chance = np.random.default_rng(1), np.full((400, 5000), 0.02)
    acted, failed = rng.random(chance.shape) < chance, rng.random(chance.shape) < 0.01
    found = jax.jit(jax.vmap(decision.action_effect))(acted, failed, chance)
    assert ((found.low < 0) & (found.high > 0)).mean() > 0.93
