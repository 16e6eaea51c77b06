import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxprob import _columns, _datasets, conformal, likelihood
from jaxprob._arrays import as_floats, as_labels
from jaxprob._blocks import aligned_empty, on_device
from jaxprob._entry import entry


def test_masked_entries_are_gaps_or_refused():
    hidden = np.ma.masked_equal([2, 4, -999, 6], -999)
    np.testing.assert_array_equal(as_floats(hidden, "y", gaps=True), [2, 4, np.nan, 6])
    assert np.isnan(as_floats([hidden, hidden], "y", gaps=True)[:, 2]).all()
    with pytest.raises(ValueError, match=r"masked.*row 2"):
        likelihood.fit_normal(hidden)
    with pytest.raises(ValueError, match=r"missing label.*row 2"):
        as_labels(hidden, "groups")


@pytest.mark.parametrize("kind", [">f8", np.longdouble, np.int64, np.uint64, object])
def test_wide_numbers_keep_their_digits(kind):
    assert np.diff(as_floats(np.array([3e9, 3e9 + 1]).astype(kind), "x")) == 1


def test_a_nullable_frame_has_nan_for_na():
    frame = pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [0.5, 1.5]})
    np.testing.assert_array_equal(as_floats(frame, "x"), [[1, 0.5], [np.nan, 1.5]])


@pytest.mark.parametrize(
    ("values", "cause"),
    [([3 * 10**9, 1], "int32"), ([1.8e9, np.nan, 1.8e9 + 1, 1.8e9 + 3], "float32")],
)
def test_what_jax_would_round_away_is_refused(values, cause):
    with pytest.raises(ValueError, match=cause):
        _datasets.require_precision(np.array(values), "y")


def test_indexes_that_disagree_are_refused():
    y = pd.Series([1.0, 2.0, 4.0], index=[7, 8, 9])
    for other in (y[::-1], y.set_axis([8, 9, 10])):
        with pytest.raises(ValueError, match="predictions and targets have indexes"):
            likelihood.squared_error(y, other)
    assert likelihood.squared_error(y, y.reset_index(drop=True)) == 0


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_are_matched_by_name(frame):
    names = _columns.column_names(frame({"a": [0], "b": [0]}))
    picked = _columns.by_name(frame({"c": [3], "b": [2], "a": [1]}), names, "x")
    assert np.asarray(picked).tolist() == [[1, 2]]
    with pytest.raises(ValueError, match=r"x lacks the columns \['b'\]"):
        _columns.by_name(frame({"a": [1], "c": [2]}), names, "x")


def test_a_column_that_is_constant_but_for_rounding_standardises_to_zero():
    table = np.c_[[0.3, 0.1 + 0.2], [1.8e9, 1.8e9 + 2]]
    centre, scale = _columns.centre_and_scale(table)
    assert (([0.31, 1.8e9 + 3] - centre) / scale).tolist() == [0, 2]


def test_overwriting_a_buffer_afterwards_changes_nothing():
    scores = np.random.default_rng(0).random(200_000, np.float32)
    for _ in range(20):
        buffer = scores.copy()
        found = conformal.quantile(buffer)
        buffer[:] = 0
        assert found == np.sort(scores)[180_000]


def test_a_result_that_is_a_view_of_the_input_is_copied():
    buffer = aligned_empty((2**19,), np.dtype("float32"))
    buffer[:] = 1
    found = entry(lambda x: {"host": x[:5], "device": on_device(x)})(buffer)
    buffer[:] = 0
    assert found["host"].min() == found["device"].min() == 1


def test_an_old_style_key_becomes_a_typed_one():
    assert entry(lambda key: key)(jax.random.PRNGKey(3)) == jax.random.key(3)
