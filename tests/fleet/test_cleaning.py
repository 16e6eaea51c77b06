from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from jaxprob.fleet.cleaning_fit import fit_period_rules, fit_row_rules
from jaxprob.fleet.timeline import build_timeline

from jaxprob.fleet.config import Config
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.data.readings import Readings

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
    listed = pl.DataFrame({"asset": [*map(str, range(assets))]}).with_columns(
        installed=np.nan, retired=np.nan
    )
    rows = pl.DataFrame(columns | {"x": np.ravel(x), "load": np.ravel(load)})
    return FleetData(CONFIG, listed, Readings.of(rows), log)


def cleaned(data):
    rules = fit_row_rules(data)
    timeline = build_timeline(data, data.moment(None), rules)
    return rules, fit_period_rules(timeline.means, 1, timeline.renewed).apply(timeline.means)[
        ..., 0
    ]


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (-1e-3, 0), (1, 1e9)])
def test_load_off_hours_and_glitches_are_removed_in_any_units(scale, shift):
    rng = np.random.default_rng(0)
    load = rng.uniform(0.4, 1, (3, 200)).repeat(12, axis=1) * (rng.random((3, 2400)) > 0.2)
    hidden = rng.normal(size=(3, 200))
    x = (load > 0) * (30 + 10 * load + hidden.repeat(12, axis=1))
    x[rng.random(x.shape) < 0.02] = -9999
    _, values = cleaned(fleet_of(np.arange(2400) / 12, scale * x + shift, load))
    assert np.sign(scale) * np.corrcoef(values.T.ravel(), hidden.ravel())[0, 1] > 0.99
    assert values.std() == pytest.approx(1, abs=0.15)


def test_operating_regimes_are_told_apart_even_at_a_setting_of_zero():
    rng = np.random.default_rng(1)
    regime, hidden = rng.integers(3, size=(4, 300)), rng.normal(size=(4, 300))
    x = np.array([550, 300, 480])[regime] + np.array([1, 3, 0.5])[regime] * hidden
    _, values = cleaned(fleet_of(np.arange(300.0), x, 10 * regime + 1e-3 * rng.random(x.shape)))
    assert np.corrcoef(values.T.ravel(), hidden.ravel())[0, 1] > 0.98


def test_readings_after_a_failure_are_no_warning_and_silence_after_it_is_downtime():
    time = np.r_[np.arange(0, 5, 0.125), np.arange(8, 10, 0.125)]
    x = np.sin(time)[None] + 3 * ((time > 4.5) & (time < 5))
    data = fleet_of(time, x, np.ones_like(x), [(0, 4.5, "failure")])
    rules = fit_row_rules(data)
    rows = data.sensors.frame().filter(~pl.col("time").is_between(4.6, 5))
    quiet = replace(data, sensors=Readings.of(rows))
    noisy, silent = (build_timeline(d, 10, rules) for d in (data, quiet))
    np.testing.assert_array_equal(noisy.means, silent.means)
    assert np.flatnonzero(silent.down).tolist() == [4, 5, 6, 7]
    assert np.flatnonzero(~silent.lives().watched).tolist() == [5, 6, 7]
    assert not noisy.down.any()
    assert silent.age[-1, 0] == 5.5
