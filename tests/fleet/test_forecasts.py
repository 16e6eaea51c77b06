"""The whole chain on one small simulated fleet. These share a fit, so they share a file."""

import re
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import integrate, special, stats

from benchmarks.fleet_closed_loop import as_planned, run_weeks
from jaxprob import fleet, models
from jaxprob.fleet.data.readings import Readings
from jaxprob.fleet.health.model import LEADS
from jaxprob.fleet.risk.hazard import exposure_ahead
from jaxprob.fleet.risk.model import remaining_life

START = "2025-05-05"


def configured(data, **sections):
    settings = data.config.model_dump() | sections
    return replace(data, config=type(data.config)(**settings))


@pytest.fixture(scope="module")
def forecasts(pumps):
    return fleet.backtest(pumps.data, START, model=pumps.model).forecasts


def test_forecasts_close_most_of_the_distance_to_the_truth(pumps, forecasts):
    rows = forecasts.with_columns(pl.col("as_of").dt.date()).join(
        pumps.history.truth, ["asset", "as_of"]
    )
    truth, forecast = rows["p_true"].to_numpy(), rows["p_fail"].to_numpy()

    def distance(q):
        return (special.rel_entr(truth, q) + special.rel_entr(1 - truth, 1 - q)).mean()

    assert pumps.model.converged
    assert 1 - distance(forecast) / distance(truth.mean()) > 0.6
    assert 0.7 < forecast.sum() / truth.sum() < 1.4
    assert (rows["life_low"] < rows["life_high"]).all()
    assert set(rows.filter(pl.col("p_true") > 0.5)["action"]) == {"service"}


def test_a_backtest_step_is_the_plan_of_that_moment(pumps, forecasts):
    plan = fleet.plan(pumps.model, pumps.data, as_of="2025-06-02")
    assert_frame_equal(forecasts.filter(as_of=plan["as_of"][0]), plan)


def test_later_data_never_change_an_earlier_forecast(pumps):
    data = configured(pumps.data, model={"health_inference": "em"})
    cut = data.moment("2025-07-28")
    later = pl.col("time") >= cut
    newcomer = data.assets.tail(1).with_columns(
        asset=pl.lit("Z"), station=pl.lit("Z"), installed=cut + 1
    )
    changed = replace(
        data,
        assets=pl.concat([data.assets.with_columns(retired=cut + 1), newcomer]),
        sensors=Readings.of(
            data.sensors.frame().with_columns(pl.col("vibration", "load") * (1 + 2 * later))
        ),
        events=data.events.with_columns(
            event=pl.when(later).then(pl.lit("failure")).otherwise("event")
        ),
    )
    short, long = (
        fleet.backtest(d, START, refit=False).forecasts for d in (data.before(cut), changed)
    )
    last = short.filter(pl.col("as_of") == pl.col("as_of").max())
    assert not np.allclose(last["p_fail"], last["p_model"])  # The fleet's level has moved.
    assert long.filter(pl.col("as_of") > last["as_of"][0])["asset"].unique().to_list() == ["Z"]
    assert long.height > short.height == 13 * 60
    assert_frame_equal(long.head(short.height), short)


def test_a_new_asset_gets_the_pooled_prior_and_a_down_one_is_never_picked(pumps):
    data = pumps.data
    newcomer = data.assets.tail(1).with_columns(
        asset=pl.lit("Z"), model=pl.lit("new"), station=None, installed=None
    )
    failure = pl.DataFrame(
        [(0, data.moment(None) - 1, "failure", None, None)], data.events.schema, orient="row"
    )
    events = pl.concat([data.events, failure]).sort("asset", "time")
    plan = fleet.plan(
        pumps.model, replace(data, assets=pl.concat([data.assets, newcomer]), events=events)
    )
    new, down = (
        plan.row(by_predicate=pl.col("asset") == name, named=True) for name in ("Z", "P01")
    )
    assert (new["health"], down["health"], down["action"]) == ("unknown", "unknown", "wait")
    assert down["reason"].startswith("Down")
    assert 0.3 < new["p_fail"] / down["p_fail"] < 3
    assert new["p_fail"] < 0.03


def test_the_plan_fits_the_crew(pumps):
    def plan(data=pumps.data, **sections):
        return fleet.plan(pumps.model, configured(data, **sections))

    def listed(plan, action="service"):
        return plan.filter(action=action)["asset"].to_list()

    usual = listed(plan())
    assert len(usual) > 1
    assert listed(plan(crew={"max_services": 1})) == usual[:1]
    assert set(listed(plan(crew={"lead_time": "14d"}))) >= set(usual)
    cheap = pumps.data.assets.with_columns(failure_cost=pl.col("service_cost"))
    assert listed(plan(replace(pumps.data, assets=cheap))) == []
    looks = {"service": 1000, "failure": 10000}
    assert listed(plan(costs=looks | {"inspection": 5}), "inspect")
    assert not listed(plan(costs=looks | {"inspection": 2000}), "inspect")
    assert plan(max_life="20d")["life_high"].max() == 20


def test_in_closed_loop_the_plan_beats_a_calendar_and_the_one_week_rule(pumps):
    def cost(choose):
        failures, services, _ = run_weeks(pumps.history, pumps.data, pumps.model, choose, weeks=70)
        return 10 * failures.sum() + services.sum()

    def calendar(planner, moment):
        return moment.now.age >= 150

    def one_week_rule(planner, moment):
        return planner.assess(moment).hazard > 0.1

    assert cost(as_planned) < min(cost(calendar), cost(one_week_rule))


def test_a_longer_horizon_reads_further_along_the_same_curve(pumps):
    week, month = (
        fleet.plan(pumps.model, configured(pumps.data, horizon=days * 86_400)).sort("asset")
        for days in (7, 28)
    )
    assert (month["p_fail"] > week["p_fail"]).all()
    assert 2.5 < (month["p_fail"] / week["p_fail"]).median() < 8
    np.testing.assert_allclose(month["life_mean"], week["life_mean"])


def test_remaining_life_is_that_of_the_curve():
    life = stats.weibull_min(3, scale=5)
    mean, low, high = remaining_life(-life.logsf(LEADS)[None], longest=np.inf)
    np.testing.assert_allclose(
        [mean[0], low[0], high[0]], [life.mean(), *life.ppf([0.05, 0.95])], 0.02
    )


def test_an_unconverged_fit_gives_no_plan(pumps):
    model = fleet.fit(
        configured(pumps.data, model={"draws": 10, "health_inference": "em"}), until=START
    )
    with pytest.raises(fleet.UntrustedFitError, match="did not converge"):
        fleet.plan(model, pumps.data)


def test_commands_fit_plan_and_backtest(pumps, command, tmp_path):
    model, table = tmp_path / "model.npz", tmp_path / "plan.csv"
    assert command("fleet", "fit", pumps.folder, "--out", model, "--until", START)[0] == 0
    assert command("fleet", "plan", pumps.folder, "--model", model, "--out", table)[0] == 0
    expected = fleet.plan(pumps.model, pumps.data)
    assert_frame_equal(pl.read_csv(table, schema=expected.schema), expected)
    options = "--start", "2025-09-20T06:00", "--step", "36h", "--model", model, "--out", tmp_path
    assert command("fleet", "backtest", pumps.folder, *options)[0] == 0
    steps = pl.read_csv(tmp_path / "forecasts.csv")["as_of"].unique().sort()
    assert steps.to_list() == ["2025-09-20T06:00:00", "2025-09-21T18:00:00"]


def test_run_writes_a_whole_page_in_which_names_stay_text(pumps, command, tmp_path):
    folder = shutil.copytree(pumps.folder, tmp_path / "fleet")
    assets = pumps.history.assets.with_columns(station="=<b>$" + pl.col("station"))
    assets.write_csv(folder / "assets.csv")
    status, said = command("fleet", "run", folder, "--out", tmp_path / "out")
    page, plan = (tmp_path / "out/report.html").read_text(), pl.read_csv(tmp_path / "out/plan.csv")
    assert status == 0
    assert plan["station"].str.starts_with("'=<b>").all()
    assert "<b>" not in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert plan["asset"][0] in said
    order = [plan["asset"][0], "History of", "would cost", "Gradient boosting", "R-hat", "PSIS-LOO"]
    assert sorted(order, key=page.index) == order
    assert "look into this" not in page
    assert "Masked in vibration: 20" in page
    assert "Does the model of wear hold for each asset?" in page


def test_bad_input_is_one_message_and_no_output(pumps, command, tmp_path):
    folder = shutil.copytree(pumps.folder, tmp_path / "fleet")
    (folder / "events.csv").write_text("asset,time,event\nP01,yesterday,failure\n")
    status, _ = command("fleet", "run", folder, "--out", tmp_path / "out")
    assert status == f"error: {folder / 'events.csv'}, row 2: time 'yesterday' is not a date"
    assert not (tmp_path / "out").exists()
    (folder / "SIMULATED.txt").unlink()
    with pytest.raises(FileExistsError, match="not empty"):
        pumps.history.write(folder)


def test_exposure_ahead_integrates_the_age_basis():
    knots, ages = np.float32([0, 3, 10, 20]), np.linspace(2, 32, 3001)
    expected = integrate.trapezoid(models.age_basis(ages, knots), ages, axis=0)
    np.testing.assert_allclose(exposure_ahead(2.0, np.array([30.0]), knots)[0], expected, rtol=1e-4)


def test_the_continuous_filter_forecasts_much_like_the_discrete_one(pumps, forecasts, tmp_path):
    fleet.fit(
        configured(pumps.data, model={"health": "kalman", "health_inference": "em"}), START
    ).save(tmp_path / "model")
    continuous = fleet.backtest(pumps.data, START, model=fleet.load_model(tmp_path / "model"))
    both = continuous.forecasts.join(forecasts, ["asset", "as_of"])
    assert 0.8 < np.corrcoef(both["p_fail"], both["p_fail_right"])[0, 1] < 0.999


def test_a_tuned_rule_is_near_the_default_and_the_plan_obeys_it(pumps):
    tuned = fleet.tune(pumps.model, pumps.data, budget=8)
    assert tuned.saving.low <= tuned.saving.estimate <= tuned.saving.high
    assert -0.2 * tuned.cost < tuned.saving.estimate < 0.05 * tuned.cost
    costs = {"service": 1000, "failure": 10000, "inspection": 10}
    policy = tuned.policy | {"inspect_every": "100d", "inspect_above": 1.0}
    plan = fleet.plan(pumps.model, configured(pumps.data, policy=policy, costs=costs)).filter(
        down=False
    )
    over = plan["p_fail"] > policy["service_above"]
    assert (plan["action"] == "service").equals(over)
    assert (plan["action"] == "inspect").equals(~over & (plan["age"] >= 100))


def test_a_fit_needs_some_history(pumps):
    with pytest.raises(fleet.InputError, match="no history before 2024-01-01"):
        fleet.fit(pumps.data, until="2024-01-01")
    with pytest.raises(fleet.InputError, match="no readings before 2023-06-01"):
        fleet.plan(pumps.model, pumps.data, as_of="2023-06-01")


def test_a_mistyped_installation_date_does_not_drop_a_running_asset(pumps):
    assets = pumps.data.assets.with_columns(pl.col("installed") + 1e9)
    assert fleet.plan(pumps.model, replace(pumps.data, assets=assets)).height == assets.height


def test_a_plan_for_before_any_reading_knows_no_ones_health(pumps):
    assert set(fleet.plan(pumps.model, pumps.data, as_of="2024-01-01")["health"]) == {"unknown"}
