"""The planner never reassures without evidence. P05 and P16 fail within five days of `MONDAY`."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from benchmarks import fleet_damage as harm
from benchmarks import fleet_trouble
from benchmarks.fleet_damage import HARMS, TEMPERATURE, VIBRATION
from jaxprob import fleet
from jaxprob.fleet.clock import DAY
from jaxprob.fleet.config import Crew
from jaxprob.fleet.policy.alerts import headlines

MONDAY = "2024-12-16"
FAILING, SOUND, ALL = {"P05": 4, "P16": 15}, {"P10": 9}, range(40)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trouble")
    whole, truth = fleet_trouble.simulated(folder, num_assets=40, num_stations=8, weeks=70)
    model, now = fleet.fit(whole), whole.moment(MONDAY)
    data = whole.before(now)

    def harmed(how, assets, **settings):
        return fleet.plan(model, HARMS.get(how, how)(data, assets, now, **settings), MONDAY)

    clean = fleet.plan(model, data, MONDAY)
    return SimpleNamespace(**locals())


@pytest.fixture(scope="module")
def weeks(site):
    start = site.whole.moment("2024-03-04")  # Until then every history is short.
    return fleet_trouble.weekly_plans(site.model, site.whole, site.truth, start)


def rows(plan, names=FAILING):
    return [plan.filter(asset=name).row(0, named=True) for name in names]


def test_the_clean_plan_services_the_failing_pumps_and_finds_no_fault_in_them(site):
    # P05's vibration has just fallen back from a harmless episode, which is no probe's jump.
    for row in rows(site.clean):
        assert (row["action"], row["health"], row["alert"]) == ("service", "failing", None)
        assert row["p_fail"] > 0.5


@pytest.mark.parametrize(
    ("how", "assets", "named"),
    [
        ("load is blank", FAILING.values(), "load has stopped reporting"),
        ("load is in percent", ALL, "load reads far outside its range"),
        ("vibration is blank", FAILING.values(), "vibration has stopped reporting"),
        ("vibration is stuck", FAILING.values(), "vibration is stuck"),
        ("temperature reads 0", FAILING.values(), "temperature is stuck"),
        ("a new thermometer reads half", FAILING.values(), "temperature has jumped"),
        ("a new thermometer reads half", ALL, "temperature has jumped"),
    ],
)
def test_a_bad_sensor_is_named_and_never_cancels_a_good_ones_warning(site, how, assets, named):
    for row in rows(site.harmed(how, assets)):
        assert row["action"] == "service"
        assert row["p_fail"] > 10 * site.clean["p_fail"].median()
        assert named in row["alert"]


@pytest.mark.parametrize(
    ("how", "assets", "told"),
    [
        ("every sensor reads -9999", FAILING.values(), "Sensor fault: vibration"),
        ("every sensor reads -9999", ALL, "Sensor fault: vibration"),
        ("the historian repeats itself", FAILING.values(), "temperature is stuck"),
        ("load reads 0", FAILING.values(), "Idle"),
        ("the feed is silent", FAILING.values(), "Silent: no readings for 3"),
        ("readings begin late", FAILING.values(), "Short history"),
        ("readings begin late", ALL, "Short history"),
    ],
)
def test_with_nothing_to_go_on_a_pump_is_unknown_and_alerted(site, how, assets, told):
    for row in rows(site.harmed(how, assets)):
        assert row["health"] == "unknown"
        assert told in row["alert"]
        assert "Waiting" not in row["reason"]


def test_wear_that_vanishes_with_no_work_done_is_a_fault_though_no_other_sensor_warns(site):
    worn = harm.overwrite(site.data, SOUND.values(), site.now, days=70, vibration=2 * VIBRATION)
    halved = harm.overwrite(worn, SOUND.values(), site.now, days=5, vibration=VIBRATION / 2)
    (row,) = rows(fleet.plan(site.model, halved, MONDAY), SOUND)
    assert "vibration has jumped" in row["alert"]
    assert row["health"] != "healthy"


def test_rows_that_have_always_been_blank_are_alerted(site):
    blank = dict.fromkeys(harm.SENSORS)
    for row in rows(site.harmed(harm.overwrite, FAILING.values(), days=999, **blank)):
        assert row["health"] == "unknown"
        assert "blank" in row["alert"]


def test_worse_readings_never_give_a_calmer_row(site):
    risks = [rows(site.clean, SOUND)[0]["p_fail"]]
    for factor in (3, 10, 30, 1000):
        plan = site.harmed(harm.overwrite, SOUND.values(), days=5, vibration=factor * VIBRATION)
        (row,) = rows(plan, SOUND)
        assert row["health"] != "healthy"
        assert row["alert"] or row["action"] == "service"
        risks.append(row["p_fail"])
    assert np.diff(risks).min() > -0.01
    assert risks[-1] > 0.5


@pytest.mark.parametrize("count", [25, 40])
def test_wear_that_the_fleet_shares_is_not_weather(site, count):
    plan = site.harmed("readings ramp up", range(count))
    ramped = plan.sort("asset").head(count)
    assert (ramped["action"] == "service").mean() > 0.85
    assert headlines(plan)[0].startswith("Across the fleet")
    assert "far from usual" in headlines(plan)[0]


def test_silent_feeds_make_a_headline(site):
    plan = site.harmed("the feed is silent", range(1, 40))
    assert "Across the fleet, 39 of 40 assets sent no recent readings" in headlines(plan)[0]
    assert plan.filter(health="healthy")["asset"].to_list() == ["P01"]


def test_no_work_is_ordered_for_what_may_be_gone(site):
    later = site.data.config.clock.show(site.now + 301 * DAY)
    for row in rows(fleet.plan(site.model, site.data, later)):
        assert (row["action"], row["health"]) == ("wait", "unknown")
        assert "Is it still in use?" in row["alert"]


def test_a_recalibration_moves_risk_savings_and_choice_together(site):
    before = site.clean.sort("asset")
    after = fleet.plan(site.model.replace(repair=(1.0, 2.0)), site.data, MONDAY).sort("asset")
    odds_before, odds_after = (p["p_fail"] / (1 - p["p_fail"]) for p in (before, after))
    np.testing.assert_allclose(odds_after / odds_before, np.exp(2), rtol=1e-3)
    np.testing.assert_allclose(after["p_model"], before["p_model"])
    serviced_before, serviced = (p["action"] == "service" for p in (before, after))
    assert (serviced == (after["expected_saving"] > 0)).all()
    assert (serviced >= serviced_before).all()
    assert serviced.sum() > serviced_before.sum()
    assert (after["expected_saving"] > before["expected_saving"]).filter(serviced).all()


def test_pumps_that_will_fail_within_the_lead_time_are_urgent_and_the_crew_is_not_blamed(site):
    config = site.data.config.model_copy(update={"crew": Crew(lead_time="14d", max_services=1)})
    plan = fleet.plan(site.model, replace(site.data, config=config), MONDAY)
    assert (plan["action"] == "service").sum() == 1
    for row in rows(plan, [*FAILING, "P34"]):
        assert row["alert"].startswith("Urgent")
        assert "crew's limit" not in row["reason"]
    assert "3 of 40 assets will probably fail before" in headlines(plan)[0]


def shaking(site, failures):
    data = harm.without_failures(site.data, keep=failures)
    worse = {"vibration": 3 * VIBRATION, "temperature": TEMPERATURE + 12}
    return harm.overwrite(data, SOUND.values(), site.now, days=21, **worse)


def test_with_no_failures_a_shaking_pump_heads_the_terminal_text(site):
    review = fleet.run(shaking(site, failures=0))
    (row,) = rows(review.plan, SOUND)
    assert "vibration is up" in row["alert"]
    assert "temperature is up" in row["alert"]
    assert "healthy" not in review.plan["health"]
    text = repr(review)
    assert "far from usual" in text.splitlines()[0]
    assert text.index("alert P10: Unusual") < text.index("As of")

    unlogged, start = harm.without_failures(site.whole), site.whole.moment("2024-02-05")
    plans = fleet_trouble.weekly_plans(review.model, unlogged, site.truth, start)
    warned, failures = fleet_trouble.warned(plans, site.whole)
    assert warned >= 0.7 * failures > 0


def test_with_two_failures_a_shaking_pump_is_alerted(site):
    data = shaking(site, failures=2)
    (row,) = rows(fleet.plan(fleet.fit(data), data), SOUND)
    assert "vibration is up" in row["alert"]
    assert row["health"] != "healthy"


@pytest.mark.parametrize(
    ("how", "told"),
    [("failures are entered twice", "entered twice"), ("failures are entered late", "that late")],
)
def test_failures_entered_twice_or_late_are_noticed_and_put_right(site, how, told):
    data = HARMS[how](site.whole)
    model = fleet.fit(data)
    plan = fleet.plan(model, data, MONDAY)
    assert not site.model.corrections
    assert told in repr(model)
    # The last few failures are entered only after the history ends, if they are entered late.
    logged = data.before(model.until).events.filter(event="failure").height
    assert model.failures == pytest.approx(min(site.model.failures, logged), abs=1)
    assert plan["p_fail"].median() == pytest.approx(site.clean["p_fail"].median(), rel=0.4)
    assert all(row["action"] == "service" and row["p_fail"] > 0.4 for row in rows(plan))


def test_sound_pumps_seldom_carry_an_alert(weeks):
    alerted, total = fleet_trouble.false_alarms(weeks)
    assert 0 < alerted <= 0.02 * total


def test_no_mix_of_damage_hides_a_pump_that_needs_service(site, weeks):
    rng = np.random.default_rng(0)
    trials = fleet_trouble.damaged_plans(site.model, site.whole, weeks, 50, rng)
    assert trials["rightly"].sum() >= 50
    assert (trials["p_true"] > fleet_trouble.GRAVE).sum() >= 10
    missed = trials.filter(pl.col("dropped") | pl.col("reassured"))["asset", "time", "done"].rows()
    assert trials["dropped"].sum() <= 0.01 * trials["rightly"].sum(), missed
    assert not trials["reassured"].any(), missed
