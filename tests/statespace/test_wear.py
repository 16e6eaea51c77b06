import jax
import numpy as np
import pytest

from jaxprob.statespace import hmm, wear

RESPONSE = np.array([0.8, -0.6, 0.0, np.nan])


@pytest.fixture(scope="module")
def units():
    """Damage grows from a random onset until it is 12. One sensor is useless and one is dead."""
    rng, damage = np.random.default_rng(0), np.zeros(40)
    rows = []
    for _ in range(500):
        damage = np.where(damage > 0, damage * 1.1, 0.3 * (rng.random(40) < 0.006))
        rows.append((damage, damage > 12))
        damage = np.where(damage > 12, 0, damage)
    damage, failed = map(np.array, zip(*rows, strict=True))
    season = 5 * np.sin(np.arange(500) / 50)[:, None, None]
    offsets, noise = 10 * rng.normal(size=(40, 4)), rng.normal(size=(500, 40, 4))
    readings = damage[..., None] * RESPONSE + season + offsets + noise
    return damage, readings, wear.Lives(np.ones_like(failed), failed, failed)


@pytest.fixture(scope="module")
def fitted(units):
    _, readings, lives = units
    departure = jax.device_get(wear.track_baseline(readings, lives.renewed, True, 0))
    index = wear.fit_index(departure, lives)
    start = wear.first_guess(index.damage(departure), lives, None)
    found = wear.fit_em(start, wear.pack(index.predict(departure), lives))
    assert found.converged
    return departure, index, found.parameters.chain()


def test_the_index_finds_each_sensors_direction_and_tracks_the_damage(units, fitted):
    departure, index, _ = fitted
    np.testing.assert_allclose(index.weights, np.nan_to_num(RESPONSE), atol=0.12)
    assert np.corrcoef(index.damage(departure)[1:].ravel(), units[0][1:].ravel())[0, 1] > 0.8


def test_em_learns_the_noise_and_the_rate_of_onset_from_a_poor_start(units, fitted):
    (departure, index, _), lives = fitted, units[2]
    guess = wear.first_guess(index.damage(departure), lives, None)
    noisy = (wear.Reading(slope=1.0, variance=5.0), guess.readings[1])
    start = guess.replace(readings=noisy, onset=guess.onset / 10)
    found = wear.fit_em(start, wear.pack(index.predict(departure), lives), max_iters=30).parameters
    assert found.readings[0].variance == pytest.approx(1, abs=0.3)
    assert found.onset.sum() == pytest.approx(0.006, rel=0.4)


def test_a_missing_sensor_does_not_hide_damage(units, fitted):
    departure, index, _ = fitted
    one_lost = departure._replace(excess=departure.excess * [1, np.nan, 1, 1])
    worn = units[0] > 8
    assert index.damage(one_lost)[worn].mean() == pytest.approx(
        index.damage(departure)[worn].mean(), rel=0.1
    )


def test_failures_that_give_no_warning_teach_nothing(units, fitted):
    failed = np.random.default_rng(1).random(units[0].shape) < 0.003
    assert wear.fit_index(fitted[0], wear.Lives(units[2].watched, failed, failed)) is None


def test_the_chain_foresees_failures_and_its_step_is_the_batch_filter(units, fitted):
    (departure, index, chain), lives = fitted, units[2]
    values = index.predict(departure)

    def step(expected, now):
        probs = chain.update(expected, now[0])
        return chain.predict(probs, now[1]), probs

    probs = jax.lax.scan(step, np.tile(chain.initial[:, None], 40), (values, lives.renewed))[1]
    within_ten = 1 - np.linalg.matrix_power(chain.surviving(), 10).sum(1)
    risk, ahead = np.einsum("tks,k->ts", probs, within_ten), lives.steps_to_failure
    assert risk[(ahead > 0) & (ahead < 5)].mean() > 0.8
    assert risk[ahead > 30].mean() < 0.005
    evidence = chain.log_likelihood(values[:60, 0], np.zeros(60, bool)).T
    batch = hmm.filter(chain.initial, chain.transition, evidence, resets=lives.starts[:60, 0])
    np.testing.assert_allclose(probs[:60, :, 0], batch.probs, atol=1e-4)


def test_a_new_sensor_fitted_at_a_repair_is_not_wear():
    readings = np.random.default_rng(2).normal(size=(120, 1, 1))
    readings[60:] += 15
    excess = wear.track_baseline(readings, np.arange(120)[:, None] == 59, False, 0).excess
    assert np.abs(excess[60:]).max() < 4
