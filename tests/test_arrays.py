import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxprob import _arrays


@pytest.mark.parametrize("kind", [list, np.array, jnp.array, pd.Series, pl.Series])
def test_every_kind_of_column_converts(kind):
    assert _arrays.as_floats(kind([1, 2, 3]), "x", ndim=1).tolist() == [1.0, 2.0, 3.0]


def test_host_data_keep_their_precision():
    assert np.diff(_arrays.as_floats([1.8e9, 1.8e9 + 60], "x")) == 60


def test_a_list_of_tracers_converts():
    assert jax.jit(lambda x: _arrays.as_floats([x, 2 * x], "x").sum())(1.0) == 3


@pytest.mark.parametrize(
    ("values", "message"),
    [(["a"], "real numbers"), ([[1], [1, 2]], "rectangular"), ([[1.0]], "1 dimension")],
)
def test_bad_input_is_named(values, message):
    with pytest.raises(ValueError, match=f"scores must .*{message}"):
        _arrays.as_floats(values, "scores", ndim=1)


def test_a_column_never_broadcasts_against_a_vector():
    with pytest.raises(ValueError, match=r"a \(3, 1\), b \(3,\)"):
        _arrays.same_shape(a=np.ones((3, 1)), b=np.ones(3))


@pytest.mark.parametrize("bad", [3, -1, 0.5])
def test_bad_codes_name_their_row(bad):
    with pytest.raises(ValueError, match="0 to 2; see row 1"):
        _arrays.require_codes(np.array([0, bad]), "labels", 3)


def test_a_bad_traced_replicate_spoils_only_itself():
    def total(x):
        return _arrays.nan_unless(_arrays.require_finite(x, "x"), x[0])

    result = jax.vmap(total)(jnp.array([[1.0, 2.0], [1.0, jnp.inf]]))
    np.testing.assert_array_equal(result, [1.0, np.nan])


@given(st.integers(8, 10**7))
def test_padding_adds_at_most_half(size):
    assert size <= _arrays.padded_size(size) <= 1.5 * size
