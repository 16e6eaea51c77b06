import arviz as az
import numpy as np
import pytest
from scipy import stats

from jaxprob import inference, storage

Y = np.random.default_rng(0).normal(size=60)


def exact_fit(noise, y=Y, spoil=None):
    """Independent draws of a normal's mean under a flat prior, as plain ArviZ holds them."""
    mean = np.random.default_rng(1).normal(y.mean(), noise / np.sqrt(len(y)), (4, 500))
    terms = stats.norm.logpdf(y, mean[..., None], noise)
    if spoil is not None:
        terms[..., 0] = spoil
    groups = {"posterior": {"mean": mean}, "log_likelihood": {"y": terms}}
    return az.from_dict(groups | {"observed_data": {"y": y}})


@pytest.mark.parametrize("size", [1, 4])
def test_loo_matches_refitting_without_each_group(size):
    groups = np.array([f"unit {i % (60 // size):02}" for i in range(60)])
    exact = [
        stats.multivariate_normal.logpdf(
            Y[groups == g] - Y[groups != g].mean(), cov=np.eye(size) + 1 / (60 - size)
        )
        for g in np.unique(groups)
    ]
    found = inference.loo(exact_fit(1.0), groups=groups)
    np.testing.assert_allclose(found.pointwise, exact, atol=0.04)
    assert found.p == pytest.approx(Y.var(), abs=0.4)


def test_agrees_with_r(shared_data):
    reference = np.load(shared_data("psis_loo") / "r_loo_example.npz")
    found = inference.loo(
        az.from_dict(
            {"log_likelihood": {"y": reference["log_lik"].swapaxes(0, 1)}}
            | {"posterior": {"x": np.zeros((2, 500))}}
        )
    )
    assert (found.elpd, found.se, found.p) == pytest.approx((-83.589, 4.284, 3.329), abs=2e-3)


@pytest.mark.parametrize("column", [0.0, -1.0 * (np.arange(500) % 2)], ids=["constant", "tied"])
def test_a_degenerate_row_gets_its_exact_share(column):
    plain, found = inference.loo(exact_fit(1.0)), inference.loo(exact_fit(1.0, spoil=column))
    assert found.pointwise[0] == pytest.approx(-np.log(np.mean(np.exp(-column))), abs=1e-6)
    np.testing.assert_array_equal(found.pointwise[1:], plain.pointwise[1:])
    assert found.high_k == 0


def test_verdicts(tmp_path):
    clear = inference.compare({"wide": exact_fit(3.0), "right": exact_fit(1.0)})
    assert (clear.best, list(clear.elpd)) == ("right", ["right", "wide"])
    close = inference.compare({"a": exact_fit(1.0), "b": exact_fit(1.1), "c": exact_fit(3.0)})
    assert close.best is None
    assert close.verdict.startswith("The data cannot tell a from b: its lead of 1.5 is under 4")
    storage.save(tmp_path / "found.npz", close)
    assert str(storage.load(tmp_path / "found.npz")) == str(close)
    wild = -(np.random.default_rng(0).normal(0, 3, (4, 500)) ** 2)
    swayed = inference.compare(
        {"a": exact_fit(1.0, spoil=wild), "b": exact_fit(1.0, spoil=-np.inf)}
    )
    assert swayed.high_k == {"a": 1, "b": 1}
    assert swayed.best is None
    assert "Pareto k is high for 1 of 60 rows" in swayed.verdict


def test_fits_of_different_data_are_refused():
    with pytest.raises(ValueError, match="different observations"):
        inference.compare({"a": exact_fit(1.0), "b": exact_fit(1.0, y=np.exp(Y))})
    with pytest.raises(ValueError, match="one label a row"):
        inference.loo(exact_fit(1.0), groups=[0, 1])


def test_chains_that_disagree_or_drift_are_not_trusted():
    draws = np.random.default_rng(0).normal(size=(4, 500))
    assert inference.diagnose(az.from_dict({"posterior": {"x": draws}})).trusted
    for bad in (draws + np.array([[0], [0], [0], [0.6]]), draws[:1] + np.linspace(0, 2, 500)):
        assert "disagree on x" in str(inference.diagnose(az.from_dict({"posterior": {"x": bad}})))


def test_checks_censor_the_simulations_as_the_data_were():
    rng = np.random.default_rng(0)
    start = rng.uniform(0, 1, 400)
    life, limit = start + rng.exponential(size=400), start + rng.exponential(size=400)

    def checked(scale, **options):
        copies = start + rng.exponential(scale, (1, 300, 400))
        groups = {
            "posterior_predictive": {"t": copies},
            "observed_data": {"t": np.minimum(life, limit)},
        }
        return inference.check(az.from_dict(groups), **options)

    censoring = {"failed": life <= limit, "start": start}
    assert "mean" in checked(1).misfits
    assert checked(1, **censoring).misfits == checked(1, **censoring, limits=limit).misfits == ()
    assert "failures" in checked(1.6, **censoring).misfits
