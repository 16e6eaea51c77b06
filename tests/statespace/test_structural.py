import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from jaxprob import plots, storage
from jaxprob.statespace import kalman


@pytest.fixture(scope="module")
def co2():
    """Mauna Loa by month, with five gaps."""
    return sm.datasets.co2.load_pandas().data.co2.resample("MS").mean().to_numpy()


def test_the_nile_has_its_published_variances():
    flow = sm.datasets.nile.load_pandas().data.volume
    fitted = kalman.fit_structural(flow, slope=False)
    assert fitted.variances == pytest.approx({"level": 1469.1, "noise": 15099}, 2e-3)


def test_co2_matches_statsmodels(co2):
    fitted = kalman.fit_structural(co2, seasons=[12])
    model = sm.tsa.UnobservedComponents(
        co2, "lltrend", freq_seasonal=[{"period": 12}], use_exact_diffuse=True
    )
    ours = model.smooth([fitted.variances[n] for n in ("noise", "level", "slope", "season 12")])
    assert fitted.converged
    assert fitted.log_likelihood == pytest.approx(ours.llf, abs=0.01)
    assert fitted.log_likelihood > model.fit(disp=0).llf - 0.02

    wider = fitted.predict(co2, 24).covs[:, 0, 0]
    fitted = storage.loads(storage.dumps(fitted.replace(averaged=fitted.model)))
    ahead, theirs = fitted.predict(co2, 24), ours.get_forecast(24)
    np.testing.assert_allclose(ahead.means[:, 0], theirs.predicted_mean, atol=0.01)
    np.testing.assert_allclose(ahead.covs[:, 0, 0], theirs.var_pred_mean, rtol=0.005)
    np.testing.assert_allclose(wider / theirs.var_pred_mean, 1.1, atol=0.1)
    parts = fitted.parts(co2)
    np.testing.assert_allclose(parts.means["level"], ours.level.smoothed, atol=0.01)
    np.testing.assert_allclose(parts.variances["level"][20:], ours.level.smoothed_cov[20:], 0.01)
    total = sum(parts.means[name] for name in ("level", "season 12", "noise"))
    np.testing.assert_allclose(total, co2, atol=1e-3)
    labels = [ax.get_ylabel() for ax in plots.statespace.parts(parts)]
    assert labels == ["level", "slope", "season 12", "noise"]
    plt.close("all")


@pytest.mark.filterwarnings("ignore:Non-")
def test_regressors_and_arma_noise_match_sarimax():
    data = sm.datasets.macrodata.load_pandas().data
    y, x = data.infl[:190], data[["tbilrate", "unemp"]]
    fitted = kalman.fit_structural(y, level=False, slope=False, regressors=x[:190], arma=(2, 1))
    design = sm.add_constant(x.to_numpy())
    model = sm.tsa.SARIMAX(
        y.to_numpy(), design[:190], order=(2, 0, 1), mle_regression=False, use_exact_diffuse=True
    )
    ours = model.smooth(np.r_[fitted.ar, fitted.ma, fitted.variances["noise"]])
    np.testing.assert_allclose(fitted.coefficients, ours.filtered_state[-2:, -1], atol=1e-3)
    assert fitted.log_likelihood == pytest.approx(ours.llf, abs=0.01)
    assert fitted.log_likelihood > model.fit(disp=0).llf - 0.02
    fitted = fitted.replace(averaged=fitted.model)
    ahead = fitted.predict(y, 13, regressors=x[["unemp", "tbilrate"]])
    theirs = ours.get_forecast(13, exog=design[190:])
    np.testing.assert_allclose(ahead.means[:, 0], theirs.predicted_mean, atol=0.01)
    np.testing.assert_allclose(ahead.covs[:, 0, 0], theirs.var_pred_mean, rtol=0.005)
    parts = fitted.parts(y, regressors=x[:190])
    np.testing.assert_allclose(sum(parts.means.values()), y, atol=1e-3)
    with pytest.raises(ValueError, match="each of the 13 to come"):
        fitted.predict(y, 13, regressors=x[:190])


def test_forecast_intervals_cover():
    rng, hits = np.random.default_rng(0), []
    for _ in range(100):
        slope = np.cumsum(rng.normal(0, 0.03, 166))
        y = np.cumsum(slope + rng.normal(0, 0.3, 166)) + np.resize([3, 0, -1, -2], 166)
        y += rng.normal(size=166)
        ahead = kalman.fit_structural(y[:160], seasons=[4]).predict(y[:160], 6)
        hits.append(abs(y[160:] - np.ravel(ahead.means)) < 1.645 * np.sqrt(np.ravel(ahead.covs)))
    assert np.mean(hits) == pytest.approx(0.9, abs=0.05)


def test_an_exact_pattern_with_a_large_offset_is_continued():
    y = 1e9 + 0.5 * np.arange(166) + np.resize([3, 0, -1, -2], 166)
    ahead = kalman.fit_structural(y[:160], seasons=[4]).predict(y[:160], 6)
    np.testing.assert_allclose(ahead.means[:, 0] - y[160:], 0, atol=0.01)


def test_seasons_that_share_a_harmonic_in_several_series():
    rng = np.random.default_rng(0)
    y = np.resize([1, 5, 2, 0, 0, 3], (2, 66)) + rng.normal(0, 0.05, (2, 66))
    ahead = kalman.fit_structural(y[:, :60], seasons=[3, 6], slope=False).predict(y[:, :60], 6)
    np.testing.assert_allclose(ahead.means[..., 0], y[:, 60:], atol=0.25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seasons": [1]}, "period of 2 steps"),
        ({"seasons": [24]}, "at least 28 readings"),
        ({"regressors": np.ones(20)}, "a regressor is constant"),
        ({"regressors": pd.DataFrame({"day": range(20)})}, "repeats the trend"),
        ({"arma": 1}, "two whole numbers"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        kalman.fit_structural(np.sin(np.arange(20.0)), **options)
