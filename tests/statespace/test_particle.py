import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import norm

from jaxprob.statespace import kalman, particle

KEY = jax.random.key(0)
WALK = particle.ParticleModel(
    initial=lambda key, count, _: 2 * jax.random.normal(key, (count,)),
    transition=lambda key, x, known: x + known["drift"] * jax.random.normal(key, x.shape),
    log_likelihood=lambda y, x, known: norm.logpdf(y, x) + known["offset"],
    params={"drift": 0.5, "offset": 0.0},
)


def test_matches_the_kalman_filter_with_gaps_and_resets():
    exact_model = kalman.local_level(0.25, 1.0, initial_variance=4.0)
    rng = np.random.default_rng(0)
    series = rng.normal(0, 0.5, 30).cumsum() + rng.normal(size=30)
    series[[4, 5, 28, 29]] = np.nan
    resets = np.arange(30) == 15
    exact = kalman.filter(exact_model, series, resets=resets)
    runs = particle.filter(KEY, WALK, np.tile(series, (50, 1)), resets=np.tile(resets, (50, 1)))
    np.testing.assert_allclose(runs.means.mean(0), exact.means[:, 0], atol=0.03)
    np.testing.assert_allclose(runs.variances.mean(0), exact.covs[:, 0, 0], rtol=0.05)
    ratios = np.exp(runs.log_likelihood - exact.log_likelihood)
    assert ratios.mean() == pytest.approx(1, abs=3 * ratios.std() / np.sqrt(50))
    assert ratios.std() < 0.4
    assert not runs.collapsed.any()


def test_tiny_weights_are_normalised_and_vanished_ones_flagged():
    offsets = np.array([[0, 0, 0], [0, -1e4, 0], [0, -np.inf, 0]])
    readings = np.array([[0, 1, 1], [0, 1, 1], [0, 1, 1.0]])
    seen = particle.filter(KEY, WALK, readings, inputs={"offset": offsets})
    assert seen.collapsed.tolist() == [[False] * 3, [False] * 3, [False, True, False]]
    assert seen.log_likelihood[1] + 1e4 == pytest.approx(float(seen.log_likelihood[0]), abs=0.2)
    assert seen.log_likelihood[2] == -np.inf
    assert np.isfinite(seen.means).all()
    outlier = particle.filter(KEY, WALK, readings * [1, 200, 1], inputs={"offset": 0 * readings})
    assert outlier.collapsed[:, 1].all()


def test_steps_repeat_the_batch_for_a_pytree_state(lower_for_accelerators):
    model = particle.ParticleModel(
        lambda key, count, _: {"at": jax.random.normal(key, (count, 2)), "age": jnp.zeros(count)},
        lambda key, x, known: {"at": x["at"] + known["push"], "age": x["age"] + 1},
        lambda y, x, _: norm.logpdf(y, x["at"][:, 0], 0.2),
    )
    readings, pushes = np.array([0.3, 1.2, np.nan, 3.4]), np.ones((4, 2))

    def run(readings):
        return particle.filter(KEY, model, readings, num_particles=200, inputs={"push": pushes})

    batch, state = run(readings), particle.init(KEY, model, num_particles=200)
    for reading, push, mean in zip(readings, pushes, batch.means["at"], strict=True):
        state, summary = particle.step(model, state, reading, inputs={"push": push})
        np.testing.assert_allclose(summary.means["at"], mean, atol=1e-5)
    np.testing.assert_allclose(batch.means["age"], [0, 1, 2, 3], atol=1e-5)
    assert "while" in lower_for_accelerators(lambda y: run(y).log_likelihood, readings)


def test_a_likelihood_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"must return \(1000,\)"):
        particle.filter(KEY, WALK.replace(log_likelihood=lambda y, x, _: x[:, None]), [1.0])


def test_masks_are_gaps_and_what_would_be_misread_is_refused():
    masked = particle.filter(jax.random.PRNGKey(0), WALK, np.ma.masked_equal([1.0, -999], -999))
    assert masked.log_likelihoods[1] == 0
    with pytest.raises(ValueError, match="is a frame"):
        particle.filter(KEY, WALK, pd.DataFrame(np.ones((9, 2))))
    with pytest.raises(ValueError, match="lose its spread"):
        particle.filter(KEY, WALK, 1.8e9 + np.arange(9.0))
