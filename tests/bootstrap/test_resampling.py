import jax
import numpy as np

from jaxprob import bootstrap
from jaxprob.bootstrap import _resampling

DATA = np.random.default_rng(0).normal(size=40).astype("f")


def high(scale):
    found = bootstrap.interval(
        jax.random.key(0), DATA, lambda x: scale * x.mean(), num_resamples=301
    )
    return found.high


def test_rounds_on_several_cores_change_nothing(monkeypatch):
    plain = high(1.0)
    for name, value in {"_SPREAD_CELLS": 1, "_ROUND_CELLS": 3000, "cores": lambda: 3}.items():
        monkeypatch.setattr(_resampling, name, value)
    np.testing.assert_allclose(high(1.0), plain, rtol=1e-5)
    np.testing.assert_allclose(jax.vmap(high)(np.array([1.0, 2.0])), [plain, 2 * plain], rtol=1e-4)
