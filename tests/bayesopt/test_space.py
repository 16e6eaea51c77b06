import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxprob.bayesopt import Categorical, Integer, Optimizer, Pool, Real
from jaxprob.bayesopt._space import Space


@given(st.integers(1, 10**6), st.integers(0, 10**6), st.booleans(), st.floats(0, 1))
def test_every_point_of_the_cube_is_a_valid_value_that_maps_back(low, width, log, unit):
    high = low + width
    space = Space({"n": Integer(low, high, log), "x": Real(low / 7, high / 7, log)})
    rows = space.cube.from_unit(np.array([[0.0] * 2, [1.0] * 2, [unit] * 2]))
    assert rows[:2].tolist() == [[low, low / 7], [high, high / 7]]
    np.testing.assert_array_equal(space.encode(space.decode(rows[2])), rows[2])
    np.testing.assert_allclose(space.cube.from_unit(space.cube.to_unit(rows)), rows, rtol=1e-12)


def test_choices_come_back_as_the_objects_given():
    choices = [None, 1, True, "1", [64, 64], (64,), np.tanh, {"a": 1}, np.arange(3)]
    optimizer = Optimizer({"c": Categorical(choices)})
    asked = [params["c"] for params in optimizer.ask_batch(20)]
    assert sorted(map(id, asked)) == sorted(map(id, choices))
    for choice in asked:
        optimizer.tell({"c": choice}, 1.0)
    assert not optimizer.pending
    assert optimizer.result().table().height == len(choices)


COLUMNS = {"salt": ["K", "Cs", "K", "K"], "heat": [90, 120, 105, 90], "dose": [0.01, 5, 0.1, 0.01]}


@pytest.mark.parametrize(
    "table",
    [
        COLUMNS,
        pd.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS, strict=False),
        pd.DataFrame(COLUMNS).to_dict("records"),
    ],
)
def test_a_pool_from_any_kind_of_table(table):
    asked = Optimizer(Pool(table)).ask_batch(10)
    expected = [("Cs", 120, 5), ("K", 90, 0.01), ("K", 105, 0.1)]
    assert sorted(tuple(params.values()) for params in asked) == expected
    assert Pool(table).parameters()["dose"].log


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Real(1, 0), "low <= high"),
        (lambda: Real(0, np.inf), "finite"),
        (lambda: Real("0", 1), "finite numbers"),
        (lambda: Real(0, 1, log=True), "positive lower bound"),
        (lambda: Integer(0.5, 3), "whole numbers"),
        (lambda: Categorical([]), "empty"),
        (lambda: Categorical("abc"), "must be a list"),
        (lambda: Categorical(["a", "b", "a"]), "'a' is listed twice"),
        (lambda: Pool([]), "non-zero length"),
        (lambda: Pool([{"a": 1}, {"b": 1}]), "same names"),
        (lambda: Optimizer(Pool({"a": [1.0, np.nan]})), "'a' has a missing .* row 1"),
        (lambda: Optimizer({}), "1 to 256 parameters"),
        (lambda: Optimizer({"x": (0, 1)}), "x must be a Real, Integer or Categorical"),
        (lambda: Optimizer({"x": Real(0, 1)}, strategy="best"), "strategy must be one of"),
    ],
)
def test_a_bad_space_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
