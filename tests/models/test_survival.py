import jax
import numpy as np
import polars as pl
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density, log_likelihood
from scipy import integrate, stats

from benchmarks import models_quality
from jaxprob import inference, models

START, STOP, FAILED = (
    np.array([0, 0, 0.5, 2, 0]),
    np.array([1, 2, 1.5, 9, 0.1]),
    np.array([1, 0, 1, 0, 1]),
)
WEIBULL = {"level": -0.3, "shape": 0.6}
FLEXIBLE = {"log_rate": -1.0, "age_power": 0.5, "bend": np.array([0.3, -1, 2, -1])}


@jax.jit(static_argnums=0)
def terms(model, point, data):
    return log_likelihood(model, point, data, batch_ndims=0)["stop"]


def test_weibull_terms_with_censoring_and_late_entry():
    data = models.spells(STOP, FAILED, start=START)
    life = stats.weibull_min(0.6, scale=data.time_scale * np.exp(0.3 / 0.6))
    expected = np.where(FAILED, life.logpdf(STOP), life.logsf(STOP)) - life.logsf(START)
    np.testing.assert_allclose(terms(models.weibull_survival, WEIBULL, data), expected, rtol=1e-5)


def test_far_tails_entry_at_zero_and_short_late_spells_keep_their_value_and_gradient():
    data = models.spells([5, 10, 1e3 + 1e-5], [0, 0, 0], start=[0, 0, 1e3]).replace(time_scale=1.0)
    scores = jax.jit(
        jax.jacrev(lambda p: (terms(models.weibull_survival, p, data),) * 2, has_aux=True)
    )
    slopes, values = scores({"level": 0.0, "shape": 2.0})
    np.testing.assert_allclose(values, [-25, -100, -0.02], rtol=1e-5)
    np.testing.assert_allclose(slopes["shape"][:2], [-25 * np.log(5), -100 * np.log(10)], rtol=1e-5)
    assert np.isfinite(scores({"level": 0.0, "shape": 0.5})[0]["shape"]).all()


def test_late_entry_counts_only_the_time_watched():
    data = models.spells([11, 12, 13], [1, 1, 0], start=[10, 10, 10])
    lives = np.arange(1.0, 20)
    levels = np.log(data.time_scale / lives)
    scores = jax.vmap(lambda x: terms(models.weibull_survival, {"level": x, "shape": 1.0}, data))(
        levels
    )
    assert lives[scores.sum(1).argmax()] == 3


def test_flexible_terms_match_quadrature_and_samples_match_them():
    data = models.spells(STOP, FAILED, start=START, num_knots=4)
    model = handlers.substitute(handlers.seed(models.flexible_survival, 0), FLEXIBLE)

    @jax.jit
    def run():
        sites = handlers.trace(model).get_trace(data)
        life = sites["stop"]["fn"]
        return (
            sites["baseline"]["value"],
            life.log_prob(STOP),
            life.sample(jax.random.key(0), (4000,)),
        )

    baseline, scores, lives = jax.device_get(run())

    def survival(start, stop):
        return np.exp(
            -integrate.quad(np.interp, start, stop, (data.knots, baseline), points=data.knots)[0]
        )

    expected = np.array([*map(survival, START, STOP)])
    hazards = np.interp(STOP, data.knots, baseline)
    np.testing.assert_allclose(scores, np.log(expected * hazards**FAILED), rtol=1e-4)
    np.testing.assert_allclose((lives > STOP).mean(0), expected, atol=0.025)


def test_merged_exposure_has_the_same_posterior():
    columns = {"covariates": {"dose": [0, 1, 0, 1, 0]}, "groups": {"ward": list("abaab")}}
    data = models.spells(STOP, FAILED, start=START, num_knots=4, **columns)
    merged = models.merged_exposure(data)

    @jax.jit
    def gap(size):
        point = {name: size * x for name, x in FLEXIBLE.items()}
        point |= {
            "coefficient": size[None],
            "ward_spread": size,
            "ward_effect": size * np.arange(3),
        }
        spells = log_density(models.flexible_survival, (data,), {}, point)[0]
        return spells - log_density(models.flexible_hazard, (), merged, point)[0]

    assert len(merged["events"]) == 4 + 3
    assert gap(0.2) == pytest.approx(float(gap(1.0)), abs=1e-3)


def test_a_group_without_failures_is_pooled_and_risk_outlasts_the_oldest_failure():
    data = models.spells(range(1, 9), [1] * 4 + [0] * 4, groups={"site": ["a"] * 4 + ["b"] * 4})
    fit = inference.fit(models.flexible_survival, data, num_chains=2, num_samples=500, quiet=True)
    effect = fit.posterior["site_effect"]
    contrast = effect.sel(site="b") - effect.sel(site="a")
    assert -4 < contrast.mean() < -0.5
    assert 0.7 < contrast.std() < 3
    new = models.spells(
        [14] * 3, [0] * 3, start=[10] * 3, groups={"site": ["a", "c", "b"]}, like=data
    )
    survival = np.exp(inference.predict(models.flexible_survival, new, posterior=fit).log_prob)
    assert survival[0] < survival[1] < survival[2] < 0.95
    assert survival[0] < 0.5


def test_simulation_based_calibration_passes_and_can_fail():
    assert min(models_quality.calibration(models.weibull_survival, 60).values()) > 0.005
    wrong = models_quality.calibration(models.weibull_survival, 40, forget_entry=True)
    assert wrong["shape"] < 0.005


@pytest.mark.parametrize("name", models_quality.MAXIMA)
def test_published_weibull_likelihoods(name, shared_data):
    shared_data("classic")
    *_, ours, published = models_quality.maximum(name)
    assert ours == pytest.approx(published, abs=0.05)


def test_kaplan_meier_matches_scipy_and_counts_entry_from_just_after():
    rng = np.random.default_rng(0)
    stop, failed = rng.integers(1, 15, 50), rng.random(50) < 0.6
    reference = stats.ecdf(stats.CensoredData.right_censored(stop, ~failed)).sf.evaluate(range(16))
    np.testing.assert_allclose(models.kaplan_meier(stop, failed).predict(range(16)), reference)
    assert models.kaplan_meier([1, 2, 2], [1, 0, 0], start=[0, 0, 1]).survival == 0.5
    with pytest.raises(ValueError, match=r"stop must be after start.*row 0"):
        models.kaplan_meier([1, 2], [1, 0], start=[1, 0])


def test_new_rows_are_encoded_like_the_old():
    seen = models.design(pl.DataFrame({"a": [1, 3], "b": [5, 5]}), pl.DataFrame({"g": [10, 2]}))
    new = models.design({"b": [6, 5], "a": [2, 0]}, {"g": [10.0, 7.0]}, like=seen)
    assert new.covariates.tolist() == [[0, 0], [-2, 0]]
    assert [new.coords["g"][code] for code in new.groups["g"]] == ["10", "(unseen)"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"failed": [1, 2]}, "failed must be 0 or 1; see row 1"),
        ({"stop": [1, np.nan]}, "stop must be finite"),
        ({"covariates": {"age": [1, None]}}, "age must be finite; see row 1"),
        ({"covariates": np.ones((2, 1))}, "columns by name"),
        ({"groups": {"ward": ["a", None]}}, "ward must have a label in every row; see row 1"),
        ({"groups": {"ward": ["a"]}}, "one length"),
    ],
)
def test_bad_spells_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        models.spells(**{"stop": [1, 2], "failed": [1, 0]} | options)
