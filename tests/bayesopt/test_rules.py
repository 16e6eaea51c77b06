import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxprob.bayesopt import Categorical, Integer, Linear, Optimizer, Pool, Real, minimize
from jaxprob.bayesopt._space import Space

WHOLE = Linear(dict.fromkeys("abcd", 1), low=1, high=1)


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 10**6))
def test_points_meet_any_constraints_that_some_point_meets(seed):
    rng = np.random.default_rng(seed)
    space = {
        "a": Real(0, 1e-3),
        "b": Real(1, 1e4, log=True),
        "c": Integer(-3, 9),
        "d": Real(0, 1, step=0.05),
    }
    known = np.array([rng.uniform(0, 1e-3), rng.uniform(1, 1e4), rng.integers(-3, 10), 0.35])
    weights = rng.normal(size=(3, 4)) * [1e3, 1e-4, 0.1, 1]
    sums = weights @ known
    lows, highs = sums - [0, 0.1, np.inf], sums + np.array([0, 0.1, 0.05])
    constraints = [
        Linear(dict(zip(space, w, strict=True)), *ends)
        for w, *ends in zip(weights, lows, highs, strict=True)
    ]
    rows = Space(space, constraints).some_points(rng)
    assert len(rows)
    assert ((lows - 1e-8 <= rows @ weights.T) & (rows @ weights.T <= highs + 1e-8)).all()
    assert ((rows >= [0, 1, -3, 0]) & (rows <= [1e-3, 1e4, 9, 1])).all()
    assert set(rows[:, 2]) <= set(range(-3, 10))
    assert set(rows[:, 3]) <= {k / 20 for k in range(21)}


@pytest.mark.parametrize(("step", "batch_size"), [(None, 1), (0.05, 3)])
def test_a_mixture_is_optimised_from_mixtures_alone(step, batch_size):
    def miss(p):
        return float(np.sum((np.array(list(p.values())) - [0.15, 0.5, 0.35, 0]) ** 2))

    space, cap = dict.fromkeys("abcd", Real(0, 1, step=step)), Linear({"a": 2, "b": 1}, high=0.9)
    result = minimize(miss, space, 21, subject_to=[WHOLE, cap], batch_size=batch_size)
    shares = np.array([list(trial.params.values()) for trial in result.trials])
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-12)
    assert (shares[:, :2] @ [2, 1] <= 0.9 + 1e-12).all()
    assert len(np.unique(shares, axis=0)) == 21
    assert result.best_value < 1e-4


def test_whole_numbers_that_rounding_cannot_combine():
    space = dict.fromkeys("abc", Integer(0, 500))
    rare = Linear({"a": 12_007, "b": 9_001, "c": 7_919}, low=1_183_471, high=1_183_471)
    params = Optimizer(space, subject_to=[rare]).ask()
    assert sum(weight * params[name] for name, weight in rare.coefficients.items()) == rare.low


def test_steps_are_as_one_would_write_them_and_run_out():
    space = {"x": Real(0.1, 0.75, step=0.1), "n": Integer(16, 50, step=16)}
    result = minimize(lambda p: p["x"] * p["n"], space, 30)
    expected = {(x / 10, n) for x in range(1, 8) for n in (16, 32, 48)}
    assert {tuple(trial.params.values()) for trial in result.trials} == expected
    assert result.reason == "exhausted"


def test_steps_beside_a_real_number():
    space = {"x": Real(0.5, 100, log=True, step=0.5), "y": Real(0, 1)}
    result = minimize(lambda p: np.log(p["x"] / 7.5) ** 2 + (p["y"] - 0.4) ** 2, space, 18)
    assert all(trial.params["x"] % 0.5 == 0 for trial in result.trials)
    assert result.best_params["x"] == 7.5


NESTED = {
    "gamma": Real(1e-4, 10, log=True, when={"kernel": "rbf"}),
    "kernel": Categorical(["linear", "rbf"], when={"model": ["svm"]}),
    "model": Categorical(["forest", "svm"]),
    "depth": Integer(1, 30, when={"model": "forest"}),
}


def test_a_point_has_just_the_parameters_that_its_choices_open(tmp_path):
    def loss(p):
        return (np.log10(p["gamma"]) + 2) ** 2 / 4 if "gamma" in p else 0.5 + p.get("depth", 9) / 30

    result = minimize(loss, NESTED, 24, path=tmp_path / "study.npz")
    shapes = {frozenset(trial.params) - {"model"} for trial in result.trials}
    assert shapes == set(map(frozenset, [["depth"], ["kernel"], ["kernel", "gamma"]]))
    assert result.best_value < 1e-3
    again = Optimizer(NESTED, warm_start=result.table())
    assert [t.params for t in again.trials] == [t.params for t in result.trials]
    with pytest.raises(ValueError, match="depth exists only when"):
        again.tell({"model": "svm", "kernel": "linear", "depth": 3}, 1)
    with pytest.raises(ValueError, match="was saved with conditions"):
        Optimizer(NESTED | {"depth": Integer(1, 30)}, path=tmp_path / "study.npz")


def test_an_absent_share_counts_as_nothing():
    space = dict.fromkeys("abc", Real(0, 1)) | {"dope": Categorical([False, True])}
    space["d"] = Real(0.1, 0.2, when={"dope": True})
    batch = Optimizer(space, subject_to=[WHOLE]).ask_batch(8)
    assert {"d" in params for params in batch} == {True, False}
    np.testing.assert_allclose([sum(p.get(name, 0) for name in "abcd") for p in batch], 1)


def test_a_pool_keeps_the_candidates_that_meet_the_constraint():
    pool = Pool({"a": [1, 2, 3], "b": [5, 1, 1]})
    batch = Optimizer(pool, subject_to=[Linear({"a": 1, "b": 1}, high=4)]).ask_batch(5)
    assert sorted(params["a"] for params in batch) == [2, 3]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Linear({"a": 1}), "low, high or both"),
        (lambda: Linear({"a": 1}, 2, 1), "not exceed"),
        (lambda: Linear({"a": 0}, 1), "not all 0"),
        (lambda: Real(0, 1, step=0), "positive"),
        (lambda: Integer(0, 9, step=0.5), "whole"),
        (lambda: Optimizer(dict.fromkeys("abcd", Real(0, 0.2)), subject_to=[WHOLE]), "no point"),
        (lambda: Optimizer(dict.fromkeys("abc", Real(0, 1)), subject_to=[WHOLE]), r"names \['d'\]"),
        (lambda: Optimizer(NESTED | {"x": Real(0, 1, when={"model": "tree"})}), "must be one of"),
        (lambda: Optimizer(NESTED | {"x": Real(0, 1, when={"gamma": 1})}), "dict of some of"),
        (lambda: Optimizer({"n": Integer(0, 1, when={"n": 1})}), "circle"),
    ],
)
def test_a_mistake_is_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
