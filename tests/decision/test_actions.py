import itertools

import jax
import numpy as np
import pytest

from jaxprob import decision

WEAR = np.array([[0.95, 0.05, 0.0], [0.0, 0.7, 0.27], [0.0, 0.0, 0.6]])
COSTS = {"replace_cost": 1.0, "failure_cost": 10.0}


def test_the_one_step_rule_acts_above_the_cost_ratio():
    saving = decision.one_step_saving([0.09, 0.11], action_cost=1, event_cost=10)
    assert (saving > 0).tolist() == [False, True]
    with pytest.raises(ValueError, match="risk must be in"):
        decision.one_step_saving([1.2], action_cost=1, event_cost=10)


def test_replacement_matches_the_best_of_all_stationary_rules(dtype):
    def cost_rate(replace):
        stay, fails = ~np.array(replace), 1 - WEAR.sum(1)
        visits = np.linalg.inv(np.eye(3) - WEAR * stay[:, None])[0]
        return visits @ np.where(stay, 10 * fails, 1) / (visits @ (stay * (1 - fails / 2)))

    rules = [(False, *rest) for rest in itertools.product([True, False], repeat=2)]
    found = decision.optimal_replacement([1, 0, 0], WEAR, np.ones(600), **COSTS)
    assert found.cost_rate == pytest.approx(min(map(cost_rate, rules)), rel=1e-4)
    assert (
        tuple((found.savings[0] > 0).tolist()) == min(rules, key=cost_rate) == (False, True, True)
    )


def test_without_a_state_it_finds_the_classic_replacement_age():
    survival = np.exp(-((np.arange(201) / 50) ** 3))
    uptime = np.cumsum(survival[1:] + survival[:-1]) / 2
    rates = (survival[1:] + 10 * (1 - survival[1:])) / uptime
    found = decision.optimal_replacement([1], [[1]], survival[1:] / survival[:-1], **COSTS)
    assert found.cost_rate == pytest.approx(rates.min(), rel=1e-4)
    assert np.argmax(found.savings[:, 0] > 0) == rates.argmin() + 1


def test_a_risk_that_replacing_does_not_remove_is_no_reason_to_replace():
    found = decision.optimal_replacement([1], [[1]], np.full(200, 0.7), **COSTS)
    np.testing.assert_allclose(found.savings[:50], -1, atol=1e-3)


def test_a_lead_time_costs_more_and_lowers_for_accelerators(lower_for_accelerators):
    def rate(lead_time):
        lasts = WEAR.sum(1) ** lead_time
        options = COSTS | {"lead_survival": lasts, "lead_time": lead_time}
        return decision.optimal_replacement([1, 0, 0], WEAR, np.ones(600), **options).cost_rate

    prompt, late = jax.vmap(rate)(np.array([0.0, 1.0]))
    assert late > 1.1 * prompt
    assert "HIGHEST" in lower_for_accelerators(rate, 1.0)


def test_looking_is_worth_nothing_when_it_could_not_change_the_action():
    worth = decision.value_of_looking([[1.0, 3.0], [-2.0, 2.0]], [[0.5, 0.5], [0.25, 0.75]])
    assert worth.tolist() == [0, 0.5]


def test_a_running_cost_is_saved_by_replacing_a_unit_that_never_fails():
    # Sound for 20 steps on average, and then costing 0.3 a step for ever.
    rule = decision.optimal_replacement(
        [1, 0],
        [[0.95, 0.05], [0, 1]],
        [1] * 900,
        replace_cost=1,
        failure_cost=1,
        running_cost=[0, 0.3],
    )
    assert rule.cost_rate == pytest.approx(1 / 20, rel=1e-3)
    assert rule.savings[0, 1] == pytest.approx(0.3 - 1 / 20, rel=1e-3)
    assert rule.savings[0, 0] < 0


def test_random_surcharges_match_relative_value_iteration():
    surviving = np.array([[0.9, 0.1, 0.0], [0.0, 0.8, 0.19], [0.0, 0.0, 0.7]])
    surcharges, chances = np.array([0.0, 2.0]), np.array([0.2, 0.8])
    rule = decision.optimal_replacement(
        [1, 0, 0],
        surviving,
        np.ones(2000),
        replace_cost=1,
        failure_cost=10,
        surcharges=surcharges,
        surcharge_probs=chances,
    )
    # At the best rule's cost rate, a new unit's life just breaks even.
    values, fails = np.zeros(3), 1 - surviving.sum(1)
    for _ in range(2000):
        wait = 10 * fails - float(rule.cost_rate) * (1 - fails / 2) + surviving @ values
        values = chances @ np.minimum(wait, 1 + surcharges[:, None])
    assert values[0] == pytest.approx(0, abs=1e-3)
    np.testing.assert_allclose(rule.savings[0], wait - 1, atol=1e-3)
    assert 0 < rule.savings[0, 1] < 2 < rule.savings[0, 2]  # A worn unit waits for a free trip.
