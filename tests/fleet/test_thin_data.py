import numpy as np
import polars as pl
import pytest
from scipy import stats

from jaxprob import fleet

SETTINGS = "horizon = 10\n[costs]\nservice = 1\nfailure = 10\n"


def write(folder, assets, events, settings=SETTINGS):
    (folder / "fleet.toml").write_text(settings)
    pl.DataFrame({"asset": range(assets), "installed": 0}).write_csv(folder / "assets.csv")
    pl.DataFrame(events, ["asset", "time", "event"], orient="row").write_csv(folder / "events.csv")


@pytest.mark.parametrize("inference", ["nuts", "svi"])
def test_without_sensors_age_gives_the_risk_and_a_service_only_censors(tmp_path, inference):
    rng, life, events = np.random.default_rng(0), stats.weibull_min(3, scale=200), []
    for asset in range(80):
        time = 0
        while time < 1500:
            lasts, planned = life.rvs(random_state=rng), rng.uniform(100, 400)
            time += min(lasts, planned)
            events.append((asset, time, "failure" if lasts < planned else "service"))
    write(tmp_path, 80, events, SETTINGS + f"[model]\ninference = '{inference}'")
    data = fleet.load(tmp_path)
    plan = fleet.plan(fleet.fit(data, until=1500), data, as_of=1500)
    age = plan["age"].to_numpy()
    truth = 1 - life.sf(age + 10) / life.sf(age)
    np.testing.assert_allclose(plan["p_fail"], truth, rtol=0.35, atol=0.004)
    remaining = [life.expect(lb=a, conditional=True) - a for a in age[::10]]
    np.testing.assert_allclose(plan["life_mean"][::10], remaining, rtol=0.2)
    assert set(plan["health"]) == {"unknown"}
    # The textbook answer for this Weibull and these costs is to replace at age 76.
    assert age[plan["action"] == "service"].min() == pytest.approx(76, abs=20)


def test_with_no_failures_the_risk_is_small_but_not_zero(tmp_path):
    write(tmp_path, 4, [], SETTINGS + '[sensors]\ncondition = ["x", "stuck"]\n')
    asset, time = np.indices((4, 300)).reshape(2, -1)
    readings = {"asset": asset, "time": time, "x": np.sin(7.0 * time + asset), "stuck": 1.0}
    pl.DataFrame(readings).write_parquet(tmp_path / "sensors.parquet")
    review = fleet.run(fleet.load(tmp_path))
    assert review.plan["p_fail"].is_between(1e-4, 0.02).all()
    assert set(review.plan["action"]) == {"wait"}
    assert "cannot tell" in {check.verdict for check in review.checks}
