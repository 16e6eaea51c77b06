from dataclasses import replace

import numpy as np
import pytest

from jaxprob import fleet
from jaxprob.fleet.config import Method
from jaxprob.fleet.health_fit import fit_health


@pytest.fixture(scope="module")
def using(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    fleet.simulate(seed=0, num_assets=32, weeks=40, process="shocks").write(folder)
    data = fleet.load(folder)
    return lambda **model: replace(
        data, config=data.config.model_copy(update={"model": Method(**model)})
    )


def test_the_chain_fitted_in_numpyro_agrees_with_em(using):
    def trace(method):
        data = using(health_inference=method, levels=5, draws=50)
        health, timeline, problems = fit_health(data, data.moment(None), seed=0)
        assert not problems
        return health.trace(timeline)[1]

    by_em, by_svi = trace("em"), trace("svi")
    assert 0.98 < np.corrcoef(by_em.damage.ravel(), by_svi.damage.ravel())[0, 1] < 1
    assert by_svi.wear_hazard.sum() == pytest.approx(by_em.wear_hazard.sum(), rel=0.35)


def test_a_chain_too_large_to_sample_is_refused(using):
    with pytest.raises(fleet.InputError, match="too large to fit health by NUTS"):
        fleet.compare_levels(using(), [4, 64])
