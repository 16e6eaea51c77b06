from dataclasses import replace

import numpy as np
import pytest

from jaxprob import fleet
from jaxprob.fleet.config import Method
from jaxprob.fleet.features import fit_tracker
from jaxprob.fleet.health import fit as fitting
from jaxprob.fleet.health import posterior
from jaxprob.fleet.health.modes import split_failures
from jaxprob.statespace import wear


@pytest.fixture(scope="module")
def using(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    fleet.simulate(seed=0, num_assets=32, weeks=40, process="shocks").write(folder)
    data = fleet.load(folder)
    tracker, timeline = fit_tracker(data, data.moment(None))
    readings = fitting.trusted_readings(tracker, timeline)

    def fitted(**model):
        config = data.config.model_copy(update={"model": Method(levels=5, **model)})
        return fitting.fit_health(replace(data, config=config), tracker, timeline, readings, 0)

    return fitted


def test_svi_finds_the_posterior_that_nuts_does(using, capsys, monkeypatch):
    monkeypatch.setattr(posterior, "_NUTS_CHAINS", 1)
    for name in ("CI", "PYTEST_XDIST_WORKER"):  # NumPyro hides its bar under either.
        monkeypatch.delenv(name, raising=False)
    by_svi, by_nuts = (using(health_inference=m, draws=60).posteriors[0] for m in ("svi", "nuts"))
    assert "sample: 100%" in capsys.readouterr().err  # The progress bar.
    (svi_mean, svi_spread), (mean, spread) = (
        (fit.offsets.mean((0, 1)), fit.offsets.std((0, 1))) for fit in (by_svi, by_nuts)
    )
    assert not by_svi.doubts
    assert np.median(np.abs(svi_mean - mean) / spread) < 0.5
    assert 0.7 < np.median(svi_spread / spread) < 1.4
    # The two ways of summing out the states agree, asset by asset.
    terms = by_svi.tree()["log_likelihood"]["history"][0, 0].to_numpy()
    first = posterior._log_likelihood(by_svi.offsets[0, 0], by_svi.start, by_svi.histories.group(0))
    assert len(terms) == 32
    np.testing.assert_allclose(terms[: len(first)], first, rtol=1e-3)


def test_the_verdict_covers_an_em_fit_that_was_cut_short(using, monkeypatch):
    assert not using(health_inference="em").doubts
    monkeypatch.setattr(fitting, "_MOST_EM_STEPS", 2)
    assert "EM was still improving" in using(health_inference="em").doubts[0]


@pytest.mark.parametrize(("second", "sizes"), [([0, 8, 0], [20, 10]), ([7, 1, 0], [30])])
def test_failures_with_unlike_signatures_are_separate_ways_to_fail(second, sizes):
    excess = np.random.default_rng(0).normal(size=(10, 30, 3))
    excess[-3:] += np.where(np.arange(30)[:, None] < 20, [8, 0, 0], second)
    failed = np.arange(10)[:, None] + np.zeros(30) == 9
    split = split_failures(excess, wear.Lives(np.ones_like(failed), failed, failed))
    assert [lives.failed.sum() for lives in split] == sizes
