import jax
import numpy as np
import pytest
from scipy.special import expit

from jaxprob import calibration, storage

RNG = np.random.default_rng(0)
ODDS, DRAWS = RNG.normal(-1, 1, 1000), RNG.random((400, 1000))
PROBS = expit(ODDS)
watch = jax.jit(jax.vmap(lambda labels: calibration.drift_monitor(0.1).update(PROBS, labels)))


def test_false_alarms_stay_below_alpha_however_often_it_is_read():
    assert 0 < watch(DRAWS < PROBS).alarm.mean() < 0.1


def test_a_late_shift_is_found_soon_after_it_starts():
    monitors = watch(expit(ODDS + (np.arange(1000) >= 700)) > DRAWS)
    assert monitors.alarm.mean() > 0.98
    assert 700 < np.median(monitors.alarm_at) < 820


def test_evidence_has_mean_one_over_all_possible_outcomes():
    probs, stakes = np.array([0.1, 0.7, 0.999]), np.array([1, 0.5, 1])
    outcomes = np.indices((2, 2, 2)).reshape(3, -1).T
    paths = [calibration.drift_monitor().trace(probs, y, weights=stakes) for y in outcomes]
    chances = np.where(outcomes, probs, 1 - probs).prod(axis=1)
    np.testing.assert_allclose(chances @ np.exp(paths), 1, rtol=1e-5)
    assert np.ptp(paths) > 0.1


def test_batching_and_saving_change_nothing(tmp_path):
    probs, labels = PROBS[:64], DRAWS[0, :64] < 0.8
    whole = pieces = calibration.drift_monitor()
    for rows in np.split(np.arange(64), [1, 8, 13]):
        storage.save(tmp_path / "monitor", pieces.update(probs[rows], labels[rows]))
        pieces = storage.load(tmp_path / "monitor")
    path, whole = whole.trace(probs, labels), whole.update(probs, labels)
    assert pieces.alarm_at == whole.alarm_at == np.argmax(np.exp(path) >= 100) > 0
    assert pieces.log_evidence == pytest.approx(whole.log_evidence.item(), rel=1e-5)
    assert pieces.p_value == pytest.approx(np.exp(-path.max().item()), rel=1e-4)


def test_an_impossible_outcome_raises_the_alarm_at_once():
    monitor = calibration.drift_monitor().update([0.0, 1.0, 0.0], [0, 1, 1])
    assert monitor.alarm_at == 2
    assert np.isfinite(monitor.log_evidence)
