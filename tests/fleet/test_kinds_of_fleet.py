"""Fleets unlike the pumps: counters, mended pipes, and machines with parts."""

import numpy as np
import polars as pl
import pytest
from scipy import special

from jaxprob import fleet
from jaxprob.fleet.features import fit_tracker
from jaxprob.fleet.risk.level import Level

COSTS = "[costs]\nservice = 1\nfailure = 10\n"


def load(folder, settings, **tables):
    (folder / "fleet.toml").write_text(settings + COSTS)
    for name, columns in tables.items():
        pl.DataFrame(columns).write_csv(folder / f"{name}.csv")
    return fleet.load(folder)


def skill(truth, forecast):
    def distance(q):
        return (special.rel_entr(truth, q) + special.rel_entr(1 - truth, 1 - q)).mean()

    return 1 - distance(np.asarray(forecast)) / distance(truth.mean())


def test_a_counter_that_is_mostly_zero_warns_and_the_dead_leave_the_plan(tmp_path):
    rng, days, drives = np.random.default_rng(0), 200, 600
    errors = np.cumsum(
        (rng.random((days, drives)) < 0.0015) * rng.integers(1, 500, (days, drives)), 0
    )
    daily = np.where(errors > 0, 0.02, 0.0001)
    dies = rng.random(daily.shape) < daily
    last = np.where(dies.any(0), dies.argmax(0), days)
    day, drive = np.nonzero(np.arange(days)[:, None] <= last)
    dead = np.flatnonzero(last < days)
    data = load(
        tmp_path,
        'after_failure = "retired"\nhorizon = 7\n[sensors]\ncondition = ["errors"]\n',
        assets={"asset": range(drives), "retired": [150] + [None] * (drives - 1)},
        sensors={"asset": drive, "time": day, "errors": errors[day, drive]},
        events={"asset": dead, "time": last[dead] + 0.5, "event": "failure"},
    )
    plan = fleet.plan(model := fleet.fit(data), data)
    assert fleet.outlook(model, data, 1000, "none")["failures_high"][-1] <= plan.height
    listed = plan["asset"].cast(int).to_numpy()
    assert set(listed) == set(range(1, drives)) - set(dead)
    assert skill(1 - (1 - daily[-1, listed]) ** 7, plan["p_fail"]) > 0.85
    bad = plan.filter(errors[-1, listed] > 0)
    assert (bad["action"] == "service").mean() > 0.9
    assert "healthy" not in set(bad["health"])
    assert bad["reason"].str.contains("raised by errors").all()
    assert set(plan.filter(errors[-1, listed] == 0)["action"]) == {"wait"}


def test_mended_pipes_are_replaced_for_their_breaks_and_never_for_their_length(tmp_path):
    rng, years, pipes = np.random.default_rng(1), 30, 1500
    length, breaks, events = rng.lognormal(0, 0.7, pipes), np.zeros(pipes), []
    for year in range(years + 1):
        rate = 0.004 * length * np.where(breaks > 0, 15, 1)
        broke = np.flatnonzero(rng.random(pipes) < -np.expm1(-rate)) if year < years else []
        events += [{"asset": p, "time": year + rng.random(), "event": "failure"} for p in broke]
        breaks[broke] += 1
    data = load(
        tmp_path,
        'after_failure = "repaired"\nhorizon = 1\n[assets]\nattributes = ["length", "paint"]\n',
        assets={
            "asset": range(pipes),
            "installed": rng.integers(-40, 1, pipes),
            "length": length,
            "paint": rng.choice(["red", "blue"], pipes),
        },
        events=events,
    )
    model = fleet.fit(data, years)
    plan = fleet.plan(model, data, years).sort(pl.col("asset").cast(int))
    assert skill(-np.expm1(-rate), plan["p_fail"]) > 0.85
    replaced = (plan["action"] == "service").to_numpy()
    assert replaced[(breaks > 0) & (length > 1)].mean() > 0.9
    assert replaced[breaks == 0].mean() < 0.02
    assert plan.filter(replaced)["reason"].str.contains("past failure").mean() > 0.9
    assert (plan["age"] >= years).all()

    ranked = fleet.replacements(model, data, 50, horizons=1, as_of=years)
    chosen = ranked["asset"].cast(int).to_numpy()
    assert ranked["spent"].to_list() == list(range(1, 51))
    avoided = rate - 0.004 * length
    assert avoided[chosen].sum() > 0.9 * np.sort(avoided)[-50:].sum()
    assert ranked["failures_avoided"].sum() == pytest.approx(avoided[chosen].sum(), rel=0.35)
    ahead = fleet.outlook(model, data, 1, "none", years).row(0, named=True)
    assert ahead["failures_low"] < -np.expm1(-rate).sum() < ahead["failures_high"]


def test_each_part_has_its_own_risk_and_the_plan_names_the_one_to_service(tmp_path):
    history = fleet.simulate(num_assets=70, num_stations=5, weeks=100, components=2)
    history.write(tmp_path)
    with (tmp_path / "fleet.toml").open("a") as file:
        file.write("[model]\nhealth_inference = 'em'\n")
    data = fleet.load(tmp_path)
    model = fleet.fit(data, "2025-08-04")
    plans = fleet.backtest(data, "2025-08-04", model=model).forecasts
    ahead = fleet.outlook(model, data, policy="none")
    spares = ahead["spares_bearing_mean"] + ahead["spares_seal_mean"]
    np.testing.assert_allclose(spares, ahead["failures_mean"], rtol=1e-4)
    rows = plans.with_columns(pl.col("as_of").dt.date()).join(history.truth, ["asset", "as_of"])
    survives = (1 - rows["p_fail_bearing"]) * (1 - rows["p_fail_seal"])
    np.testing.assert_allclose(rows["p_fail"], 1 - survives, atol=1e-5)
    for part in history.components:
        assert skill(rows[f"p_true_{part}"].to_numpy(), rows[f"p_fail_{part}"]) > 0.4
        failing = rows.filter(pl.col(f"p_true_{part}") > 0.4, ~pl.col("down"))
        assert failing["component"].fill_null("").str.contains(part).mean() >= 0.8
    assert rows["component"].is_null().equals(rows["action"] != "service")


def test_clocks_follow_components_use_and_retirement(tmp_path):
    log = [
        ("a", 3.5, "failure", "seal", None),
        ("a", 6.5, "service", None, None),
        ("a", 8.5, "service", "motor", None),
        ("b", 2.5, "upkeep", "seal", None),
        ("b", 4.5, "alarm", None, "hot"),
    ]
    data = load(
        tmp_path,
        'horizon = 2\n[sensors]\ncondition = ["x"]\nusage = "hours"\n',
        assets={"asset": ["a", "b"], "installed": 0, "retired": [None, 7.5]},
        sensors={
            "asset": ["a"] * 10 + ["b"] * 10,
            "time": [*range(10)] * 2,
            "x": np.sin(np.arange(20.0)),
            "hours": [8] * 10 + [8, 0] * 5,
        },
        events=dict(
            zip(
                ["asset", "time", "event", "component", "code"], zip(*log, strict=True), strict=True
            )
        ),
    )
    tracker, timeline = fit_tracker(data, 10)
    now = timeline.at(-1)
    assert tracker.layout.components == ("motor", "seal")
    assert now.age.tolist() == [[1.5, 3.5], [10, 10]]
    assert now.failures.tolist() == [[0, 1], [0, 0]]
    assert timeline.periods.marks.sum(0).tolist() == [[0, 0], [1, 1]]
    assert timeline.watched[:, 1].tolist() == [True] * 8 + [False] * 2
    tracks = tracker.start(2)
    for period in range(7):
        tracks, _ = tracker.step(tracks, timeline.at(period))
    # Its first period counts whole. It then ran for 8 hours in three, where 6 is usual.
    assert float(tracks.used[1, 0]) == pytest.approx(1 + 3 * 8 / 6)


@pytest.mark.parametrize(("bad_years", "seasonal"), [([0, 1, 2, 3], True), ([2], False)])
def test_one_bad_winter_is_not_a_season(tmp_path, bad_years, seasonal):
    rng, days = np.random.default_rng(0), np.arange(4 * 365 + 2)
    winter = np.isin(days // 365, bad_years) * np.cos(2 * np.pi * days / 365)
    dates = np.datetime64("2020-01-01") + days.astype("timedelta64[D]")
    failures = dates.repeat(rng.poisson(0.5 * np.exp(1.5 * winter)))
    data = load(
        tmp_path,
        "",
        assets={"asset": range(5000)},
        events={"asset": range(len(failures)), "time": failures, "event": "failure"},
    )
    assert fit_tracker(data, data.moment(None))[0].seasonal == seasonal


def test_the_level_follows_a_rise_in_failures_and_stays_put_without_one():
    def after(rate):
        level = Level.prior()
        for true in [1] * 40 + [rate] * 15:
            level = level.update(2.0, np.full(2 * true, 1e-3))
        return level.mean

    assert after(1) == pytest.approx(1, abs=0.15)
    assert after(4) == pytest.approx(4, rel=0.3)


def test_a_part_that_was_worn_from_the_start_is_no_faulty_probe_once_it_is_renewed(tmp_path):
    rng, (asset, time) = np.random.default_rng(0), np.indices((2, 60)).reshape(2, -1)
    data = load(
        tmp_path,
        'horizon = 7\n[sensors]\ncondition = ["x"]\nusage = "hours"\n',
        assets={"asset": [0, 1], "installed": -100},
        sensors={
            "asset": asset,
            "time": time,
            "x": rng.normal(size=120) + 9 * ((asset == 0) & (time < 20)),
            "hours": 8 * ((asset == 0) | (time % 10 > 2)),
        },
        events={"asset": [0, 1], "time": 19.5, "event": "service", "component": ["seal", "motor"]},
    )
    tracker, timeline = fit_tracker(data, 60)
    tracker = tracker.replace(trust_rules=tracker.trust_rules.replace(harm=np.ones(1)))
    tracks = tracker.start(2)
    for period in range(60):
        tracks, _ = tracker.step(tracks, timeline.at(period))
        assert not tracks.trust.shifted_for.any()
    assert abs(tracks.excess[0, 0]) < 2
    assert tracker.longest_rest == 6
