import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from jaxprob import fleet
from jaxprob.fleet.simulation.components import components_of

PARTS = ("bearing", "seal", "impeller", "motor")


@pytest.fixture(scope="module")
def history():
    return fleet.simulate(seed=3, num_assets=150, num_stations=15, weeks=80, components=4)


def test_each_parts_true_risk_foretells_its_own_failures(history):
    failures = history.events.filter(event="failure").select(
        "asset", "component", as_of=pl.col("time").dt.truncate("1w").dt.date()
    )
    truth = history.truth.filter(pl.col("as_of") < pl.col("as_of").max())
    for part in PARTS:
        failed = truth.join(failures.filter(component=part), ["asset", "as_of"])
        expected = truth[f"p_true_{part}"].sum()
        assert abs(failed.height - expected) < 3 * expected**0.5 + 0.15 * expected
        others = failed.select(f"p_true_{other}" for other in PARTS if other != part).mean()
        assert failed[f"p_true_{part}"].mean() > 3 * max(others.row(0))
    survive = np.prod([1 - truth[f"p_true_{part}"].to_numpy() for part in PARTS], axis=0)
    np.testing.assert_allclose(truth["p_true"], 1 - survive, atol=1e-6)


def test_each_part_has_its_own_signature(history):
    running = history.sensors.filter(pl.col("load") > 0).cast({"asset": pl.String})
    weekly = running.group_by("asset", as_of=pl.col("time").dt.truncate("1w").dt.date()).agg(
        pl.col("vibration", "pressure").log().mean()
    )
    rise = weekly.with_columns(
        pl.col("vibration", "pressure") - pl.col("vibration", "pressure").median().over("asset"),
        pl.col("as_of") + pl.duration(days=7),
    ).join(history.truth, ["asset", "as_of"])
    bearing, seal = (rise.filter(pl.col(f"p_true_{p}") > 0.1) for p in ("bearing", "seal"))
    assert bearing["vibration"].median() > 0.3 > 3 * abs(seal["vibration"].median())
    assert seal["pressure"].median() < -0.1 < -3 * abs(bearing["pressure"].median())


def test_a_week_renews_only_the_parts_serviced_and_loads_like_a_file(history, tmp_path):
    none = np.zeros((150, 4), bool)
    seals = none | (np.arange(4) == 1)
    left, serviced = history.step(none), history.step(seals)
    up = ~np.asarray(history.world.down).any(0)
    services = serviced.events.filter(event="service")
    assert services["component"].to_list() == ["seal"] * up.sum()
    assert left.events.filter(event="service").is_empty()
    assert np.asarray(serviced.world.life.age)[1, up].max() == 7
    np.testing.assert_allclose(serviced.truth["p_true_motor"], left.truth["p_true_motor"])
    assert serviced.truth["p_true_seal"].max() < 0.01 < left.truth["p_true_seal"].max()
    assert serviced.step(none).sensors["time"].min() > serviced.sensors["time"].max()

    history.write(tmp_path)
    data = fleet.load(tmp_path)
    assert data.config.components["seal"].failure == 4000
    pl.concat([history.sensors, serviced.sensors]).write_parquet(tmp_path / "sensors.parquet")
    pl.concat([history.events, serviced.events]).write_csv(tmp_path / "events.csv")
    added, loaded = serviced.added_to(data), fleet.load(tmp_path)
    assert_frame_equal(added.events, loaded.events)
    assert_frame_equal(added.sensors.frame(), loaded.sensors.frame())
    with pytest.raises(ValueError, match=r"\(150, 4\) booleans"):
        history.step(none.T)


def test_components_by_name_or_number():
    assert [part.name for part in components_of(["Gear Box", "seal"])] == ["gear box", "seal"]
    assert components_of(["x", "seal"])[1] == components_of(2)[1]
    assert len({part.signature for part in components_of(16)}) == 16
    for wrong in (-1, 17, ["a", "A"], [""]):
        with pytest.raises(ValueError, match="components must be"):
            components_of(wrong)
