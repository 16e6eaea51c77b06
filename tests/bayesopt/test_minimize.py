import jax
import numpy as np
import pytest

from benchmarks.bayesopt import ours, problems
from jaxprob import storage
from jaxprob.bayesopt import Categorical, Integer, Pool, Real, minimize

LINE, SQUARE = {"x": Real(0, 1)}, {"x": Real(0, 1), "y": Real(0, 1)}


def bowl(p):
    return (p["x"] - 0.7) ** 2 + 3 * (p["y"] - 0.2) ** 2


def points(result):
    return [tuple(trial.params.values()) for trial in result.trials]


def test_finds_the_deepest_of_several_minima_in_13_evaluations():
    def wavy(p):
        return -(np.sin(3 * p["x"]) + 0.5 * np.cos(7 * p["x"]) + 0.2 * p["x"])

    found = [minimize(wavy, {"x": Real(0, 3)}, budget=13, seed=seed) for seed in range(10)]
    assert sum(result.best_value < -2.007 for result in found) >= 9
    assert not jax.enable_x64.value


@pytest.mark.parametrize(
    ("name", "regret"), [("Branin-2", 1e-3), ("Goldstein-Price-2", 1), ("mixed tuning-6", 0.1)]
)
def test_smooth_badly_scaled_and_mixed_functions(name, regret):
    problem = problems.functions(0)[name]
    assert np.median([min(ours.on_function(problem, seed)) for seed in range(3)]) < regret


def test_results_hold_plain_values_and_can_be_saved(tmp_path):
    space = {
        "rate": Real(1e-5, 1, log=True),
        "value": Integer(1, 8),
        "kind": Categorical(["a", "b"]),
    }
    result = minimize(lambda p: p["rate"] + p["value"] + (p["kind"] == "a"), space, budget=20)
    assert result.best_params["value"] == 1
    assert [type(value) for value in result.best_params.values()] == [float, int, str]
    assert (
        result.best_value == min(trial.value for trial in result.trials) == result.best_so_far[-1]
    )
    table = result.table()
    assert table.columns[:6] == ["trial", "rate", "value_param", "kind", "state", "value"]
    storage.save(tmp_path / "result.npz", result)
    loaded = storage.load(tmp_path / "result.npz")
    assert loaded.table().equals(table)
    assert "kind='b' (20 complete; ended: budget)" in repr(loaded)


def test_maximising_the_negative_gives_the_same_suggestions():
    low, high = minimize(bowl, SQUARE, 14), minimize(lambda p: -bowl(p), SQUARE, 14, maximize=True)
    assert points(low) == points(high)
    assert high.best_value == -low.best_value
    assert points(minimize(bowl, SQUARE, 1, seed=1)) != points(low)[:1]


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e9)])
def test_the_objectives_units_do_not_matter(scale, offset):
    assert bowl(minimize(lambda p: scale * bowl(p) + offset, SQUARE, 20).best_params) < 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_failures_teach_it_to_leave_their_region(seed):
    result = minimize(lambda p: -p["x"] if p["x"] <= 0.8 else np.nan, LINE, 30, seed)
    assert result.best_value < -0.795
    assert sum(trial.state == "failed" for trial in result.trials[10:]) <= 10
    assert sum(trial.params["x"] > 0.85 for trial in result.trials[10:]) <= 2


def test_exceptions_are_logged_failures(caplog):
    def fragile(p):
        if p["y"] > 0.5:
            raise MemoryError("too big")
        return bowl(p)

    result = minimize(fragile, SQUARE, 25)
    assert result.best_value < 1e-3
    assert "MemoryError('too big')" in caplog.text
    assert 1 <= result.table()["error"].count() <= 6
    with pytest.raises(MemoryError):
        minimize(fragile, SQUARE, 25, catch=())


@pytest.mark.parametrize("broken", [lambda p: p["typo"], lambda p: 1 / 0])
def test_a_bug_in_the_objective_is_raised_and_leaves_no_mark(broken, tmp_path):
    with pytest.raises((KeyError, ZeroDivisionError)):
        minimize(broken, SQUARE, 4, path=tmp_path / "study.npz")
    mended = minimize(bowl, SQUARE, 4, path=tmp_path / "study.npz")
    assert points(mended) == points(minimize(bowl, SQUARE, 4))


def test_nothing_but_failures():
    result = minimize(lambda p: None, SQUARE, 12)
    assert result.best_params is None
    assert len(set(points(result))) == 12
    assert "No feasible result (12 failed" in repr(result)


def test_a_noise_free_point_is_never_repeated_and_exhaustion_is_reported():
    result = minimize(lambda p: (p["n"] - 7) ** 2, {"n": Integer(0, 20)}, 30)
    assert sorted(points(result)) == [(n,) for n in range(21)]
    assert (7,) in points(result)[:8]
    assert result.reason == "exhausted"


@pytest.mark.parametrize("parameter", [Integer(0, 1000), Real(0, 1000)])
def test_no_repeats_in_a_large_space_or_at_a_corner(parameter):
    result = minimize(lambda p: p["a"] + p["b"], {"a": parameter, "b": parameter}, 25)
    assert len(set(points(result))) == 25
    assert result.best_value == 0


def test_a_pool_is_searched_faster_than_by_chance():
    x, y = np.random.default_rng(0).random((2, 1500))
    result = minimize(bowl, Pool({"x": x, "y": y}), 15, batch_size=3)
    assert result.best_value == bowl({"x": x, "y": y}).min()
    assert set(points(result)) <= set(zip(x, y, strict=True))


def test_a_constraint_that_binds_and_that_no_early_point_meets():
    def objective(p):
        return p["x"] + p["y"], [(p["x"] - 0.8) ** 2 + (p["y"] - 0.8) ** 2 - 0.05**2]

    result = minimize(objective, SQUARE, 30)
    assert not any(trial.feasible for trial in result.trials[:6])
    assert objective(result.best_params)[1][0] <= 0
    assert result.best_value == pytest.approx(1.6 - 0.05 * np.sqrt(2), abs=2e-3)


def test_a_noisy_study_reports_the_models_estimate_rather_than_luck():
    rng = np.random.default_rng(0)
    space = {"x": Integer(0, 9)}
    result = minimize(lambda p: (p["x"] / 3 - 2) ** 2 + 0.2 * rng.normal(), space, 50, noisy=True)
    assert len(result.trials) == 50
    assert result.best_params == {"x": 6}
    assert abs(result.best_value) < 0.12 < -result.best_so_far[-1]


def test_a_warm_start_is_used_and_not_counted():
    earlier = minimize(bowl, SQUARE, 7)
    pairs = [(trial.params, trial.value) for trial in earlier.trials]
    later = minimize(bowl, SQUARE, 2, seed=1, warm_start=earlier)
    assert len(later.trials) == 9
    assert later.best_value < earlier.best_value
    assert points(minimize(bowl, SQUARE, 2, seed=1, warm_start=pairs)) == points(later)


def test_stops_when_little_improvement_is_expected():
    result = minimize(lambda p: 100 * bowl(p), SQUARE, 60, min_improvement=0.01)
    assert result.reason == "converged"
    assert len(result.trials) < 30
    assert result.best_value < 0.01


def test_poor_runs_are_stopped_early_and_cleaned_up():
    steps, closed = [], []

    def train(p):
        try:
            for step in range(1, 21):
                steps.append(step)
                yield bowl(p) + 1 / step
        finally:
            closed.append(p)

    result = minimize(train, SQUARE, 30)
    assert result.best_value == pytest.approx(0.05, abs=1e-3)
    assert len(closed) == 30
    assert len(steps) < 0.85 * 30 * 20
    assert {len(trial.curve) for trial in result.trials if trial.state == "stopped"} == {4}


def test_a_generators_return_value_is_its_result():
    def train(p):
        yield 5.0
        return 1.0, [-1.0]

    assert minimize(train, LINE, 1).best_value == 1


@pytest.mark.parametrize("strategy", ["auto", "global", "trust_region", "additive", "embedding"])
def test_each_strategy_in_24_dimensions(strategy):
    space = {f"x{i}": Real(0, 1) for i in range(24)}

    def objective(p):
        return bowl({"x": p["x3"], "y": p["x16"]})

    result = minimize(objective, space, 40, strategy=strategy)
    assert result.best_value < result.best_so_far[9] / 2
