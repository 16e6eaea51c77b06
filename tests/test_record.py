import jax
import numpy as np

from jaxprob._record import Record


class Pair(Record):
    first: object
    second: object = None


def test_small_results_print_in_full_on_one_line():
    found = Pair({"rate": np.float32(0.123456), "count": np.array([3, 12000])}, 1_800_000_060.0)
    assert repr(found) == "Pair(first={'rate': 0.1235, 'count': [3, 12000]}, second=1800000060)"


def test_large_arrays_print_their_range_and_what_is_missing():
    assert repr(Pair(np.r_[np.nan, 1:20])) == "Pair(first=<array (20,), 1 to 19, 1 NaN>)"
    assert repr(Pair(np.arange(20) < 3)) == "Pair(first=<array (20,), 3 true>)"


def test_long_results_print_a_field_a_line():
    inner = Pair("a" * 30, "b" * 30)
    assert repr(Pair(inner, inner)) == f"Pair(\n    first={inner},\n    second={inner},\n)"


def test_keys_and_tracers_print_their_shape():
    seen = []
    jax.eval_shape(lambda x: seen.append(repr(Pair(x, jax.random.key(0)))), np.ones(2))
    assert seen == ["Pair(first=<array (2,)>, second=<array ()>)"]
