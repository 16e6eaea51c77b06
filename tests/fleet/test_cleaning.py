from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from jaxprob.fleet.config import Config, Sensors
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.data.readings import Readings
from jaxprob.fleet.features import Fault, build_timeline, fit_tracker
from jaxprob.fleet.features.masking import describe_masking

CONFIG = Config(
    calendar=False,
    horizon=10,
    period=1,
    sensors={"condition": ["x"], "context": ["load"]},
    costs={"service": 1, "failure": 10},
)


def fleet_of(time, x, load, events=()):
    assets, steps = np.shape(x)
    columns = {
        "asset": np.arange(assets, dtype=np.uint32).repeat(steps),
        "time": np.tile(time, assets),
    }
    log = pl.DataFrame(
        events, {"asset": pl.UInt32, "time": pl.Float64, "event": pl.String}, orient="row"
    )
    log = log.with_columns(component=pl.lit(None, pl.String), code=pl.lit(None, pl.String))
    listed = pl.DataFrame({"asset": [*map(str, range(assets))]}).with_columns(
        installed=pl.lit(None, pl.Float64), retired=pl.lit(None, pl.Float64)
    )
    rows = pl.DataFrame(columns | {"x": np.ravel(x), "load": np.ravel(load)})
    return FleetData(CONFIG, listed, Readings.of(rows), log)


def cleaned(data):
    tracker, timeline = fit_tracker(data, data.moment(None))
    return tracker.period_rules.apply(timeline.periods.readings.means)[..., 0]


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (-1e-3, 0), (1, 1e9)])
def test_load_off_hours_and_glitches_are_removed_in_any_units(scale, shift):
    rng = np.random.default_rng(0)
    load = rng.uniform(0.4, 1, (3, 200)).repeat(12, axis=1) * (rng.random((3, 2400)) > 0.2)
    hidden = rng.normal(size=(3, 200))
    x = (load > 0) * (30 + 10 * load + hidden.repeat(12, axis=1))
    x[rng.random(x.shape) < 0.02] = -9999
    values = cleaned(fleet_of(np.arange(2400) / 12, scale * x + shift, load))
    assert np.sign(scale) * np.corrcoef(values.T.ravel(), hidden.ravel())[0, 1] > 0.99
    assert values.std() == pytest.approx(1, abs=0.15)


def test_operating_regimes_are_told_apart_even_at_a_setting_of_zero():
    rng = np.random.default_rng(1)
    regime, hidden = rng.integers(3, size=(4, 300)), rng.normal(size=(4, 300))
    x = np.array([550, 300, 480])[regime] + np.array([1, 3, 0.5])[regime] * hidden
    values = cleaned(fleet_of(np.arange(300.0), x, 10 * regime + 1e-3 * rng.random(x.shape)))
    assert np.corrcoef(values.T.ravel(), hidden.ravel())[0, 1] > 0.98


def test_readings_after_a_failure_are_no_warning_and_silence_after_it_is_downtime():
    time = np.r_[np.arange(0, 5, 0.125), np.arange(8, 10, 0.125)]
    x = np.sin(time)[None] + 3 * ((time > 4.5) & (time < 5))
    data = fleet_of(time, x, np.ones_like(x), [(0, 4.5, "failure")])
    layout = fit_tracker(data, 10)[0].layout
    rows = data.sensors.frame().filter(~pl.col("time").is_between(4.6, 5))
    quiet = replace(data, sensors=Readings.of(rows))
    noisy, silent = (build_timeline(d, 10, layout) for d in (data, quiet))
    np.testing.assert_array_equal(noisy.periods.readings.means, silent.periods.readings.means)
    assert np.flatnonzero(silent.periods.down).tolist() == [4, 5, 6, 7]
    assert np.flatnonzero(~silent.lives(0).watched).tolist() == [5, 6, 7]
    assert not noisy.periods.down.any()
    assert silent.periods.age[-1, 0, 0] == 5.5


def test_a_sensor_that_is_filled_forward_is_no_counter():
    rng = np.random.default_rng(4)
    x = rng.normal(size=(3, 300)).repeat(8, axis=1)
    data = fleet_of(np.arange(2400) / 24, x, rng.uniform(0.5, 1, x.shape))
    assert fit_tracker(data, data.moment(None))[0].trust_rules.smooth.all()


def counter(rng, shape):
    """Zero on most assets, and now and then a leap of any size."""
    return np.cumsum((rng.random(shape) < 0.002) * rng.integers(1, 50, shape) ** 3, axis=1)


def flag(rng, shape):
    return np.cumsum(rng.random(shape) < 0.002, axis=1) % 2


def rare_flag(rng, shape):
    return rng.random(shape) < 0.002


@pytest.mark.parametrize("rows_a_period", [1, 6])
@pytest.mark.parametrize("kind", [counter, flag, rare_flag])
def test_counters_and_flags_are_never_masked(kind, rows_a_period):
    rng, shape = np.random.default_rng(2), (12, 300)
    x = kind(rng, shape).astype(float)
    data = fleet_of(np.arange(300) / rows_a_period, x, rng.uniform(0.5, 1, shape))
    tracker, timeline = fit_tracker(data, data.moment(None))
    assert describe_masking(data, tracker, timeline)[0] == "Masked in x: nothing."
    tracks = tracker.start(len(x))
    for period in range(len(timeline.ends)):
        tracks, readings = tracker.step(tracks, timeline.at(period))
        assert np.isfinite(readings).all()
        assert (np.asarray(tracks.trust.fault) == Fault.NONE).all()


def test_a_count_of_zero_does_not_mean_that_the_asset_is_off():
    rng = np.random.default_rng(3)
    count = counter(rng, (12, 1200))
    heat = 30 + 40 * (count > 0) + rng.normal(size=count.shape)
    config = CONFIG.model_copy(update={"sensors": Sensors(condition=["x", "load"])})
    data = replace(fleet_of(np.arange(1200) / 6, count.astype(float), heat), config=config)
    readings = fit_tracker(data, data.moment(None))[1].periods.readings
    assert 0.1 < (count == 0).mean() < 0.9
    np.testing.assert_array_equal(readings.running, readings.rows)
    assert np.isfinite(readings.means).all()
