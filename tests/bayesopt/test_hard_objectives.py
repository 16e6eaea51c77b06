"""Penalties, noise and other objectives that could mislead a study without a word."""

from functools import partial

import numpy as np
import pytest

from jaxprob import bayesopt
from jaxprob.bayesopt import _programs
from jaxprob.bayesopt._penalties import is_penalty

SQUARE = {"x": bayesopt.Real(-2, 2), "y": bayesopt.Real(-2, 2)}


@pytest.mark.parametrize(("penalty", "sign"), [(1e100, 1), (1e4, 1), (1e300, -1)])
def test_a_huge_penalty_does_not_blind_the_search(penalty, sign):
    def bowl(p):
        invalid = p["x"] + p["y"] > 1.2 or p["x"] < -1.5
        return sign * (penalty if invalid else (p["x"] - 0.5) ** 2 + (p["y"] + 0.3) ** 2)

    result = bayesopt.minimize(bowl, SQUARE, 20, maximize=sign < 0)
    assert abs(result.best_value) < 1e-4
    assert sign * penalty in [trial.value for trial in result.trials]


def test_convergence_is_not_taken_for_a_penalty():
    opening = np.arange(1.0, 11)
    assert not is_penalty(np.r_[opening, 1e-12, 2e-12, np.nan]).any()
    assert is_penalty(np.r_[opening, 1e9, 1e30, np.nan]).tolist()[9:] == [False, True, True, False]


def test_a_noisy_best_is_not_the_luckiest_value():
    """All points are alike, so any lead is luck: the luckiest of 40 is 2.2 deviations out."""
    space, found = {name: bayesopt.Categorical(list("abcdef")) for name in "xyz"}, []
    for seed in range(4):
        rng, optimizer = np.random.default_rng(seed), bayesopt.Optimizer(space, seed, noisy=True)
        for _ in range(8):
            for params in optimizer.ask_batch(5):
                optimizer.tell(params, rng.normal())
        estimate = optimizer.predict([optimizer.result().best_params])
        found.append((estimate.median[0], estimate.low[0] < 0 < estimate.high[0]))
    bias, covered = np.mean(found, axis=0)
    assert abs(bias) < 0.7
    assert covered >= 0.75


def test_two_objectives_are_refused():
    with pytest.raises(ValueError, match=r"value, \[constraint"):
        bayesopt.minimize(lambda p: (p["x"], p["y"]), SQUARE, 3)


class Net:
    def __init__(self, width):
        self.width = width


@pytest.mark.parametrize(
    "choice", [lambda w: partial(lambda width: width, w), Net, lambda w: lambda: w]
)
def test_a_study_with_other_choices_of_one_name_is_refused(choice, tmp_path):
    def opened(widths):
        space = {"net": bayesopt.Categorical([choice(width) for width in widths])}
        return bayesopt.Optimizer(space, path=tmp_path / "study.npz")

    opened([8, 16]).ask()
    assert len(opened([8, 16]).pending) == 1
    with pytest.raises(ValueError, match="saved with choices"):
        opened([8, 32])


def test_compiler_options_that_are_gone_are_left_out(monkeypatch):
    monkeypatch.setattr(_programs, "_OPTIONS", {"xla_renamed_option": 1})
    assert _programs._options.__wrapped__() == {}
