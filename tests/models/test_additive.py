import numpy as np
import pytest
from scipy import special

from jaxprob import inference, models


@pytest.fixture(scope="module")
def sample():
    """Log-logistic lives, whose log odds bend in one feature and step in a group."""
    rng = np.random.default_rng(0)
    x = np.column_stack(
        [rng.lognormal(0, 2, 3000), rng.integers(3, size=3000), rng.normal(size=(3000, 3))]
    )
    score = -2 + np.abs(np.log(x[:, 0])).clip(max=3) * 0.8 + (x[:, 1] == 1)
    time = np.exp((rng.logistic(size=3000) - score) / 2)
    seen = rng.uniform(0.5, 3, 3000)
    return x, np.minimum(time, seen), time < seen, special.expit(score)


def risk(model, x):
    return -np.expm1(-np.asarray(model.cumulative_hazard(x, np.ones(1)))[:, 0])


def test_it_finds_the_risk_and_the_features_that_matter(sample):
    x, time, failed, truth = sample
    model = models.fit_additive_survival(x, time, failed, reach=1, categories=[1]).model
    assert model.converged
    assert np.abs(risk(model, x) - truth).mean() < 0.04
    sizes = np.asarray(model.effects(x)).std(0)
    assert sizes[2:].max() < 0.25 * sizes[:2].min()


def test_a_fold_is_close_to_an_exact_refit_and_units_do_not_matter(sample):
    x, time, failed, _ = sample
    folds = np.arange(len(x)) % 3
    fitted = models.fit_additive_survival(x, time, failed, reach=1, folds=folds)
    rest = folds > 0
    exact = models.fit_additive_survival(100 * x[rest] + 7, time[rest], failed[rest], reach=1).model
    assert np.abs(risk(fitted.folds[0], x) - risk(exact, 100 * x + 7)).mean() < 0.012


@pytest.mark.parametrize("time", [[1, 0], [1, np.nan], [1]])
def test_bad_times_are_refused(time):
    with pytest.raises(ValueError, match="time must"):
        models.fit_additive_survival([[0.0], [1.0]], time, [True, False])


def test_stacking_trusts_the_forecast_that_is_right():
    rng = np.random.default_rng(0)
    forecasts = rng.lognormal(-2, 1.2, (1500, 2)).astype(np.float32)
    failed = rng.random(1500) < -np.expm1(-forecasts[:, 0])
    nothing, ones = np.zeros((1500, 0), np.float32), np.ones(1500, np.float32)
    exposure = models.Exposure(np.column_stack([ones, ones]) / 2, nothing, nothing, {})
    arguments = exposure, forecasts, ones, np.float32([0, 1]), np.float32(0.01), failed
    fit = inference.fit(models.stacked_hazard, *arguments, levels={}, num_samples=300, quiet=True)
    np.testing.assert_allclose(fit["posterior"]["trust"].mean(["chain", "draw"]), [1, 0], atol=0.15)
