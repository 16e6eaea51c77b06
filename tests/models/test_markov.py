import jax
import numpy as np
import numpyro.distributions as dist
import pytest

from benchmarks import models_quality
from jaxprob import inference, models
from jaxprob.statespace import hmm

KEY = jax.random.key(0)
INITIAL, TRANSITION = np.array([0.8, 0.2]), np.array([[0.9, 0.1], [0.2, 0.8]])


def test_any_emission_scores_like_the_filter_and_simulates():
    rates = np.array([[1.0, 2.0], [9.0, 4.0]])
    resets = np.tile(np.arange(20) == 10, (300, 1))

    def series(rates):
        emission = dist.Poisson(rates).to_event(1)
        return models.HiddenMarkov(INITIAL, TRANSITION, emission, (300, 20), resets=resets)

    counts = np.array(jax.jit(lambda: series(rates).sample(KEY))(), float)
    np.testing.assert_allclose(counts[:, [0, 10]].mean((0, 1)), INITIAL @ rates, atol=0.4)
    counts[0, 5:] = counts[1, 3, 0] = np.nan
    score = jax.jit(jax.grad(lambda r: ((x := series(r).log_prob(counts)).sum(), x), has_aux=True))
    slope, terms = score(rates)
    expected = hmm.HMM(INITIAL, TRANSITION, hmm.Poisson(rates)).filter(counts, resets=resets)
    np.testing.assert_allclose(terms, expected.log_likelihood, rtol=1e-5)
    assert np.isfinite(slope).all()


@pytest.mark.parametrize(
    ("method", "left_to_right", "unit"), [("nuts", False, 1e-3), ("svi", True, 1e4)]
)
def test_the_posterior_agrees_with_em(method, left_to_right, unit):
    moves = np.array([[0.95, 0.05], [0, 1]]) if left_to_right else TRANSITION
    emission = hmm.Gaussian(unit * np.array([[50, 1], [53, 0]]), unit**2 * np.ones((2, 2)))
    readings = np.array(hmm.HMM(INITIAL, moves, emission).sample(KEY, (30, 30))[1])
    readings[:5, 20:] = np.nan
    em = hmm.fit(KEY, readings, num_states=2, left_to_right=left_to_right)
    fit = inference.fit(
        models.hidden_markov,
        readings,
        num_states=2,
        left_to_right=left_to_right,
        init=models.hidden_markov_init(em, left_to_right=left_to_right),
        method=method,
        num_chains=2,
        num_samples=400,
    )
    assert inference.diagnose(fit).trusted
    assert fit.log_likelihood["observations"].dims == ("chain", "draw", "series")
    for name, estimate in {"means": em.means, "transition": em.transition}.items():
        draws = fit.posterior[name].to_numpy()
        assert (abs(draws.mean((0, 1)) - estimate) <= 0.6 * draws.std((0, 1)) + 1e-7).all()


def test_the_posteriordb_example(shared_data):
    shared_data("posteriordb")
    assert max(abs(gap) for *_, gap in models_quality.hmm_example().values()) < 3.5
