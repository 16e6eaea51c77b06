import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxprob import plots, storage
from jaxprob.bayesopt import Measurement, Optimizer, Real, _pareto, _search, minimize
from jaxprob.bayesopt._tradeoffs import Boxes

SQUARE = {"x": Real(0, 1), "y": Real(0, 1)}
BOTH = {"cost": "min", "gain": "max"}
CORNER = {"cost": 1, "gain": 0}


def curve(p):
    """The front is gain = sqrt(cost), at y = 0.3. Its hypervolume is 2/3."""
    return {"cost": p["x"] + (p["y"] - 0.3) ** 2, "gain": np.sqrt(p["x"])}


def union_volume(points, reference):
    """By inclusion and exclusion."""
    sizes = range(1, len(points) + 1)
    groups = itertools.chain(*(itertools.combinations(points, size) for size in sizes))
    return sum(
        (-1) ** (len(group) + 1) * np.maximum(reference - np.max(group, axis=0), 0).prod()
        for group in groups
    )


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 7))
def test_boxes_and_the_front_share_out_the_whole_volume(seed, size, count):
    points, reference = (
        np.random.default_rng(seed).integers(0, 6, (count, size)),
        np.full(size, 5.0),
    )
    lows, highs, volume = _pareto.undominated(points.astype(float), reference)
    assert volume == union_volume(points, reference)
    assert (highs - np.maximum(lows, -1)).prod(axis=1).sum() == 6**size - volume
    best = {tuple(point) for point in points[_pareto.dominators(points) == 0]}
    assert sorted(map(tuple, points[_pareto.front(points)])) == sorted(best)


def test_the_score_is_the_expected_gain_in_hypervolume():
    rng, names = np.random.default_rng(0), dict.fromkeys("abc", "min")
    x = rng.random((7, 2))
    y = np.column_stack([np.exp(3 * x[:, 0]), np.sin(5 * x.sum(1)), -x[:, 0] * x[:, 1]])
    earlier = [
        (dict(zip("xy", p, strict=True)), dict(zip("abc", v, strict=True)))
        for p, v in zip(x, y, strict=True)
    ]
    optimizer = Optimizer(SQUARE, objectives=names, warm_start=earlier)
    view, front = optimizer._proposer._view, (y - y.min(0)) / np.ptp(y, axis=0)
    with jax.enable_x64(True):
        model = optimizer._proposer.modeller
        beliefs = model.beliefs(optimizer._history(), view.points(x), view.device_cube, 7)
        warps = jax.device_get([fitted.warp for fitted in beliefs.objectives])
        beliefs = beliefs._replace(boxes=Boxes.under(front, np.ones(3), warps))
        new = view.points(rng.random((50, 2)))
        found = np.exp(jax.jit(lambda b: b.score(new, 0.999))(beliefs))
        moments = [jax.device_get(jax.jit(_search.predict)(m, new)) for m in beliefs.objectives]
    best = np.argsort(found)[-5]
    draws = [
        w.inverse(rng.normal(m[0][best], m[1][best], 2000))
        for w, m in zip(warps, moments, strict=True)
    ]
    volumes = [
        _pareto.undominated(np.vstack([front, d]), np.ones(3))[2] for d in np.transpose(draws)
    ]
    gains = np.array(volumes) - union_volume(front, np.ones(3))
    assert found[best] == pytest.approx(
        gains.mean(), abs=3 * gains.std() / 2000**0.5 + 0.01 * gains.mean()
    )


@pytest.mark.parametrize("batch_size", [1, 4])
def test_the_front_is_found_saved_and_drawn(batch_size, tmp_path):
    options = {"objectives": BOTH, "batch_size": batch_size, "path": tmp_path / "study.npz"}
    result = storage.loads(storage.dumps(minimize(curve, SQUARE, 26, **options)))
    assert 0.62 < result.hypervolume(CORNER) < 2 / 3
    assert result.hypervolume_so_far(CORNER)[-1] == result.hypervolume(CORNER)
    assert result.table()["pareto"].sum() == len(result.pareto_front)
    assert repr(minimize(curve, SQUARE, 26, **options)) == repr(result)
    dots = plots.bayesopt.pareto_front(result, "gain").collections[0].get_offsets()
    assert dots.tolist() == [[t.values["gain"], t.values["cost"]] for t in result.pareto_front]
    assert plots.bayesopt.convergence(result).lines[0].get_ydata()[-1] == result.hypervolume()


def test_a_noisy_front_is_judged_by_the_model():
    rng = np.random.default_rng(0)

    def measured(p):
        return {name: Measurement(x + 0.05 * rng.normal(), 0.05) for name, x in curve(p).items()}

    result = minimize(measured, SQUARE, 30, objectives=BOTH)
    errors = [t.values["cost"] - curve(t.params)["cost"] for t in result.pareto_front]
    assert np.sqrt(np.mean(np.square(errors))) < 0.035
    truths = [[(v := curve(t.params))["cost"], -v["gain"]] for t in result.pareto_front]
    assert _pareto.undominated(np.array(truths), np.array([1.0, 0]))[2] > 0.57


def test_four_objectives_with_failures():
    corners = dict(zip("abcd", [(0.2, 0.2), (0.2, 0.5), (0.5, 0.2), (0.5, 0.5)], strict=True))

    def distances(p):
        found = {name: (p["x"] - x) ** 2 + (p["y"] - y) ** 2 for name, (x, y) in corners.items()}
        return found | {"a": np.nan} if p["x"] > 0.8 else found

    result = minimize(distances, SQUARE, 20, objectives=dict.fromkeys(corners, "min"))
    late = np.array([list(trial.params.values()) for trial in result.trials[10:]])
    assert (np.abs(late - 0.35) < 0.2).all(axis=1).mean() >= 0.7


def test_one_named_objective_keeps_other_outcomes():
    result = minimize(curve, SQUARE, 4, objectives={"gain": "max"})
    assert result.best_value == result.table()["gain"].max()
    assert result.table()["cost"].to_list() == [curve(t.params)["cost"] for t in result.trials]


@pytest.mark.parametrize(
    ("objective", "options", "cause"),
    [
        (curve, {}, "pass objectives"),
        (curve, {"objectives": {"cost": "min", "gian": "max"}}, r"lacks the objectives \['gian'\]"),
        (curve, {"objectives": {"cost": "low"}}, '"min" or "max"'),
        (curve, {"objectives": BOTH, "maximize": True}, 'say "max"'),
        (curve, {"objectives": BOTH, "reference": {"cost": 1}}, "reference must be a dict"),
        (lambda p: 1.0, {"objectives": BOTH}, "must be a dict"),
        (lambda p: (1.0, 2.0), {"objectives": BOTH}, "return a dict"),
        (lambda p: Measurement(1.0, -1), {}, "not negative"),
    ],
)
def test_a_mistake_is_named(objective, options, cause):
    with pytest.raises(ValueError, match=cause):
        minimize(objective, SQUARE, 2, **options)
