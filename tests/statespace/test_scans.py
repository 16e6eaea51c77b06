"""Short runs, stretches side by side and blocks of series change the speed, and nothing else."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxprob.statespace import _scans, _spreading, hmm, kalman, particle

DENSE = np.array([[0.98, 0.01, 0.01], [0.01, 0.98, 0.01], [0.01, 0.01, 0.98]])
ONE_WAY = np.array([[0.99, 0.01, 0], [0, 0.99, 0.01], [0, 0, 1]])
EMISSION = hmm.Gaussian(np.arange(3.0)[:, None], np.ones((3, 1)))


def readings(series, steps):
    rng = np.random.default_rng(0)
    values = rng.normal(np.arange(steps) * 3 // steps, size=(series, steps))
    return np.where(rng.random(values.shape) < 0.1, np.nan, values)[..., None]


@pytest.fixture
def changed(monkeypatch):
    """Check that a call gives the same result once some of a module's names are replaced."""

    def check(call, module, **names):
        plain = call()
        jax.clear_caches()
        for name, value in names.items():
            monkeypatch.setattr(module, name, value)
        for got, wanted in zip(*map(jax.tree.leaves, (call(), plain)), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=2e-4, atol=2e-5)

    yield check
    jax.clear_caches()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("pieces", [1, 7])
def test_a_scan_that_never_forgets_is_still_exact(monkeypatch, reverse, pieces):
    monkeypatch.setattr(_scans, "num_pieces", lambda *_: pieces)
    monkeypatch.setattr(_scans, "_RUN_BYTES", 1)
    x = np.random.default_rng(0).integers(9, size=(211, 2)).astype("f")

    def sums(scale):
        start = jnp.zeros(2)
        return _scans.scan(lambda c, x: (c + scale * x,) * 2, start, x, reverse=reverse)

    wanted = x[::-1].cumsum(0)[::-1] if reverse else x.cumsum(0)
    np.testing.assert_array_equal(sums(1.0), wanted)
    assert jax.jit(jax.grad(lambda scale: sums(scale).sum()))(1.0) == wanted.sum()


def test_a_filter_that_forgets_settles_in_a_few_sweeps():
    steps = []

    def step(carry, x):
        counted = jax.pure_callback(lambda x: steps.append(1) or x, x, carry)
        return (0.5 * counted + x,) * 2

    x = np.random.default_rng(0).random((2**15, 1), "f")
    jax.jit(lambda x: _scans.scan(step, jnp.zeros(1), x, forgets=True))(x).block_until_ready()
    assert 0 < len(steps) <= 3 * 2**15 // 128


@pytest.mark.parametrize("transition", [DENSE, ONE_WAY], ids=["dense", "one way"])
def test_an_hmm_is_the_same_in_stretches(changed, transition):
    model, data = hmm.HMM(np.ones(3) / 3, transition, EMISSION), readings(2, 403)
    resets = np.broadcast_to(np.arange(403) == 170, (2, 403))

    def results():
        smoothed = model.smooth(data, resets=resets)
        return smoothed.probs, smoothed.log_likelihood, smoothed.last.probs, model.viterbi(data)

    changed(results, _scans, num_pieces=lambda *_: 9)


def test_a_kalman_smoother_is_the_same_in_stretches(changed):
    model, data = kalman.local_trend(0.1, 0.01, 1.0), np.nan_to_num(readings(2, 403))

    def results():
        smoothed = kalman.smooth(model, data)
        return smoothed.means, smoothed.covs, smoothed.log_likelihood

    changed(results, _scans, num_pieces=lambda *_: 9)


def test_em_is_the_same_in_short_runs(changed):
    def fit():
        return hmm.fit(jax.random.key(0), readings(3, 211), max_iters=3, num_restarts=1)

    changed(fit, _scans, _RUN_BYTES=1)


def test_many_series_are_the_same_in_blocks(changed):
    model, data = hmm.HMM(np.ones(3) / 3, DENSE, EMISSION), readings(203, 20)
    walk = particle.ParticleModel(
        lambda key, count, _: jax.random.normal(key, (count,)),
        lambda key, x, _: x + jax.random.normal(key, x.shape),
        lambda y, x, _: -0.5 * (y - x) ** 2,
    )

    def results():
        cloud = particle.filter(jax.random.key(0), walk, data[:5, :, 0], num_particles=30)
        trend = kalman.filter(kalman.local_level(0.1, 1.0, initial_variance=9.0), data)
        return model.filter(data), trend, cloud.means, jax.random.key_data(cloud.last.key)

    changed(results, _spreading, _LARGE=1)


def test_a_large_particle_filter_may_close_over_what_vmap_varies(monkeypatch):
    monkeypatch.setattr(_spreading, "_LARGE", 1)

    def means(drift):
        steady = particle.ParticleModel(
            lambda key, count, _: jnp.zeros(count), lambda key, x, _: x + drift, lambda y, x, _: -x
        )
        return particle.filter(jax.random.key(0), steady, np.zeros((4, 3)), num_particles=2).means

    np.testing.assert_allclose(jax.vmap(means)(jnp.array([1.0, 2.0]))[:, 0, -1], [2, 4], rtol=1e-5)
