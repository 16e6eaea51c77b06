"""A NumPyro model means what it means in NumPyro."""

from functools import partial

import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer import Predictive, log_likelihood
from numpyro.infer.util import constrain_fn, potential_energy
from scipy import stats

from jaxprob import inference
from jaxprob.inference._calls import Call
from jaxprob.inference._problem import pose
from jaxprob.inference._trees import tree_name
from tests.inference import zoo

RNG = np.random.default_rng(0)
quick = partial(inference.fit, num_chains=1, num_warmup=150, num_samples=400, quiet=True)


def compiled(function, *args):
    return jax.jit(lambda *x: function(*x))(*args)


@pytest.mark.parametrize("name", zoo.ZOO)
def test_density_values_and_likelihoods_are_numpyros(name):
    model, args = zoo.ZOO[name]
    problem, found = pose(Call(model, args, {}), {})
    keyed = handlers.seed(model, 0, hide_types=["sample"])

    def both(position):
        free = found.layout.split(position)
        values = constrain_fn(keyed, args, {}, free, return_deterministic=True)
        terms = log_likelihood(keyed, {n: values[n] for n in free}, *args, batch_ndims=0)
        return problem.read(position), (values, terms, -potential_energy(keyed, args, {}, free))

    position = RNG.normal(0, 0.5, len(found.centre)).astype("f")
    ours, (values, terms, density) = compiled(both, position)
    assert ours.log_density == pytest.approx(float(density), rel=1e-5)
    assert ours.values.keys() == values.keys()
    assert ours.terms.keys() == terms.keys() - {"pull"} - {
        name for name in terms if name.endswith("_factor")
    }
    for site, x in (ours.values | ours.terms).items():
        np.testing.assert_allclose(x, (values | terms)[site], rtol=1e-4, atol=1e-6)


WITHOUT_DATA = {
    "scaled": lambda: zoo.scaled(None),
    "scoped": lambda: [handlers.scope(zoo.normal, name)() for name in ("left", "right/inner")],
    "conditioned": zoo.normal,
    "intervened": lambda: zoo.intervened(None),
    "decentred": lambda: zoo.decentred(None),
    "branching": lambda: zoo.branching(None),
    "growing": lambda: zoo.growing(None),
}


@pytest.mark.parametrize("name", WITHOUT_DATA)
def test_simulations_are_distributed_as_predictives(name):
    model, args = zoo.ZOO[name]
    ours = inference.simulate(model, *args)["prior_predictive"]
    theirs = compiled(Predictive(WITHOUT_DATA[name], num_samples=1000), jax.random.key(1))
    theirs = {tree_name(site): np.asarray(x) for site, x in theirs.items()}
    for site, x in ours.data_vars.items():
        totals = (np.reshape(np.asarray(draws), (1000, -1)).sum(1) for draws in (x, theirs[site]))
        assert stats.ks_2samp(*totals).pvalue > 1e-3


def draws(**sites):
    return az.from_dict(
        {"posterior": {name: np.asarray(x, "f")[None] for name, x in sites.items()}}
    )


def test_a_scan_is_simulated_from_its_own_draws():
    y = np.cumsum(RNG.normal(size=200))
    fit = draws(keep=np.full(100, 0.9), noise=np.ones(100))
    copies = inference.simulate(zoo.autoregressive, y, posterior=fit).posterior_predictive["y"][0]
    assert abs(np.mean([np.corrcoef(y, copy)[0, 1] for copy in copies])) < 0.08
    assert np.corrcoef(copies[:, 50], copies[:, 51])[0, 1] == pytest.approx(0.9, abs=0.06)


def test_a_longer_scan_goes_on_from_the_fitted_steps():
    fit = draws(level=np.tile([0.5, 1.0], (200, 1)))
    found = inference.predict(zoo.growing, None, posterior=fit, site="y")
    np.testing.assert_allclose(found.mean[:, 0], [1, 2, 3, 4, 5, 6], atol=0.3)


def test_sites_that_the_fit_lacks_are_drawn_for_each_draw():
    def model():
        mean = numpyro.deterministic("twice", 2 * numpyro.sample("mean", dist.Normal()))
        effect = numpyro.sample("effect", dist.Normal(mean, 3).expand([2]))
        numpyro.sample("y", dist.Normal(effect))

    fit = draws(mean=np.ones(1000), twice=np.zeros(1000))
    found = inference.predict(model, posterior=fit, site="y")
    np.testing.assert_allclose(found.mean, 2, atol=0.3)
    np.testing.assert_allclose(found.epistemic, 9, rtol=0.15)


def test_obs_mask_gives_the_posterior_of_the_rows_that_were_seen():
    fit = quick(zoo.partly_observed, np.exp(zoo.Y), num_chains=4)
    assert inference.diagnose(fit).trusted
    assert fit.posterior["mean"].mean() == pytest.approx(zoo.Y[zoo.SEEN].sum() / 5, abs=0.06)
    assert fit.posterior["mean"].std() == pytest.approx(5**-0.5, rel=0.1)
    copies = inference.simulate(zoo.partly_observed, np.exp(zoo.Y), posterior=fit)
    assert (np.isnan(copies.observed_data["y_observed"]) == ~zoo.SEEN).all()
    assert inference.check(copies, site="y").misfits == ()


def test_scoped_sites_are_fitted_predicted_and_read_by_arviz():
    model = handlers.scope(zoo.normal, "a")
    fit = quick(model, zoo.Y, num_chains=2)
    assert fit.log_likelihood["a.y"].dims == ("chain", "draw", "a.row")
    found = inference.predict(model, posterior=fit, site="a/y")
    np.testing.assert_allclose(found.mean, fit.posterior["a.mean"].mean(), rtol=1e-3)
    prior = stats.norm.logpdf(fit.posterior["a.mean"])
    np.testing.assert_allclose(fit.log_prior["a.mean"], prior, rtol=1e-5)
    assert (az.psense_summary(fit)["likelihood"] > 0).all()
    copies = inference.simulate(model, zoo.Y, posterior=fit)
    assert (np.argsort(az.loo_pit(copies)["a.y"].data) == np.argsort(zoo.Y)).mean() > 0.6
    assert "log_likelihood" not in inference.simulate(model, zoo.X, posterior=fit).children


def test_a_refit_sees_changed_globals_and_compiles_nothing(compilations):
    box = {"y": RNG.normal(size=50)}

    def model():
        mean = numpyro.sample("mean", dist.Normal(box["y"].mean(), 100))
        numpyro.sample("y", dist.Normal(mean), obs=box["y"])

    for change in (lambda: None, lambda: box.update(y=box["y"] + 10), lambda: box["y"].fill(3)):
        change()
        compilations.clear()
        assert quick(model).posterior["mean"].mean() == pytest.approx(box["y"].mean(), abs=0.05)
    assert not compilations


def line(x, y):
    slope = numpyro.sample("slope", dist.Normal(0, 5))
    with numpyro.plate("row", len(x)):
        numpyro.sample("y", dist.Normal(slope * x), obs=y)


def test_lists_and_columns_become_arrays_where_the_model_needs_them():
    fit = draws(slope=[2.0])
    for kind in (list, pd.Series):
        found = inference.predict(line, kind([1.0, 2.0]), kind([2.0, 4.0]), posterior=fit)
        np.testing.assert_allclose(found.log_prob, stats.norm.logpdf(0), rtol=1e-5)


def test_a_plate_that_subsamples_gives_the_posterior_of_all_rows():
    def model(y):
        mean = numpyro.sample("mean", dist.Normal())
        with numpyro.plate("row", 6, subsample_size=2):
            numpyro.sample("y", dist.Normal(mean), obs=numpyro.subsample(y, 0))

    problem, _ = pose(Call(model, (zoo.Y,), {}), {})
    expected = stats.norm.logpdf(np.append(zoo.Y, 0), 1).sum()
    assert compiled(problem.log_density, np.ones(1)) == pytest.approx(expected)


def test_a_scan_starts_from_given_values():
    levels = np.arange(1, 7) / 4
    problem, found = pose(Call(zoo.growing, (np.zeros((6, 2)),), {}), {"level": levels})
    np.testing.assert_allclose(compiled(problem, found.centre).values["level"], levels, 1e-5)


def test_data_that_would_be_misread_are_refused():
    x = np.arange(40.0)
    for args in [(x, x[:, None]), (x[:, None], x)]:
        with pytest.raises(ValueError, match="scored against 40 rows"):
            inference.fit(line, *args)
    with pytest.raises(ValueError, match="masked"):
        inference.fit(line, x, np.ma.masked_equal(x, 3))
    with pytest.raises(ValueError, match="indexes"):
        inference.fit(line, pd.Series(x), pd.Series(x)[::-1])
    with pytest.raises(ValueError, match="outside the support"):
        inference.fit(zoo.normal, zoo.Y, init={"noise": -1})
    with pytest.raises(ValueError, match="that row alone"):
        inference.fit(lambda x, y: line(x - x.mean(), y), x, x, method="svi", batch_size=10)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_frozen_parameter_is_flagged(shape):
    stuck = RNG.normal(size=(4, 500, *shape))
    stuck[(..., 0) if shape else ...] = 0.3
    root = np.tril(RNG.normal(size=(4, 500, 2, 2)))
    assert inference.diagnose(az.from_dict({"posterior": {"root": root}})).trusted
    found = inference.diagnose(az.from_dict({"posterior": {"root": root, "stuck": stuck}}))
    assert "of stuck never move" in str(found)


@pytest.mark.parametrize("table", [dict, pd.DataFrame])
def test_columns_keep_their_order_and_new_ones_are_matched_by_name(table):
    def model(columns, y=None):
        x = np.column_stack([columns[name] for name in columns])
        slopes = numpyro.sample("slopes", dist.Normal(0, 9).expand([2]))
        numpyro.sample("y", dist.Normal(x @ slopes, 0.01), obs=y)

    fit = quick(model, table({"z": zoo.X, "a": zoo.Y}), 3 * zoo.X - zoo.Y)
    np.testing.assert_allclose(fit.posterior["slopes"][0].mean("draw"), [3, -1], atol=0.01)
    found = inference.predict(model, table({"a": [0.0], "z": [1.0]}), posterior=fit)
    np.testing.assert_allclose(found.mean, 3, atol=0.01)
