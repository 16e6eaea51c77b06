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
