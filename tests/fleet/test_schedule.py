"""The schedule and the outlook."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from benchmarks.fleet_closed_loop import as_planned, run_weeks
from benchmarks.fleet_schedule import configured
from jaxprob import fleet
from jaxprob.cli import app
from jaxprob.fleet.config import Config
from jaxprob.fleet.planning import Planner
from jaxprob.fleet.policy import schedule
from jaxprob.fleet.prospects import look_ahead

COSTS = {"service": 1000, "failure": 10_000}


@pytest.mark.parametrize(("visit", "limit"), [*product([0, 1, 2.5], [None, 0, 3])])
def test_the_schedule_is_the_best_of_every_possible_one(visit, limit):
    rng, options = np.random.default_rng(0), np.array(list(product([False, True], repeat=9)))
    costs, crew = COSTS | {"visit": visit}, {"max_services": limit}
    config = Config(calendar=False, horizon=1, period=1, costs=costs, crew=crew)
    for _ in range(5):
        saving, station = rng.normal(1, 1.5, 9), rng.integers(0, 4, 9)

        def gain(chosen, saving=saving, station=station):
            return saving[chosen].sum() - visit * len(set(station[chosen]))

        chosen = schedule.choose(saving, saving > 0, station, config)
        allowed = options[options.sum(1) <= (9 if limit is None else limit)]
        assert (allowed == chosen).all(1).any()
        assert gain(chosen) == pytest.approx(max(map(gain, allowed)))


def test_assets_with_no_station_share_no_trip():
    assets = pl.DataFrame({"asset": list("abcde"), "station": ["x", "", "x", None, ""]})
    codes = schedule.station_codes(assets)
    assert codes[0] == codes[2]
    assert len(set(codes)) == 4


@pytest.fixture(scope="module")
def plan(pumps):
    return fleet.plan(pumps.model, pumps.data)


def test_a_visit_brings_work_forward_and_is_paid_once(pumps):
    data = configured(pumps.data, costs=COSTS | {"visit": 3000})
    plans = fleet.backtest(data, "2025-05-05", model=pumps.model).forecasts
    services = plans.filter(action="service")
    trips = services.group_by("as_of", "station").agg(pl.len(), pl.col("expected_saving").sum())
    assert (trips["expected_saving"] > 0).all()
    forward = services.filter(pl.col("reason").str.contains("to share a trip"))
    assert forward.height > 0
    assert (forward.join(trips, ["as_of", "station"])["len"] > 1).all()
    passed = plans.filter(pl.col("reason").str.contains("next trip"))
    assert passed.height > 0
    assert passed.join(trips, ["as_of", "station"]).is_empty()


def test_a_tight_crew_is_kept_busy_and_a_roomy_one_changes_nothing(pumps, plan):
    def services(limit):
        data = configured(pumps.data, crew={"max_services": limit})
        plans = fleet.backtest(data, "2025-05-05", model=pumps.model).forecasts
        return plans.group_by("as_of").agg((pl.col("action") == "service").sum())["action"]

    assert set(services(1)) == {1}
    roomy = fleet.plan(pumps.model, configured(pumps.data, crew={"max_services": 60}))
    assert roomy["asset", "action"].equals(plan["asset", "action"])


def test_worn_assets_are_due_sooner(plan):
    wait = (pl.col("due") - pl.col("as_of")).dt.total_days().fill_null(10_000)
    plan = plan.filter(down=False).with_columns(wait=wait)
    assert (plan["wait"] == 0).equals(plan["action"] == "service")
    assert plan.select(pl.corr("wait", "life_mean", method="spearman")).item() > 0.6


def test_the_outlook_starts_from_the_plan_and_covers_what_follows(pumps, plan):
    planned, alone = (fleet.outlook(pumps.model, pumps.data, 26, p) for p in ("plan", "none"))
    assert planned["horizon"].to_list() == list(range(1, 27))
    assert planned["services_high"][0] == (plan["action"] == "service").sum()
    assert alone["failures_mean"][0] == pytest.approx(plan["p_fail"].sum(), rel=0.15)
    assert alone["services_high"].max() == 0
    cost = 10_000 * planned["failures_mean"] + 1000 * planned["services_mean"]
    np.testing.assert_allclose(planned["cost_mean"], cost, rtol=1e-4)
    policies = (planned, as_planned), (alone, lambda _, moment: moment.now.age < 0)
    for table, choose in policies:
        failures, _, _ = run_weeks(pumps.history, pumps.data, pumps.model, choose, 26).sum(1)
        assert table["failures_low"][-1] <= failures <= table["failures_high"][-1]
    assert planned["cost_mean"][-1] < alone["cost_mean"][-1]


def test_stations_add_up_and_a_smaller_crew_costs_more(pumps, plan):
    planner = Planner(pumps.model, pumps.data)
    found = look_ahead(planner, planner.snapshot(pumps.data.moment(None)), plan)
    year = found.planned.row(-1, named=True)
    assert found.by["station"].height == 6
    for table in found.by.values():
        assert table["cost_mean"].sum() == pytest.approx(year["cost_mean"], rel=1e-4)
    assert found.crews["max_services"][-1] is None
    assert found.crews["cost_mean"][0] > found.crews["cost_mean"][-1]
    last_year = pumps.history.events.filter(pl.col("time") >= pl.datetime(2024, 9, 23))
    counts = dict(last_year["event"].value_counts().rows())
    assert found.practice.logged == pytest.approx(sum(COSTS[k] * n for k, n in counts.items()))
    assert found.practice.saving_low < found.practice.logged - year["cost_mean"]


def test_the_command_writes_the_table_and_spares_other_files(pumps, tmp_path):
    pumps.model.save(tmp_path)
    words = ["fleet", "outlook", str(pumps.folder), "--model", str(tmp_path / "model.npz")]
    words += ["--horizons", "4", "--by", "model", "--out", str(out := tmp_path / "outlook.csv")]
    assert "Under the plan, until 2025-10-20" in CliRunner().invoke(app, words).output
    expected = fleet.outlook(pumps.model, pumps.data, 4, by="model")
    np.testing.assert_allclose(pl.read_csv(out)["cost_mean"], expected["cost_mean"], rtol=1e-5)
    out.write_text("mine")
    assert isinstance(CliRunner().invoke(app, words).exception, FileExistsError)
    assert out.read_text() == "mine"


@pytest.mark.parametrize("bad", [{"horizons": 0}, {"policy": "never"}, {"by": "colour"}])
def test_bad_options_are_refused(pumps, bad):
    with pytest.raises(fleet.InputError, match=next(iter(bad))):
        fleet.outlook(pumps.model, pumps.data, **bad)
