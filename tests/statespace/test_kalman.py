import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

from jaxprob import storage
from jaxprob.statespace import kalman


def random_model(states=2, features=2, seed=0):
    rng = np.random.default_rng(seed)

    def covariance(size):
        return np.atleast_2d(np.cov(rng.normal(size=(size, size + 4))))

    return kalman.LinearGaussian(
        rng.normal(size=states),
        covariance(states),
        0.8 * np.linalg.qr(rng.normal(size=(states, states)))[0],
        covariance(states),
        rng.normal(size=(features, states)),
        covariance(features),
    )


def condition(model, readings):
    """Means, covariances and likelihood from the joint normal of all states and readings."""
    mean, start, move, shock, emission, noise = vars(model).values()
    start, shock, noise = (np.diag(c) if np.ndim(c) == 1 else c for c in (start, shock, noise))
    steps, size = len(readings), len(mean)
    spread = np.linalg.inv(np.eye(steps * size) - np.kron(np.eye(steps, k=-1), move))
    means = spread[:, :size] @ mean
    covs = spread @ linalg.block_diag(start, *[shock] * (steps - 1)) @ spread.T
    seen = ~np.isnan(readings.ravel())
    rows, y = np.kron(np.eye(steps), emission)[seen], readings.ravel()[seen]
    marginal = rows @ covs @ rows.T + np.kron(np.eye(steps), noise)[seen][:, seen]
    score = stats.multivariate_normal.logpdf(y, rows @ means, marginal)
    gain = np.linalg.solve(marginal, rows @ covs).T
    covs = (covs - gain @ rows @ covs).reshape(steps, size, steps, size)
    means = (means + gain @ (y - rows @ means)).reshape(steps, size)
    return means, np.einsum("titj->tij", covs), score


def gappy(shape, seed=1):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(shape) < 0.25, np.nan, rng.normal(size=shape))


@pytest.mark.parametrize(("states", "features", "precise"), [(2, 3, False), (6, 5, True)])
def test_matches_conditioning_the_joint_normal(states, features, precise):
    model, readings = random_model(states, features), gappy((2, 6, features))
    readings[1, 4:] = np.nan
    with jax.enable_x64(precise):
        smoothed = jax.device_get(kalman.smooth(model, readings))
    for i, series in enumerate(readings):
        ours = smoothed.means[i], smoothed.covs[i], smoothed.log_likelihood[i]
        for a, b in zip(ours, condition(model, series), strict=True):
            np.testing.assert_allclose(a, b, atol=1e-9 if precise else 1e-4)


def test_steps_batches_resets_and_forecasts_agree():
    model, readings = random_model(), gappy((3, 6, 2))
    resets = np.zeros((3, 6), bool)
    resets[1, 3] = True
    batch, state = kalman.filter(model, readings, resets=resets), kalman.init(model, (3,))
    for t in range(6):
        state, term = kalman.step(model, state, readings[:, t], reset=resets[:, t])
        np.testing.assert_allclose(state.cov, batch.covs[:, t], atol=1e-5)
        np.testing.assert_allclose(term, batch.log_likelihoods[:, t], atol=1e-5)
    means, covs, _ = condition(model, np.vstack([readings[1, 3:], np.full((2, 2), np.nan)]))
    np.testing.assert_allclose(batch.means[1, -1], means[2], atol=1e-5)
    ahead, emission = kalman.forecast(model, batch.last, 2), model.emission
    np.testing.assert_allclose(ahead.means[1], means[3:] @ emission.T, atol=1e-5)
    expected = emission @ covs[3:] @ emission.T + model.emission_cov
    np.testing.assert_allclose(ahead.covs[1], expected, atol=1e-5)
    smoothed = kalman.smooth(model, readings, resets=resets)
    np.testing.assert_allclose(smoothed.means[1, :3], condition(model, readings[1, :3])[0], 1e-4)


@pytest.mark.parametrize(
    ("prior", "noise", "readings", "means", "variances"),
    [
        (1e6, 0.01, [1, 2, 3], [1, 1.5, 2], [0.01, 0.005, 0.01 / 3]),
        (1e-12, 1e-12, [1e-6, 1e-6, 1e-6], [5e-7, 2e-6 / 3, 7.5e-7], [5e-13, 1e-12 / 3, 2.5e-13]),
        (1, 1, [1, np.nan, 3], [0.5, 0.5, 4 / 3], [0.5, 0.5, 1 / 3]),
    ],
    ids=["vague prior", "small units", "gap"],
)
def test_a_constant_state_in_float32(prior, noise, readings, means, variances):
    seen = kalman.filter(kalman.local_level(0, noise, initial_variance=prior), readings)
    np.testing.assert_allclose(seen.means[:, 0], means, rtol=1e-5)
    np.testing.assert_allclose(seen.covs[:, 0, 0], variances, rtol=1e-5)


def test_a_rigid_trend_with_a_vague_prior_is_least_squares_in_float32():
    times = np.arange(30)
    readings = 50 + 0.3 * times + 0.1 * gappy((30,))
    seen = ~np.isnan(readings)
    line, unscaled = np.polyfit(times[seen], readings[seen], 1, cov="unscaled")
    smoothed = kalman.smooth(kalman.local_trend(0, 0, 0.01), readings)
    np.testing.assert_allclose(smoothed.means[0], line[::-1], rtol=1e-4)
    np.testing.assert_allclose(smoothed.covs[0], 0.01 * unscaled[::-1, ::-1], rtol=1e-3)


def test_an_autoregression_without_noise_fills_its_gaps():
    move = np.array([[1.2, -0.5], [1, 0]])
    model = kalman.LinearGaussian(np.zeros(2), np.ones(2), move, [1, 0], [[1, 0]], [0])
    readings = gappy((30,))
    smoothed, expected = kalman.smooth(model, readings), condition(model, readings[:, None])
    np.testing.assert_allclose(smoothed.means, expected[0], atol=1e-4)
    np.testing.assert_allclose(smoothed.covs, expected[1], atol=1e-4)


def test_gradients_under_vmap_with_gaps(lower_for_accelerators):
    readings = gappy((12,))

    def model(noise):
        return kalman.local_trend(0.1, 0.0, noise, initial_variance=4.0)

    scores = jax.vmap(jax.value_and_grad(lambda r: kalman.log_likelihood(model(r), readings)))
    values, slopes = jax.jit(scores)(jnp.array([0.5, -1.0]))
    low, high = (condition(model(0.5 + h), readings[:, None])[2] for h in (-1e-5, 1e-5))
    assert slopes[0] == pytest.approx((high - low) / 2e-5, rel=1e-3)
    assert np.isnan(values).tolist() == [False, True]
    assert "while" in lower_for_accelerators(scores, jnp.ones(2))


def test_the_nile(shared_data, tmp_path):
    flow = np.loadtxt(shared_data("statespace_classics") / "nile.csv", delimiter=",", skiprows=1)
    flow = flow[:, 1]
    seen = kalman.filter(kalman.local_level(1469.1, 15099, initial_variance=1e7), flow)
    assert seen.log_likelihood == pytest.approx(-641.58558, abs=2e-4)
    diffuse = kalman.filter(kalman.local_level(1469.1, 15099), flow)
    assert diffuse.log_likelihoods[1:].sum() == pytest.approx(-632.54563, abs=2e-4)
    for unit in (1, 1e-6):
        fitted = kalman.fit_local_level(flow * unit)
        assert fitted.converged
        assert fitted.model.emission_cov[0] / unit**2 == pytest.approx(15099, rel=1e-3)
        assert fitted.model.transition_cov[0] / unit**2 == pytest.approx(1469.1, rel=3e-3)
    storage.save(tmp_path / "nile.npz", fitted)
    ahead = storage.load(tmp_path / "nile.npz").predict(flow * unit)
    assert ahead.means[0, 0] / unit == pytest.approx(float(diffuse.means[-1, 0]), rel=1e-3)


@jax.enable_x64(True)
def test_em_climbs_to_the_maximum_that_gradients_find():
    truth = random_model(states=1).replace(emission_cov=np.array([[4, 1.0], [1, 1]]))
    readings = np.array(kalman.sample(jax.random.key(0), truth, (30, 40))[1])
    readings[np.isnan(gappy(readings.shape))] = readings[:10, 25:] = np.nan
    learn = ("initial_mean", "transition", "emission", "emission_cov")
    start = truth.replace(transition=[[0.1]], emission=2 * truth.emission, emission_cov=np.eye(2))
    *em, best = (
        kalman.fit(start, readings, learn=learn, em_iters=n, max_iters=m, tol=1e-12)
        for n, m in [(1, 0), (2, 0), (5, 0), (2000, 0), (0, 200)]
    )
    assert (np.diff([fitted.log_likelihood for fitted in em]) > 0).all()
    assert best.converged
    assert not em[0].converged
    for name in learn:
        np.testing.assert_allclose(vars(em[-1].model)[name], vars(best.model)[name], atol=1e-3)
    gain = best.log_likelihood - kalman.log_likelihood(truth, readings).sum()
    assert 0 < 2 * gain < stats.chi2.ppf(0.995, 7)


@pytest.mark.parametrize(
    ("change", "readings", "message"),
    [
        ({"transition_cov": [[1, 2], [2, 1]]}, np.ones((3, 2)), "positive semi-definite"),
        ({"emission_cov": [1, -1]}, np.ones((3, 2)), "no negative variance"),
        ({"transition": np.eye(3)}, np.ones((3, 2)), "transition must have shape"),
        ({}, np.ones((2, 3)), r"observations must be \(..., time, 2\)"),
        ({}, np.full((3, 2), np.inf), "must be finite"),
    ],
)
def test_bad_input_is_named(change, readings, message):
    with pytest.raises(ValueError, match=message):
        kalman.filter(random_model().replace(**change), readings)


@pytest.mark.parametrize("theta", [0.4, -0.1, 0.9])
def test_smoothing_a_moving_average_seen_without_noise(theta):
    move, shock = np.array([[0.5, 1], [0, 0]]), np.outer([1, theta], [1, theta])
    model = kalman.LinearGaussian(np.zeros(2), np.eye(2), move, shock, np.eye(1, 2), np.zeros(1))
    readings = np.random.default_rng(0).normal(size=(120, 1)).astype(np.float32)
    smoothed, expected = kalman.smooth(model, readings), condition(model, readings)
    np.testing.assert_allclose(smoothed.means, expected[0], atol=1e-4)
    np.testing.assert_allclose(smoothed.covs, expected[1], atol=1e-4)


def test_a_fit_without_noise_forecasts_its_own_data():
    walk = 5000 + np.cumsum(np.convolve(np.random.default_rng(0).normal(size=200), np.ones(4)))
    ahead = kalman.fit_local_level(walk).predict(walk, 8)
    np.testing.assert_allclose(ahead.means[:, 0], walk[-1], atol=0.01)


@pytest.mark.parametrize("offset", [1e5, 1.8e9])
def test_an_offset_moves_the_level_and_nothing_else(offset):
    model, readings = kalman.local_trend(0.1, 0.01, 1.0), gappy((2, 12))
    readings[0, :2] = np.nan
    near, far = (kalman.smooth(model, readings + shift) for shift in (0, offset))
    np.testing.assert_allclose(far.means - np.array([offset, 0]), near.means, atol=1e-3)
    np.testing.assert_allclose(far.log_likelihood, near.log_likelihood, atol=1e-3)
    state, seen = kalman.init(model, (2,)), kalman.filter(model, readings + offset)
    for now, expected in zip(readings.T + offset, seen.means.swapaxes(0, 1), strict=True):
        state, _ = kalman.step(model, state, now)
        np.testing.assert_allclose(state.mean, expected, atol=1e-3, rtol=0)
    ahead = kalman.forecast(model, state, 3).means - offset
    np.testing.assert_allclose(ahead, kalman.forecast(model, near.last, 3).means, atol=1e-3)


def test_a_masked_reading_is_a_gap():
    readings = np.ma.masked_equal([2.0, 4, -999, 6], -999)
    seen = kalman.filter(kalman.local_level(0, 1, initial_variance=1), readings)
    np.testing.assert_allclose(seen.means[:, 0], [1, 2, 2, 3], rtol=1e-6)


def test_frames_are_matched_by_name_and_never_read_sideways():
    frame = pd.DataFrame(gappy((20, 2)), columns=["flow", "level"])
    model = kalman.fit(random_model(), frame, em_iters=1, max_iters=0).model
    swapped = kalman.log_likelihood(model, frame[["level", "flow"]])
    assert swapped == kalman.log_likelihood(model, frame.to_numpy())
    with pytest.raises(ValueError, match="frame of 2 columns"):
        kalman.fit_local_level(frame)
