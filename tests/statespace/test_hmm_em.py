import jax
import numpy as np
import pandas as pd
import pytest
from hmmlearn.hmm import GaussianHMM
from scipy import stats

from jaxprob.statespace import hmm

KEY = jax.random.key(0)


def two_levels(seed=0):
    noise = np.random.default_rng(seed).normal(size=100)
    return (noise + np.repeat([0, 5], 50)).reshape(1, 100, 1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:hmmlearn")
def test_the_fit_is_a_fixed_point_of_an_independent_em():
    reference = GaussianHMM(3, init_params="", n_iter=1, covars_prior=0, random_state=0)
    reference.startprob_, reference.transmat_ = np.ones(3) / 3, 0.05 + 0.85 * np.eye(3)
    reference.means_, reference.covars_ = np.array([[0, 0], [2, -1], [4, 1]]), np.ones((3, 2))
    rows, lengths = reference.sample(1800)[0], [1200, 600]
    padded = np.full((2, 1200, 2), np.nan)
    padded[0], padded[1, :600] = rows[:1200], rows[1200:]
    fitted = hmm.fit(KEY, padded, num_states=3, tol=1e-7)
    reference.startprob_, reference.transmat_ = (
        ((3 * np.array(fitted.initial, float) - 1 / 3) / 2).clip(0),  # Less the imagined series.
        np.array(fitted.transition),
    )
    reference.means_, reference.covars_ = (
        np.array(fitted.means),
        np.array(fitted.emission.variances),
    )
    assert fitted.converged
    assert fitted.log_likelihood == pytest.approx(reference.score(rows, lengths), abs=0.02)
    assert fitted.occupancy.sum() == pytest.approx(1800, rel=1e-4)
    reference.fit(rows, lengths)
    np.testing.assert_allclose(fitted.means, reference.means_, atol=2e-3)
    np.testing.assert_allclose(fitted.transition, reference.transmat_, atol=2e-3)


@pytest.mark.parametrize("seed", range(10))
def test_states_come_in_order_from_any_seed(seed):
    fitted = hmm.fit(jax.random.key(seed), two_levels(), num_states=2)
    np.testing.assert_allclose(fitted.means[:, 0], [0, 5], atol=0.3)


@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0), (1, 1e4)])
def test_units_do_not_matter(scale, shift):
    plain = hmm.fit(KEY, two_levels(), num_states=2)
    moved = hmm.fit(KEY, two_levels() * scale + shift, num_states=2)
    np.testing.assert_allclose((moved.means - shift) / scale, plain.means, atol=2e-3)
    np.testing.assert_allclose(moved.emission.variances / scale**2, plain.emission.variances, 1e-3)


def test_a_stuck_sensor_gets_a_floored_variance():
    readings = two_levels() + 70
    readings[0, :50] = 70
    fitted = hmm.fit(KEY, readings, num_states=2)
    assert 0 < fitted.emission.variances[0, 0] <= 1e-4 * readings.var()
    assert np.isfinite(fitted.log_likelihood)
    floored = hmm.fit(KEY, readings, num_states=2, min_variance=1e-3)
    assert floored.emission.variances[0, 0] == pytest.approx(1e-3 * readings.var(), rel=1e-3)


@pytest.mark.parametrize(
    ("levels", "stds", "path"),
    [
        ([0, 3, 2000], [0.1, 0.1, 20], [0, 1, 0, 1, 2] * 2),
        ([-5e4, 10, 11], [900, 0.02, 0.2], [0, 0, 1, 0, 0, 0, 2, 0, 0, 0]),
        ([0, 1e3, 1e6], [1e-3, 5, 0.01], [2, 1, 0, 1, 2] * 2),
    ],
)
@pytest.mark.parametrize("family", ["gaussian", "full_gaussian"])
def test_close_and_quiet_states_are_found_beside_a_far_loud_one(levels, stds, path, family):
    states = np.repeat(path, 40)
    noise = np.random.default_rng(0).normal(size=400)
    readings = (np.take(levels, states) + np.take(stds, states) * noise)[None, :, None]
    fitted = hmm.fit(KEY, readings, 3, family)
    np.testing.assert_allclose((fitted.means[:, 0] - levels) / stds, 0, atol=0.5)
    variances = list(vars(fitted.emission).values())[1]
    np.testing.assert_allclose(np.sqrt(variances).ravel(), stds, rtol=0.3)
    assert (fitted.viterbi(readings).states == states).mean() > 0.99


def test_small_rates_are_found_beside_a_large_one():
    states = np.repeat([0, 1, 0, 1, 2] * 2, 40)
    counts = np.random.default_rng(0).poisson(np.take([0.5, 8, 5000], states))
    fitted = hmm.fit(KEY, counts[None, :, None], 3, "poisson")
    np.testing.assert_allclose(fitted.means[:, 0], [0.5, 8, 5000], rtol=0.25)


def test_frames_are_matched_by_name_and_a_constant_feature_has_no_effect():
    frame = pd.DataFrame({"stuck": [0.3, 0.1 + 0.2] * 50, "level": two_levels().ravel()})
    fitted = hmm.fit(KEY, [frame], 2)
    found = fitted.predict(frame[["level"]].assign(stuck=900.0))
    expected = hmm.fit(KEY, two_levels(), 2).predict(two_levels()[0])
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_start_of_one_series_rules_out_no_state():
    np.testing.assert_allclose(hmm.fit(KEY, two_levels(), 2).initial, [0.75, 0.25], atol=1e-3)


def test_running_out_of_steps_is_not_convergence():
    assert not hmm.fit(KEY, two_levels(), num_states=2, max_iters=1).converged


def test_a_left_to_right_chain_renews_at_resets():
    rng = np.random.default_rng(0)
    state = np.minimum(np.cumsum(rng.random((20, 2, 60)) < 0.05, axis=-1), 2).reshape(20, 120)
    readings = (-3.0 * state + rng.normal(size=state.shape))[..., None]
    readings[rng.random(state.shape) < 0.1] = np.nan
    resets = np.tile(np.arange(120) == 60, (20, 1))
    fitted = hmm.fit(KEY, readings, num_states=3, resets=resets, left_to_right=True)
    np.testing.assert_allclose(fitted.means[:, 0], [0, -3, -6], atol=0.15)
    np.testing.assert_allclose(np.diag(fitted.transition), [0.95, 0.95, 1], atol=0.02)
    assert (fitted.predict(readings, resets=resets).argmax(-1) == state).mean() > 0.95


def test_a_feature_without_readings_is_refused():
    with pytest.raises(ValueError, match="at least one reading"):
        hmm.fit(KEY, two_levels() * np.nan, num_states=2)


def test_a_huge_offset_survives_fit_and_predict():
    readings = two_levels() + 1e9
    fitted = hmm.fit(KEY, readings, num_states=2)
    assert (fitted.predict(readings)[0].argmax(-1) == np.repeat([0, 1], 50)).all()


def test_an_unvisited_state_is_flagged_and_finite():
    fitted = hmm.fit(KEY, two_levels(), num_states=2, initial_means=[[0], [1000]])
    assert fitted.unused.tolist() == [False, True]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fitted))


def test_the_earthquakes(shared_data):
    path = shared_data("statespace_classics") / "earthquakes.csv"
    counts = np.loadtxt(path, delimiter=",", skiprows=1)[None, :, 1:]
    fitted = hmm.fit(KEY, counts, num_states=3, emission="poisson", tol=1e-7)
    assert fitted.log_likelihood == pytest.approx(-328.5275, abs=5e-4)
    np.testing.assert_allclose(fitted.means[:, 0], [13.13374, 19.71312, 29.70964], atol=0.02)
    np.testing.assert_allclose(np.diag(fitted.transition), [0.93929, 0.90644, 0.80975], atol=2e-3)
    with pytest.raises(ValueError, match="whole numbers from 0 up"):
        fitted.predict(counts + 0.5)


MEANS = np.array([[0.0, 1.0], [4.0, -1.0]])
FAMILIES = {
    "full_gaussian": (
        hmm.FullGaussian(MEANS, np.array([[[1, 0.8], [0.8, 1]], [[2, -1], [-1, 1]]])),
        lambda e, k, y, on: stats.multivariate_normal.logpdf(
            y, e.means[k, on], np.array(e.covariances)[k][np.ix_(on, on)]
        ),
    ),
    "student_t": (
        hmm.StudentT(MEANS, np.array([[1, 0.5], [0.7, 1]]), np.array([[1.5, 2], [2, 1.5]])),
        lambda e, k, y, on: stats.t.logpdf(y, e.dofs[k, on], e.means[k, on], e.scales[k, on]).sum(),
    ),
    "categorical": (
        hmm.Categorical(np.array([[[7, 1, 2], [1, 8, 1]], [[1, 3, 6], [4, 1, 5]]]) / 10),
        lambda e, k, y, on: np.log(e.probs[k, on, y.astype(int)]).sum(),
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_scores_like_scipy_and_is_recovered(family):
    emission, density = FAMILIES[family]
    truth = hmm.HMM(np.array([0.5, 0.5]), np.array([[0.95, 0.05], [0.1, 0.9]]), emission)
    states, readings = jax.device_get(truth.sample(KEY, (40, 200)))
    readings = np.where(np.random.default_rng(0).random(readings.shape) < 0.2, np.nan, readings)
    readings[:, 100] = readings[0, 0, 0] = np.nan
    readings[:, 101] = 1
    evidence = np.array(truth.log_likelihoods(readings))
    for t in [*range(8), 101]:
        if len(on := np.flatnonzero(~np.isnan(readings[0, t]))):
            expected = [density(emission, k, readings[0, t, on], on) for k in (0, 1)]
            np.testing.assert_allclose(evidence[0, t], expected, rtol=1e-4)
    fitted = hmm.fit(KEY, readings, num_states=2, emission=family)
    assert fitted.converged
    np.testing.assert_allclose(fitted.transition, truth.transition, atol=0.025)
    for found, true in zip(vars(fitted.emission).values(), vars(emission).values(), strict=True):
        np.testing.assert_allclose(found, true, rtol=0.12, atol=0.04)
    if family == "full_gaussian":
        assert (fitted.viterbi(readings).states == states).mean() > 0.97
        total = fitted.smooth(readings).log_likelihood.sum()
        assert total == pytest.approx(float(fitted.log_likelihood), rel=1e-5)
        np.testing.assert_allclose(fitted.forecast(readings, 99)[0, -1], [2 / 3, 1 / 3], atol=0.05)
