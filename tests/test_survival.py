"""Figures marked lifelines (0.30.3) or scikit-survival (0.28) were computed by those libraries."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from statsmodels.duration.survfunc import CumIncidenceRight

from jaxprob import models, plots, storage, survival


def inside(band, truth):
    return (band.low <= truth) & (truth <= band.high)


@pytest.mark.parametrize(
    "fluid",
    [
        ["oil", "water", "gas", "oil"],
        pd.Series(["oil", "water", "gas", "oil"]),
        pl.Series(["oil", "water", "gas", "oil"], dtype=pl.Categorical),
    ],
)
def test_text_becomes_indicators_and_new_rows_follow(fluid):
    rows = models.spells([1, 2, 3, 4], [1, 0, 1, 1], covariates={"fluid": fluid}).design
    assert rows.names == ("fluid[oil]", "fluid[water]")
    new = models.design({"fluid": ["water"]}, like=rows)
    np.testing.assert_allclose(new.covariates, rows.covariates[1:2])
    with pytest.raises(ValueError, match=r"fluid must be one of .*row 1"):
        models.design({"fluid": ["gas", "steam"]}, like=rows)


def test_categories_keep_their_order_and_bad_text_is_refused():
    for grade in (
        pd.Categorical([1, 3, 2], [3, 9, 2, 1]),
        pl.Series(list("132"), dtype=pl.Enum(list("3921"))),
    ):
        assert models.design({"grade": grade}).names == ("grade[2]", "grade[1]")
    for cells, cause in [
        (["1.5", "2", "7", "n/a"], "numbers as text, and 'n/a'"),
        (["oil", "Oil "], "both 'Oil ' and 'oil'"),
        (["oil", None], "a label in every row"),
        ([f"pump {i}" for i in range(200)], "pass it in groups"),
    ]:
        with pytest.raises(ValueError, match=cause):
            models.design({"x": cells})


def test_rossi_with_text_columns_matches_lifelines(shared_data):
    frame = pd.read_csv(shared_data("classic") / "rossi.csv")
    frame["fin"] = np.where(frame.fin, "yes", "no")
    covariates = frame.drop(columns=["week", "arrest"])
    fit = survival.fit(frame.week, frame.arrest, covariates=covariates, model="weibull")
    fit = storage.loads(storage.dumps(fit))
    shape = np.exp(0.339)
    assert fit.hazard_ratios()["fin[yes]"].estimate == pytest.approx(np.exp(-0.272 * shape), 0.01)
    assert "fin[yes]" in repr(fit)
    lifelines = [[0.9156, 0.7269], [0.7914, 0.4288], [0.8023, 0.4506]]
    units = frame[:3].iloc[:, ::-1]
    np.testing.assert_allclose(fit.predict(units, [20, 50]).survival.estimate, lifelines, atol=0.02)
    np.testing.assert_allclose(fit.predict(units, age=30).life.estimate, [70.41, 30.5, 32.17], 0.03)


def test_inspections_for_cracks_match_rs_survreg(shared_data):
    looks = pd.read_csv(shared_data("classic") / "cracks.csv")
    counts = [*looks.fail, 167 - looks.fail.sum()]
    stop, before = np.repeat([*looks.days, 1932], counts), np.repeat([0, *looks.days], counts)
    failed, times = np.arange(167) < looks.fail.sum(), np.array([300, 1000, 1900])
    published = stats.weibull_min.sf(times, np.exp(0.3953), scale=np.exp(7.6880))
    for model, tolerance in ("weibull", 0.005), ("flexible", 0.06):
        fit = survival.fit(stop, failed, last_working=before, model=model)
        found = fit.predict(times=times).survival.estimate[0]
        np.testing.assert_allclose(found, published, atol=tolerance)
    with pytest.raises(ValueError, match="last_working must be from start to stop"):
        models.spells(stop, failed, last_working=stop + 1)


def test_two_ways_for_titans_gpus_to_fail_match_aalen_and_johansen(shared_data):
    frame = pd.read_csv(shared_data("titan_gpu") / "gc_summary_loc.csv.gz")
    frame = frame[(frame.batch == "old") & (frame.years > 0)][::6]
    status = np.select([frame.dead & frame.dead_dbe, frame.dead], [1, 2], 0)
    cause = np.array([None, "memory", "off the bus"])[status]
    ahead = survival.fit(frame.years, frame.dead, cause=cause).predict(times=[4, 2, 3.5])
    reference = CumIncidenceRight(frame.years.to_numpy(), status)
    for band, curve in zip(ahead.incidence.values(), reference.cinc, strict=True):
        np.testing.assert_allclose(
            band.estimate[0], np.interp(ahead.times, reference.times, curve), atol=0.012
        )
    total = ahead.survival.estimate + sum(band.estimate for band in ahead.incidence.values())
    np.testing.assert_allclose(total, 1, atol=1e-5)
    assert len(plots.survival.curves(ahead).lines) == 3
    plt.close("all")


def test_bands_and_remaining_life_cover_with_competing_causes():
    rng, hits = np.random.default_rng(0), []
    for _ in range(100):
        x = rng.normal(size=250)
        lives = rng.weibull(2, (2, 250)) * np.array([np.exp(-x / 4), 1.5 + 0 * x])
        limit = rng.uniform(0.3, 2.5, 250)
        fit = survival.fit(
            np.minimum(lives.min(0), limit),
            lives.min(0) < limit,
            cause=lives.argmin(0),
            covariates={"x": x},
        )
        ahead, rates = fit.predict({"x": [1]}, [0.4], age=0.3), np.array([np.exp(0.5), 1 / 2.25])
        alive = np.exp(-rates.sum() * (0.7**2 - 0.3**2))
        remaining = np.sqrt(0.3**2 + rng.exponential(1 / rates.sum(), 200)) - 0.3
        incidence = inside(ahead.incidence["1"], (1 - alive) * rates[1] / rates.sum())
        hits.append(
            [
                x.mean()
                for x in (inside(ahead.survival, alive), incidence, inside(ahead.life, remaining))
            ]
        )
    np.testing.assert_allclose(np.mean(hits, axis=0), 0.9, atol=0.06)


def test_bands_cover_with_inspections_and_late_entry():
    rng, hits = np.random.default_rng(0), []
    for _ in range(150):
        start = rng.integers(2, size=200) / 2
        life = np.sqrt(start**2 + rng.exponential(size=200))
        found = np.ceil(2 * life) / 2
        options = {"start": start, "last_working": found - 0.5, "model": "weibull"}
        fit = survival.fit(np.minimum(found, 1.5), found <= 1.5, **options)
        hits.append(inside(fit.predict(times=[0.8]).survival, np.exp(-0.64)))
    assert np.mean(hits) == pytest.approx(0.9, abs=0.05)


def test_the_additive_model_learns_a_bend_from_a_frame_with_gaps():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"heat": rng.normal(size=1000), "fluid": rng.choice(["oil", "gas"], 1000)})
    life = rng.exponential(np.exp(-(frame.heat**2) / 2 - (frame.fluid == "oil")))
    frame.loc[::20, "heat"] = np.nan
    fit = survival.fit(np.minimum(life, 1), life < 1, covariates=frame, model="additive")
    units = pl.DataFrame({"fluid": ["gas", "gas", "gas", "oil"], "heat": [-1.5, 0, 1.5, 0]})
    by_hand = np.c_[frame.heat, frame.fluid == "oil"], np.minimum(life, 1), life < 1
    model = models.fit_additive_survival(*by_hand, categories=[1]).model
    hazard = model.cumulative_hazard(np.c_[units["heat"], [0, 0, 0, 1]], np.array([0.3]))
    fit = storage.loads(storage.dumps(fit))
    np.testing.assert_allclose(
        fit.predict(units, [0.3]).survival.estimate, np.exp(-hazard), atol=0.01
    )
    assert fit.effects(units)["heat"].argmin() == 1


def test_groups_are_sampled_and_a_new_one_is_less_certain():
    rng, site = np.random.default_rng(0), np.arange(160) % 8
    life = rng.weibull(1.5, 160) * np.exp(rng.normal(0, 0.5, 8))[site]
    fit = survival.fit(life, life > 0, groups={"site": site}, model="weibull")
    band = fit.predict({"site": [0, 99]}, [1.0]).survival
    assert (band.high - band.low)[1] > 1.5 * (band.high - band.low)[0]


def test_scores_on_the_lung_data_match_scikit_survival(shared_data):
    frame = pd.read_csv(shared_data("classic") / "lung.csv")
    died, times = frame.status == 2, np.array([100, 300, 600])
    assert survival.concordance(frame.time, died, frame.age) == pytest.approx(0.5502398321175177)
    untied, guess = frame.time + np.arange(228) / 1000, np.exp(-np.outer(frame.age / 25000, times))
    expected = [0.1222082380428252, 0.25181440479888967, 0.1663301405651528]
    np.testing.assert_allclose(survival.brier_score(untied, died, guess, times), expected)


def test_the_brier_score_of_one_cause_is_not_moved_by_censoring():
    rng = np.random.default_rng(0)
    life, limit = rng.geometric(0.2, (2, 200_000))
    other, guess = rng.random(200_000) < 0.4, np.full((200_000, 1), 0.9)
    seen = life <= limit
    found = survival.brier_score(np.minimum(life, limit), seen, guess, [4], competing=other & seen)
    assert found[0] == pytest.approx(np.mean((0.9 - ((life > 4) | other)) ** 2), abs=0.004)
