"""Refits against closed forms, and against fits to data that were really cut."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.contrib.control_flow import scan
from scipy import stats

from jaxprob import inference

RNG = np.random.default_rng(0)
X = np.r_[RNG.normal(size=29), 12]
Y = np.r_[X[:-1] + RNG.normal(size=29), 7]


def line(x, y, prior=(0.0, 3.0)):
    slope = numpyro.sample("slope", dist.Normal(*prior))
    numpyro.sample("y", dist.Normal(slope * x, 1.0), obs=y)


def exact(known, wanted, x=X, y=Y):
    """The log density of some rows given others."""
    variance = 1 / (x[known] @ x[known] + 1 / 9)
    mean, new = variance * x[known] @ y[known], x[wanted]
    return stats.multivariate_normal.logpdf(
        y[wanted], mean * new, np.eye(len(new)) + variance * np.outer(new, new)
    )


@pytest.fixture(scope="module")
def fit():
    return inference.fit(line, X, Y)


def test_a_row_with_high_k_is_refitted(fit):
    rows, rough = np.arange(30), inference.loo(fit)
    found = inference.cross_validate(line, X, Y, posterior=fit)
    expected = [exact(rows != i, rows == i) for i in rows]
    assert (rough.high_k, found.high_k, found.num_refits, found.num_doubtful) == (1, 0, 1, 0)
    np.testing.assert_allclose(found.pointwise, expected, atol=0.2)
    assert rough.pointwise[-1] > expected[-1] + 0.4
    with pytest.raises(ValueError, match="not those that the fit was given"):
        inference.cross_validate(line, X, -Y, posterior=fit)


def test_grouped_folds_compile_nothing_more(fit, compilations):
    groups = np.array(list("edcba") * 6)
    options = {"posterior": fit, "leave_out": "folds", "groups": groups}
    inference.cross_validate(line, X, Y, num_folds=2, **options)
    compilations.clear()
    found = inference.cross_validate(line, X, Y, **options)
    expected = [exact(groups != g, groups == g) for g in "abcde"]
    np.testing.assert_allclose(found.pointwise, expected, atol=0.25)
    assert (found.num_refits, compilations) == (5, [])
    with pytest.raises(ValueError, match="scored alike"):
        inference.compare({"a": fit, "b": fit}, scores={"a": found})


def test_the_future_of_a_scanned_autoregression_of_the_nile(shared_data):
    flow = pd.read_csv(shared_data("statespace_classics") / "nile.csv").volume.to_numpy()
    y = (flow - 900) / 150

    def autoregression(y):
        slope = numpyro.sample("slope", dist.Normal(0.0, 3.0))

        def step(last, now):
            return numpyro.sample("y", dist.Normal(slope * last, 1.0), obs=now), None

        scan(step, y[0], y[1:])

    fit, times = inference.fit(autoregression, y), np.arange(99)
    found = inference.cross_validate(autoregression, y, posterior=fit, leave_out="future")
    expected = [exact(times < t, times == t, y[:-1], y[1:]) for t in range(33, 99)]
    np.testing.assert_allclose(found.pointwise, expected, atol=0.08)
    scores = {"a": found, "b": found.replace(elpd=-999.0, pointwise=found.pointwise - 1)}
    assert (
        "a predicts later rows best"
        in inference.compare({"a": fit, "b": fit}, scores=scores).verdict
    )


def test_a_new_site_against_a_fit_that_never_saw_it(shared_data):
    from jaxprob import models

    pumps = pd.read_csv(shared_data("classic") / "pumps.csv")
    names = np.arange(10) // 2

    def arguments(rows, like=None):
        design = models.design(groups={"site": names[rows]}, like=like)
        return design, pumps.t.to_numpy()[rows], pumps.x.to_numpy()[rows]

    model, everything = models.poisson_rates, arguments(names >= 0)
    fit = inference.fit(model, *everything, quiet=True)
    found = inference.cross_validate(
        model, *everything, posterior=fit, groups=names, num_samples=4000
    )
    rest = arguments(names != 1)
    new = arguments(names == 1, rest[0])
    cut = inference.fit(model, *rest, quiet=True)
    scored = inference.predict(model, *new, posterior=cut, groups=[0, 0], num_samples=4000)
    assert found.pointwise[1] == pytest.approx(float(scored.scores[0]), abs=0.35)


@pytest.mark.parametrize(
    ("prior", "conflicts", "weak"),
    [((0.0, 3.0), (), ()), ((3.0, 0.1), ("slope",), ()), ((0.68, 0.01), (), ("slope",))],
)
def test_prior_sensitivity_tells_conflict_from_weak_data(prior, conflicts, weak):
    found = inference.prior_sensitivity(inference.fit(line, X, Y, prior))
    assert (found.conflicts, found.weak_data) == (conflicts, weak)
    assert ("slope" in found.verdict) == bool(conflicts or weak)


def test_simulation_passes_a_sound_model_and_names_a_fault():
    def counted_often(x, y):
        slope = numpyro.sample("slope", dist.Normal(0.0, 3.0))
        with numpyro.handlers.scale(scale=9):
            numpyro.sample("y", dist.Normal(slope * x, 1.0), obs=y)

    sound = inference.simulation_calibration(line, X, Y, num_simulations=60)
    assert (sound.calibrated, sound.ranks["slope"].shape) == (True, (60,))
    assert sound.coverage["slope"] == pytest.approx(0.9, abs=0.1)
    faulty = inference.simulation_calibration(counted_often, X, Y, num_simulations=40)
    assert "slope is too narrow" in faulty.verdict


def test_the_test_of_ranks_keeps_its_false_alarm_rate():
    ranks = np.random.default_rng(1).integers(100, size=(100, 4000))
    assert (inference.sbc._p_values(ranks) <= 0.05).mean() == pytest.approx(0.05, abs=0.012)
