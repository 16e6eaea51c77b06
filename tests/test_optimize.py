import jax
import jax.numpy as jnp
import numpy as np

from jaxprob._optimize import minimize


def rosenbrock(x):
    return (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2


def test_finds_the_minimum_from_several_starts_at_once():
    found = jax.vmap(lambda x: minimize(rosenbrock, x))(jnp.array([[-1.2, 1.0], [2.0, 2.0]]))
    assert found.converged.all()
    np.testing.assert_allclose(found.params, 1, atol=1e-2)


def test_running_out_of_steps_is_not_convergence():
    assert not minimize(rosenbrock, jnp.array([-1.2, 1.0]), max_iters=2).converged


def test_stops_at_a_bound_and_still_solves_for_the_rest(dtype):
    bounds = jnp.array([-2.0, -2.0]), jnp.array([0.5, 2.0])
    found = minimize(rosenbrock, jnp.array([-1.2, 1.0]), bounds=bounds)
    assert found.converged
    np.testing.assert_allclose(found.params, [0.5, 0.25], atol=1e-3)


def test_backs_away_from_nan_in_a_pytree():
    found = minimize(lambda p: 1e4 * p["rate"] - jnp.log(p["rate"]), {"rate": jnp.array(0.5)})
    np.testing.assert_allclose(found.params["rate"], 1e-4, rtol=1e-2)


def test_lengthens_its_steps_on_a_long_gentle_slope():
    found = minimize(lambda x: 1e-4 * jnp.sqrt(1 + (x - 1e3) ** 2), jnp.array(0.0))
    assert abs(found.params - 1e3) < 1


def test_a_nan_start_is_not_convergence():
    found = minimize(jnp.log, jnp.array(-1.0))
    assert jnp.isnan(found.value)
    assert not found.converged


def test_counts_evaluations():
    calls = []

    def loss(x):
        jax.debug.callback(lambda: calls.append(1))
        return rosenbrock(x)

    found = minimize(loss, jnp.array([-1.2, 1.0]), max_evals=7)
    jax.effects_barrier()
    assert len(calls) == 7
    assert not found.converged
