import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from scipy import stats

from benchmarks import models_quality
from jaxprob import models

EXPOSURE, COUNTS = np.array([0, 2, 5e5]), np.array([0, 3, 1_001_000])
DESIGN = models.design({"dose": [0, 0, 0]}, {"site": list("abc")})
POINT = {"log_rate": np.log(2), "coefficient": np.ones(1), "site_effect": np.log([1, 2, 1, 1])}


def sites(model, point, *args, **kwargs):
    def run():
        trace = handlers.trace(handlers.substitute(handlers.seed(model, 0), point)).get_trace(
            *args, **kwargs
        )
        counts = trace["counts"]
        return counts["value"], counts["fn"].log_prob(counts["value"])

    return jax.jit(run)()


def test_terms_match_scipy_from_zero_exposure_to_a_million_counts():
    mean = np.array([0, 8, 1e6])
    poisson = sites(models.poisson_rates, POINT, DESIGN, EXPOSURE, COUNTS)[1]
    np.testing.assert_allclose(poisson, stats.poisson.logpmf(COUNTS, mean), atol=1e-3)
    spread = sites(
        models.negative_binomial_rates, POINT | {"concentration": 3.0}, DESIGN, EXPOSURE, COUNTS
    )[1]
    np.testing.assert_allclose(spread, stats.nbinom.logpmf(COUNTS, 3, 3 / (3 + mean)), atol=1e-3)


def test_simulation_uses_replaced_priors_and_refuses_unknown_ones():
    priors = {name: dist.Delta(x) for name, x in POINT.items()}
    counts = sites(models.poisson_rates, {}, DESIGN, EXPOSURE, priors=priors)[0]
    np.testing.assert_allclose(counts[::2], [0, 1e6], rtol=0.005)
    with pytest.raises(ValueError, match=r"priors names \['rate'\]"):
        sites(models.poisson_rates, {}, DESIGN, EXPOSURE, priors={"rate": dist.Normal()})
    with pytest.raises(ValueError, match=r"counts must have shape \(3,\)"):
        sites(models.poisson_rates, {}, DESIGN, EXPOSURE, COUNTS[:, None])


def test_the_bugs_pumps(shared_data):
    shared_data("classic")
    assert max(abs(gap) for *_, gap in models_quality.pumps().values()) < 3.5


def test_the_poisson_model_of_roaches_is_flagged(shared_data):
    shared_data("psis_loo")
    found = models_quality.roaches()
    assert found.best == "negative binomial"
    assert found.elpd["negative binomial"] == pytest.approx(-895.6, abs=1)
    assert found.high_k["Poisson"] >= 10
