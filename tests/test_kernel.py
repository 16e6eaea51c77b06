import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxprob import calibration, conformal, decision, likelihood
from jaxprob._kernel import kernel
from jaxprob._select import sort_order


@kernel(counts="weights")
def total(values, weights):
    return (values if weights is None else values * weights).sum()


@kernel(row_axis=-1, stream=True, float64=True)
def ends(table, shift):
    return jnp.stack([table.min(axis=1), table.max(axis=1)]) - shift


def test_added_rows_count_for_nothing():
    assert total(np.ones(70), None) == 70
    assert total(np.ones(70), np.arange(70)) == 69 * 35


@pytest.mark.parametrize("count", [1, 70, 300_001])
def test_padded_and_streamed_rows_come_back_whole_and_in_float64(count):
    table = 1e9 + np.random.default_rng(0).random((count, 3))
    for shift in (np.asarray(1e9), table[:, 1]):
        expected = np.stack([table.min(axis=1), table.max(axis=1)]) - shift
        np.testing.assert_array_equal(ends(table, shift), expected, strict=True)


def test_packed_sorting_orders_every_kind_of_float():
    values = np.float32([[3, -np.inf, 1e-40, -2, 0.5, np.inf, -1e-30, -2.5], range(8, 0, -1)])
    np.testing.assert_array_equal(sort_order(values), np.argsort(values))


def test_known_float64_data_under_jit_need_no_undocumented_name(monkeypatch):
    monkeypatch.delattr(jax.core, "eval_context")
    table = 1e9 + np.array([[0.25, 0.5]])
    assert jax.jit(lambda: ends(table, np.asarray(1e9)))().tolist() == [[0.25], [0.5]]


def test_one_rate_serves_both_precisions():
    def rate(scores):
        return conformal.fit_intervals(scores, 2 * scores, 0.15).below.alpha

    narrow = jax.jit(rate)
    assert narrow(np.arange(20.0)) == np.float32(0.15)
    with jax.enable_x64(True):
        assert narrow(np.arange(20.0)) == 0.15


@pytest.mark.parametrize(
    "call",
    [
        lambda p, y: likelihood.normal(p, 0.5, 1.0),
        lambda p, y: calibration.ece(p, y),
        lambda p, y: calibration.fit_temperature(p, y, from_probs=True).predict(p),
        lambda p, y: conformal.fit_intervals(p, y).predict(p),
        lambda p, y: decision.action_effect(y, p, p),
    ],
)
def test_a_nearby_size_compiles_nothing(call, caplog):
    probs, labels = np.linspace(0.1, 0.9, 110), np.arange(110) % 2
    call(probs, labels)
    with jax.log_compiles():
        call(probs[:101], labels[:101])
    assert not caplog.records
