import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxprob.bayesopt import Categorical, Integer, Real, minimize_compiled

SPACE = {"rate": Real(1e-4, 1, log=True), "depth": Integer(1, 8), "kind": Categorical(["a", "b"])}


def objective(p):
    loss = (
        (jnp.log10(p["rate"]) + 3) ** 2 + (p["depth"] - 6) ** 2 / 4 + jnp.array([1, 0])[p["kind"]]
    )
    return jnp.where(p["rate"] > 0.3, jnp.nan, loss)


def study(key):
    return minimize_compiled(key, objective, SPACE, 24)


def test_many_seeds_as_one_vmap_in_float32():
    runs = jax.jit(jax.vmap(study))(jax.random.split(jax.random.key(0), 6))
    assert runs.values.shape == (6, 24)
    assert np.isnan(runs.values).any()
    assert np.median(runs.best_value) < 0.01
    np.testing.assert_allclose(objective(runs.best_params), runs.best_value, atol=1e-5)
    np.testing.assert_allclose(objective(runs.params), runs.values, atol=1e-4)
    for trials in np.stack(list(runs.params.values()), axis=-1):
        assert len(np.unique(trials, axis=0)) == 24


def test_lowers_for_accelerators_at_full_precision(lower_for_accelerators):
    lines = lower_for_accelerators(study, jax.random.key(0)).splitlines()
    products = [line for line in lines if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


def test_a_budget_beyond_the_space_is_refused():
    with pytest.raises(ValueError, match="budget must be from 1 to 3"):
        minimize_compiled(jax.random.key(0), objective, {"n": Integer(1, 3)}, 4)
