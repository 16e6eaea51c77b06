import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxprob.bayesopt import Integer, Measurement, Optimizer, Pool, Real, minimize

LINE = {"x": Real(0, 1)}


@pytest.mark.parametrize("factors", [4, None])
def test_a_pool_with_hundreds_of_descriptors(factors):
    """They are mixtures of a few factors, or else independent, and then two of them matter."""
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(1000, factors or 300))
    table = hidden @ rng.normal(size=(factors, 300)) if factors else hidden
    losses = (hidden[:, 2] - 1) ** 2 + (hidden[:, 3] + 0.5) ** 2
    losses = losses if factors else hidden[:, 250] + 0.5 * hidden[:, 33]
    pool = Pool(pd.DataFrame(table).add_prefix("d").assign(name=[f"m{i}" for i in range(1000)]))
    result = minimize(lambda p: losses[int(p["name"][1:])], pool, 35)
    assert result.best_value <= np.sort(losses)[2]


def test_known_noise_weighs_each_result():
    earlier = [({"x": x}, Measurement(x, 0.01)) for x in np.linspace(0, 1, 9)]
    lucky = Optimizer(LINE, warm_start=[*earlier, ({"x": 0.8}, Measurement(-1.0, 3.0))]).result()
    assert lucky.best_params == {"x": 0}
    assert lucky.best_value == pytest.approx(0, abs=0.02)


def test_a_doubtful_leader_is_measured_again_and_a_sure_one_is_not():
    def suggestion(std):
        values = [Measurement(3.0 + n % 2, 0.01) for n in range(9)]
        values[4] = Measurement(2.0, std)
        earlier = [({"n": n}, value) for n, value in enumerate(values)]
        return [p["n"] for p in Optimizer({"n": Integer(0, 12)}, warm_start=earlier).ask_batch(4)]

    assert 4 in suggestion(1.0)
    assert 4 not in suggestion(0.01)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_rows_out_of_bounds_guide_but_never_win(frame):
    x = np.array([-2, -1.5, -1, -0.5, 1.2, 1.6, 2.1])
    table = frame({"yield": 1 - (x - 0.7) ** 2, "x": x})
    optimizer = Optimizer(LINE, maximize=True, warm_start=table)
    assert optimizer.result().best_params is None
    assert optimizer.predict([{"x": 0.7}]).median[0] == pytest.approx(1, abs=0.3)
    result = minimize(lambda p: -p["x"], LINE, 3, warm_start=frame({"x": x, "value": -x}))
    assert result.best_params == {"x": 1}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"x": [0.1], "a": [1], "b": [2]}, "objectives="),
        ({"y": [0.1], "value": [1]}, r"lacks the columns \['x'\]"),
        ({"x": [0.1, None], "value": [1, 2]}, "row 1: x must be a number"),
    ],
)
def test_a_bad_frame_is_named(columns, cause):
    with pytest.raises(ValueError, match=cause):
        Optimizer(LINE, warm_start=pd.DataFrame(columns))
