"""The fleet's page, in a browser. Each kind of page comes from one of two fitted models."""

import re
import shutil
from dataclasses import replace
from datetime import datetime, timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure

from benchmarks.fleet_page import tiled
from jaxprob import fleet, plots
from jaxprob.fleet.config import parse_config
from jaxprob.fleet.evaluation.checks import Check, Replays
from jaxprob.fleet.pipeline import review_now
from jaxprob.report import fleet_page
from jaxprob.report.fleet_words import Words
from jaxprob.report.page import percent

PHONE = 360
AWKWARD = "</script><!--<b>\"Süd\" & 'co' #1+%41 ${x}"


def changed(review, section=None, **settings):
    """The same fleet and model, planned with other settings."""
    config = review.data.config
    if section:
        settings = {section: getattr(config, section).model_copy(update=settings)}
    data = replace(review.data, config=config.model_copy(update=settings))
    return review_now(review.model, data, data.moment(None))


@pytest.fixture(scope="module")
def review(pumps):
    """With dear failures, so that several pumps are listed."""
    assets = pumps.data.assets.with_columns(failure_cost=100_000.0)
    data = replace(pumps.data, assets=assets)
    counts = np.random.default_rng(0).poisson(1, (101, 30))
    ends = pumps.model.until - data.config.horizon * np.arange(30)[::-1]
    return replace(
        review_now(pumps.model, data, data.moment(None)),
        checks=(Check("Did the fit converge?", "passed", "It did."),),
        backtest=fleet.backtest(data, "2025-05-05", model=pumps.model),
        replays=Replays(ends, counts[0], counts[1:]),
    )


@pytest.fixture(scope="module")
def pipes(tmp_path_factory):
    """Mended, in parts, with no sensors, stations or currency, and with time in years."""
    rng, count, folder = np.random.default_rng(0), 120, tmp_path_factory.mktemp("pipes")
    length = rng.lognormal(0, 1, count).round(2)
    broken = rng.choice(count, 150, p=length / length.sum())
    events = {
        "asset": [*broken, 0],
        "time": [*rng.uniform(1990, 2020, 150).round(2), 2015.5],
        "event": ["failure"] * 150 + ["service"],
        "component": [*rng.choice(["joint", "barrel"], 150), "joint"],
    }
    pl.DataFrame(events).write_csv(folder / "events.csv")
    assets = pl.DataFrame({"asset": range(count), "installed": 1970, "length": length})
    assets.write_csv(folder / "assets.csv")
    (folder / "fleet.toml").write_text(
        'horizon = 1\nafter_failure = "repaired"\n[assets]\nattributes = ["length"]\n'
        "[costs]\nservice = 5\nfailure = 10\n"
    )
    data = fleet.load(folder)
    return review_now(fleet.fit(data), data, data.moment(None))


@pytest.fixture
def show(open_page, tmp_path):
    def show_review(review, width=1200):
        (path := tmp_path / "report.html").write_text(fleet_page(review), encoding="utf-8")
        return open_page(path, width)

    return show_review


def column(page, table, number=1):
    return page.locator(f"{table} tbody td:nth-child({number}):visible").all_inner_texts()


def linked(page, table):
    return page.locator(f"{table} tbody a").all_text_contents()


def open_asset(page, name):
    page.fill("#search", name)
    page.press("#search", "Enter")
    page.wait_for_selector("#asset canvas")
    names, values = (page.locator(f"#asset {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


def charts_of(page, name):
    return page.evaluate("name => chartsOf(assets.find(row => row.asset === name))", name)


def daily_medians(pumps, name, sensor):
    """From the simulator's own rows, for the days since 1970 on which the pump ran."""
    rows = pumps.history.sensors.filter(pl.col("load") > 0, asset=name)
    return dict(rows.group_by(pl.col("time").dt.epoch("d")).agg(pl.col(sensor).median()).rows())


def test_the_list_comes_with_its_currency_its_explanation_and_how_far_to_trust_it(show, review):
    page, listed = show(review), review.plan.filter(action="service")
    assert listed.height > 1
    assert linked(page, "#list") == listed["asset"].to_list()
    assert f"€{listed['expected_saving'].sum():,.0f} against" in page.inner_text("#summary")
    assert "deciding again at the next plan" in page.inner_text("#reading")
    assert f"and {review.backtest.outcomes['failed'].sum()} happened" in page.inner_text("#trust")
    assert f"€{review.prospects.practice.logged:,.0f}" in page.inner_text("#practice")
    assert re.search(r"temperature is up [\d.]+ °C", page.inner_text("#list"))
    assert page.is_visible("#simulated")
    assert len(column(page, "#by-station")) == 6
    assert page.locator("[data-chart] canvas").count() == 6
    assert "Copyright (c) 2022 Leon Sorokin" in page.content()


def test_search_filter_and_sort(show, review):
    page, plan = show(review), review.plan
    assert linked(page, "#all") == plan["asset"].head(15).to_list()
    page.click("#more")
    assert linked(page, "#all") == plan["asset"].to_list()
    page.locator("#search").press_sequentially(" p37")
    assert linked(page, "#all") == ["P37"]
    page.fill("#search", "no such pump")
    assert page.inner_text("#found").startswith("0 of 60 assets")
    page.fill("#search", "")

    page.select_option("#station", "S03")
    here = plan.filter(station="S03")
    assert linked(page, "#all") == here["asset"].to_list()
    working = here.filter(down=False).sort("p_fail")["asset"].to_list()
    for expected in (working[::-1], working):
        page.click("#all th >> text=Risk")
        assert linked(page, "#all")[: len(working)] == expected
    page.select_option("#sort", "Asset")
    assert linked(page, "#all") == sorted(here["asset"])
    page.select_option("#station", "All")
    page.select_option("#show", "Listed for work")
    assert linked(page, "#all") == sorted(plan.filter(action="service")["asset"])[:15]


def test_an_assets_view_has_its_real_readings_its_events_and_its_risk(show, review, pumps):
    failed = pumps.history.events.filter(event="failure")["asset"].to_list()
    row = review.plan.filter(pl.col("asset").is_in(failed), down=False).row(-1, named=True)
    page, events = show(review), pumps.history.events.filter(asset=row["asset"]).sort("time")
    facts = open_asset(page, row["asset"])
    assert not page.is_visible("main")
    assert facts["Risk in 7 days"] == percent(row["p_fail"])
    assert facts["Last failure"] == str(events.filter(event="failure")["time"][-1].date())
    assert column(page, "#events", 2) == events["event"].reverse().to_list()
    assert "temperature (°C)" in page.locator("#asset .chart-title").all_inner_texts()

    charts = charts_of(page, row["asset"])
    assert charts["risk"]["lines"][0]["y"][-1] == pytest.approx(row["p_fail"], rel=1e-3)
    chart, medians = charts["sensors"][1], daily_medians(pumps, row["asset"], "temperature")
    expected = np.array([medians.get(end // 86400 - 1) for end in chart["x"]], float)
    np.testing.assert_allclose(np.array(chart["lines"][1]["y"], float), expected, atol=0.002)
    page.hover("#asset .u-over >> nth=3")
    assert re.match(r"2025-\d\d-\d\d\nfleet median: \d\d", page.inner_text(".reading:visible"))

    page.reload()
    assert page.inner_text("#asset h2").startswith(row["asset"])


def test_going_back_from_an_asset_returns_to_the_same_place(show, review):
    page = show(review)
    page.select_option("#station", "S02")
    page.locator("#all tbody tr").last.scroll_into_view_if_needed()
    before = page.evaluate("scrollY")
    page.locator("#all tbody tr").last.click()
    page.click("#back")
    page.wait_for_selector("main")
    assert (page.evaluate("scrollY"), page.input_value("#station")) == (before, "S02")


def test_past_risks_are_those_that_a_plan_would_have_given(review):
    risk, data = review.recent.risk, review.data
    plan = fleet.plan(review.model, data, data.config.clock.show(risk.ends[-2])).sort("asset")
    expected = np.where(plan["down"], np.nan, plan["p_fail"])
    # The fleet's level is settled at whole horizons after the fit, which are the same in both.
    np.testing.assert_allclose(risk.values[-2], expected, rtol=1e-3)


def test_a_phone_reaches_any_asset_without_scrolling(show, review):
    page = show(review, PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    page.click("#find")
    page.wait_for_selector("#search:focus")
    assert 0 < page.locator("#search").bounding_box()["y"] < 300
    page.select_option("#sort", "Last service")
    assert page.is_visible("#all th >> text=Last service")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    open_asset(page, review.plan["asset"][-1])
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    assert page.locator("#asset canvas").first.bounding_box()["width"] > 0.8 * PHONE


def test_the_long_table_keeps_its_headings_and_prints_whole(show, review):
    page = show(review)
    page.click("#more")
    page.locator("#all tbody tr").nth(45).scroll_into_view_if_needed()
    assert 0 < page.locator("#all th").first.bounding_box()["y"] < 60

    page = show(review, 700)
    page.emulate_media(media="print")
    page.wait_for_selector("#all tbody tr >> nth=59")
    assert page.locator("#list tbody tr:visible").count() == len(linked(page, "#list"))
    assert page.is_visible("#all th >> text=Last failure")
    assert not page.is_visible("#search")
    assert page.evaluate("document.documentElement.scrollWidth") == 700
    assert page.pdf().count(b"/Type /Page\n") > 3
    page.emulate_media(media="screen")
    page.wait_for_selector("#more")


def test_alerts_and_a_failed_check_come_first_and_a_failed_pump_does_not_wait(show, review):
    waiting = review.plan.filter(action="wait", down=False)["asset"]
    alert = pl.when(asset=waiting[0]).then(pl.lit("Sensor fault: vibration is stuck."))
    plan = review.plan.with_columns(alert=alert, down=pl.col("asset") == waiting[1])
    check = Check("Did the fit converge?", "look into this", "R-hat is 1.4.")
    page = show(replace(review, plan=plan, checks=(check,)))
    tops = [page.locator(part).bounding_box()["y"] for part in ("#trouble", "#alerts", "#summary")]
    assert tops == sorted(tops)
    assert "R-hat is 1.4." in page.inner_text("#trouble")
    assert "Take care: 1 check failed." in page.inner_text("#trust")
    assert (linked(page, "#alerts"), linked(page, "#down")) == ([waiting[0]], [waiting[1]])
    facts = open_asset(page, waiting[1])
    assert facts["Plan"] == "repair"
    assert not [name for name in facts if name.startswith(("Life", "Risk"))]


def test_inspections(show, review):
    looking = changed(review, "costs", inspection=1.0)
    count = looking.plan.filter(action="inspect").height
    page = show(looking)
    assert f"Inspect {count}." in page.inner_text("#summary")
    assert page.locator("#list td", has_text=re.compile(r"^inspect")).count() == count > 0


def test_a_crews_limit(show, review):
    page = show(changed(review, "crew", max_services=1))
    assert len(linked(page, "#list")) == 1
    assert "The crew's limit is 1 service in a plan." in page.inner_text("#summary")
    assert "At most 1 (as now)" in column(page, "#crews")


def test_an_empty_list_and_an_empty_fleet(show, review):
    page = show(replace(review, plan=review.plan.with_columns(action=pl.lit("wait"))))
    assert page.inner_text("#summary").startswith("No asset is listed for service")
    assert page.locator("#list").count() == 0
    assert len(linked(page, "#all")) == 15
    assert show(replace(review, plan=review.plan.clear())).inner_text("#found").startswith("0 ")
    assert show(replace(review, plan=review.plan.head(1))).inner_text("#found") == "1 asset."


def test_pipes_are_replaced_by_part_in_plain_numbers_of_years(show, pipes):
    page = show(pipes, PHONE)
    assert page.inner_text("h1") == "Replacement plan for time 2020"
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    assert column(page, "#spares") == ["barrel", "joint"]
    assert linked(page, "#replacements") == pipes.prospects.replacements["asset"].to_list()
    assert not page.is_visible("#station")
    assert page.locator("#simulated").count() == 0
    facts = open_asset(page, "0")
    assert facts["Last replacement"] == "2015.5"
    assert facts["Risk, joint"] == percent(pipes.plan.filter(asset="0")["p_fail_joint"][0])
    assert float(facts["length"]) == pipes.data.attributes["length"][0]
    assert "replacement: joint" in column(page, "#events", 2)
    assert page.locator("#asset canvas").count() == 1


def test_names_stay_text(show, review):
    names, data = pl.col("asset", "station", "model"), review.data
    sensors = data.config.sensors.model_copy(update={"units": {"vibration": AWKWARD}})
    costs = data.config.costs.model_copy(update={"currency": "<b>"})
    data = replace(
        data,
        config=data.config.model_copy(update={"sensors": sensors, "costs": costs}),
        assets=data.assets.with_columns(names + AWKWARD),
        events=data.events.with_columns(code=pl.lit(AWKWARD)),
    )
    plan = review.plan.with_columns(names + AWKWARD, alert=pl.lit(AWKWARD))
    page = show(replace(review, data=data, plan=plan), PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    page.click("#list a >> nth=0")
    page.wait_for_selector("#asset canvas")
    assert page.inner_text("#asset h2").startswith(plan["asset"][0])
    assert f"vibration ({AWKWARD})" in page.locator(".chart-title").all_inner_texts()
    assert page.locator("b").count() == 0
    page.click("#back")
    page.select_option("#station", plan["station"][0])
    assert linked(page, "#all")[0] == plan["asset"][0]


@pytest.mark.parametrize(("currency", "said"), [("$", "\u2212$1,235"), ("kr", "\u22121,235\xa0kr")])
def test_the_page_and_its_scripts_say_numbers_alike(show, review, currency, said):
    config = review.data.config
    costs = config.costs.model_copy(update={"currency": currency})
    words = Words(config := config.model_copy(update={"costs": costs}))
    page = show(replace(review, data=replace(review.data, config=config)))
    amounts, shares = (
        [-1234.6, -0.001, 0, 0.046, 3, 19.26, 2e6],
        [1e-5, 0.0042, 0.0999, 0.54, 0.999],
    )
    assert words.money(amounts[0]) == said
    assert page.evaluate("all => all.map(x => money(x))", amounts) == [*map(words.money, amounts)]
    assert page.evaluate("all => all.map(percent)", shares) == [*map(percent, shares)]


def test_twenty_thousand_assets_fit_in_15_mb_and_each_has_its_readings(show, review, tmp_path):
    large = tiled(review, 334)
    page, name = show(large), large.plan.filter(pl.col("alert").is_null(), down=False)["asset"][-1]
    assert (tmp_path / "report.html").stat().st_size < 15e6
    open_asset(page, name)
    assert "each point is a mean over" in page.inner_text("#asset")
    chart = charts_of(page, name)["sensors"][1]
    step = int(np.diff(chart["x"])[0] / 86400)
    row = large.data.assets["asset"].index_of(name)
    last = large.recent.sensors.values[-step:, row, 1]
    assert chart["lines"][1]["y"][-1] == pytest.approx(np.nanmean(last), abs=0.1)


def test_an_update_that_resumes_shows_the_same_past(show, review, pumps, tmp_path, monkeypatch):
    folder = shutil.copytree(pumps.folder, tmp_path / "fleet")
    with (folder / "fleet.toml").open("a") as file:
        file.write("[model]\nrefit_every = '1y'\n")
    fitted = SimpleNamespace(model=pumps.model)
    monkeypatch.setattr("jaxprob.fleet.operation.weekly.study", lambda *_: fitted)
    earlier = datetime(2024, 1, 1) + timedelta(weeks=88, days=3)
    fleet.update(folder, folder / "log.sqlite", as_of=earlier)
    resumed = fleet.update(folder, folder / "log.sqlite")
    assert len(resumed.data.sensors) < len(pumps.data.sensors) / 10
    for name, whole in vars(review.recent).items():
        np.testing.assert_array_equal(getattr(resumed.recent, name).ends, whole.ends)
        np.testing.assert_allclose(getattr(resumed.recent, name).values, whole.values, atol=1e-4)
    page = show(resumed)
    assert "failures were expected" in page.inner_text("#trust")
    assert page.is_visible("#outlook")


def test_the_plots_draw_what_the_page_does(review):
    def axes():
        return Figure().subplots()

    name, listed = review.plan["asset"][0], review.plan.filter(action="service")
    assert len(plots.fleet.history(review, name, ax=axes()).lines[1].get_ydata()) == 270
    chosen = plots.fleet.cost_curve(review, ax=axes()).lines[-1].get_xydata()[0]
    np.testing.assert_allclose(chosen, [listed.height, -listed["expected_saving"].sum()])
    counts = plots.fleet.failure_counts(review, review.replays, ax=axes()).lines[0].get_ydata()
    assert counts.sum() == review.replays.observed.sum()
    between = np.diff(np.repeat(np.arange(30), review.replays.observed))
    longer = plots.fleet.failure_gaps(review, review.replays, ax=axes()).lines[0].get_ydata()
    assert longer[1] == pytest.approx((between > 1).mean())


def test_a_unit_must_belong_to_a_sensor():
    text = '[sensors]\ncondition = ["heat"]\nunits = { haet = "K" }\n[costs]\nservice=1\nfailure=9'
    with pytest.raises(fleet.InputError, match="units has 'haet', which is not a listed sensor"):
        parse_config(text, "fleet.toml")
