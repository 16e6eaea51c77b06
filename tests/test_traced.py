import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxprob import bootstrap, likelihood
from jaxprob._traced import keyed, trace
from jaxprob.statespace import particle


def counted():
    """A compiled caller of its first argument, and the list of its compilations."""
    compiled = []

    @jax.jit
    def call(function, x):
        compiled.append(1)
        return jax.value_and_grad(function)(x)

    return lambda function, x=1.0: call(trace(function, x, differentiated=True), x), compiled


def in_scan(box):
    return lambda x: jax.lax.scan(lambda c, _: (c + x * jnp.sum(box["v"]), 0), 0.0, length=1)[0]


def in_cond(box):
    return lambda x: jax.lax.cond(x > 0, lambda: x * jnp.sum(box["v"]), lambda: x)


def in_jit(box):
    return lambda x: jax.jit(lambda x: x * jnp.sum(box["v"]))(x)


def in_checkpoint(box):
    return lambda x: jax.checkpoint(lambda x: x * jnp.sum(box["v"]))(x)


def beside_custom_rule(box):
    return lambda x: jax.scipy.special.xlogy(x, 1.0) + x * jnp.sum(box["v"])


READERS = [in_scan, in_cond, in_jit, in_checkpoint, beside_custom_rule]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("kind", [float, int, np.float32, jnp.asarray, lambda v: np.full(2, v / 2)])
def test_a_rebound_value_is_seen(reader, kind):
    box, (call, _) = {}, counted()
    function = reader(box)
    for value in (2, 6, 2):
        box["v"] = kind(value)
        assert call(function) == (value, value)


@pytest.mark.parametrize("reader", [in_scan, in_cond, in_checkpoint, beside_custom_rule])
@pytest.mark.parametrize("width", [np.float32, np.float64])
def test_an_array_changed_in_place_is_seen(reader, width):
    box, (call, _) = {"v": np.ones(2, width)}, counted()
    function = reader(box)
    assert call(function)[0] == 2
    box["v"] += 1
    assert call(function)[0] == 4


def test_new_numbers_and_new_function_objects_compile_nothing():
    call, compiled = counted()
    for scale in (1.0, 2.5):
        rows = np.full(3, scale)
        value, _ = call(lambda x, rows=rows, scale=scale: jax.nn.softplus(x * rows).sum() + scale)
        assert value == pytest.approx(3 * np.logaddexp(0, scale) + scale)
    assert len(compiled) == 1


def test_a_changed_derivative_rule_is_seen():
    call, _ = counted()
    for slope in (2.0, 3.0):
        function = jax.custom_jvp(lambda x: x)
        function.defjvps(lambda dx, *_, slope=slope: slope * dx)
        assert call(function)[1] == slope


def test_closing_over_a_tracer_keeps_its_gradient():
    call, _ = counted()
    assert jax.grad(lambda a: call(lambda x: a**2 * x)[0])(3.0) == 6


def test_keyed_functions_are_equal_when_their_numbers_are():
    def times(rows):
        return keyed(lambda x: x[:, None] * rows, np.ones(2))

    assert times(np.ones(3)) == times(np.ones(3)) != times(np.zeros(3))
    assert times(np.ones(3))(np.ones(5)).shape == (5, 3)


def test_a_keyed_function_sees_an_array_changed_in_place():
    rows, call = np.ones(3), jax.jit(lambda function: function(1.0), static_argnums=0)
    for total in (3, 6):
        assert call(keyed(lambda x: jnp.sum(x * rows), 1.0)) == total
        rows[:] += 1


def test_the_library_sees_a_changed_global():
    box, key, rows = {}, jax.random.key(0), np.arange(5.0)

    def log_likelihood(mean, x):
        return -((x + box["shift"] - mean) ** 2) / 2

    def statistic(x):
        return x.mean() + box["shift"]

    walk = particle.ParticleModel(
        lambda key, count, _: jnp.full(count, 2 + box["shift"]),
        lambda key, x, _: x,
        lambda y, x, _: 0 * x,
    )
    for shift in (0.0, 10.0):
        box["shift"] = shift
        found = [
            likelihood.fit(log_likelihood, 0.0, rows).params,
            bootstrap.interval(key, rows, statistic, num_resamples=50).estimate,
            particle.filter(key, walk, rows, num_particles=4).means[-1],
            particle.step(walk, particle.init(key, walk, num_particles=4), 0.0)[1].means,
        ]
        np.testing.assert_allclose(found, 2 + shift, rtol=1e-5)


def test_a_function_gets_its_dicts_in_the_order_that_they_were_given():
    data = {"z": [1.0, 1.0], "a": [5.0, 5.0]}

    def first(columns):
        return next(iter(columns.values()))

    assert bootstrap.interval(jax.random.key(0), data, lambda x: first(x).mean()).estimate == 1
    assert likelihood.fit(lambda mean, x: -((first(x) - mean) ** 2), 0.0, data).params == 1
