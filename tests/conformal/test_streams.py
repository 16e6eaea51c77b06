import math

import jax
import numpy as np
import pytest

from jaxprob import conformal, storage

RNG = np.random.default_rng(0)
HELD = RNG.random(100)
STREAMS = {
    "steady": RNG.random(5000),
    "jumping": RNG.random(5000) * np.repeat([1, 5, 0.2, 3, 1], 1000),
    "rising": np.linspace(1, 5, 5000),
    "falling": np.linspace(1, 0, 5000),
    "tied": RNG.integers(3, size=5000).astype(float),
}


@pytest.mark.parametrize("name", STREAMS)
def test_long_run_coverage_is_within_the_proven_bounds(name):
    adaptive = conformal.run_stream(conformal.adaptive_init(HELD, step_size=0.02), STREAMS[name])
    assert adaptive[1].covered.mean() == pytest.approx(0.9, abs=0.92 / (0.02 * 5000))
    tracking = conformal.run_stream(conformal.tracking_init(HELD, step_size=0.2), STREAMS[name])
    assert tracking[1].covered.mean() == pytest.approx(0.9, abs=5.2 / (0.2 * 5000))


@pytest.mark.parametrize("start", [0, 30])
def test_adaptive_thresholds_equal_a_plain_loop(start):
    scores = np.r_[np.arange(30), np.random.default_rng(1).integers(30, size=200), -np.arange(100)]
    # Binary fractions keep the loop's arithmetic exact in both precisions.
    rate, expected = 0.25, []
    for time in range(start, len(scores)):
        window = [-np.inf, *np.sort(scores[max(time - 20, 0) : time]), np.inf]
        place = math.ceil((len(window) - 1) * (1 - rate))
        expected.append(window[np.clip(place, 0, len(window) - 1)])
        rate += 0.5 * (0.25 - (scores[time] > expected[-1]))
    state = conformal.adaptive_init(scores[:start], 0.25, step_size=0.5, window=20)
    steps = jax.lax.scan(conformal.adaptive_step, state, scores[start:])[1]
    assert {-np.inf, np.inf} <= set(expected)
    np.testing.assert_array_equal(steps.threshold, expected)


def test_decaying_steps_converge_to_the_quantile():
    state = conformal.tracking_init(3 * HELD, step_size=2, decay=0.6)
    assert conformal.run_stream(state, STREAMS["steady"])[0].threshold == pytest.approx(
        0.9, abs=0.03
    )


@pytest.mark.parametrize("method", ["adaptive", "tracking"])
def test_a_missing_score_is_skipped_and_a_saved_state_resumes(method, tmp_path):
    init, step = getattr(conformal, f"{method}_init"), getattr(conformal, f"{method}_step")
    state, info = step(step(init(HELD), 2)[0], np.nan)
    assert not info.observed
    storage.save(tmp_path / "state.npz", state)
    resumed = step(storage.load(tmp_path / "state.npz"), 3)[0]
    direct = conformal.run_stream(init(HELD), [2, 3])[0]
    jax.tree.map(np.testing.assert_array_equal, resumed, direct)


def test_step_sizes_can_be_swept_under_vmap():
    def last(step_size):
        return conformal.tracking_step(conformal.tracking_init(range(9), step_size=step_size), 99)

    states = jax.vmap(last)(np.array([1.0, 2.0, -1.0]))[0]
    np.testing.assert_allclose(states.threshold, [8.9, 9.8, np.nan], rtol=1e-6)


def test_real_drift(shared_data):
    shared_data("drift_elec2")
    from benchmarks.conformal_quality import drift

    fixed, *online = drift()
    for method in online:
        assert method["coverage"] == pytest.approx(0.9, abs=0.01)
        assert method["worst 1,000 steps"] > fixed["worst 1,000 steps"] + 0.1


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="give step_size"):
        conformal.tracking_init(np.ones(20))
    with pytest.raises(ValueError, match="window of at least 1"):
        conformal.adaptive_init([])
    with pytest.raises(ValueError, match="one rate"):
        conformal.adaptive_init(HELD, [0.1, 0.2])
