"""The outlook against what then happened: python -m benchmarks.fleet_outlook [simulated | field].

Simulated fleets run for a quarter in closed loop, under the plan and with nothing serviced.
Measured fleets are fitted on the time before their start, and followed for up to a year.
"""

import sys

import numpy as np
import polars as pl

from benchmarks.fleet_closed_loop import as_planned, run_weeks, simulated
from benchmarks.fleet_field import STARTS
from benchmarks.harness import DATA, print_table
from jaxprob import fleet
from jaxprob.fleet.features.timeline import YEAR

SEEDS, ASSETS, QUARTER = range(200, 220), 100, 13
FIELD = ("kitchener_mains", "titan_gpu", "backblaze_st4000")


def nothing(planner, moment):
    return np.zeros(moment.now.age.shape, bool)


def quarter(seed):
    process = ("crack", "shocks")[seed % 2]
    history, data = simulated(seed, num_assets=ASSETS, num_stations=ASSETS // 5, process=process)
    model, costs = fleet.fit(data), data.config.costs
    for policy, choose in {"plan": as_planned, "none": nothing}.items():
        said = fleet.outlook(model, data, QUARTER, policy).row(-1, named=True)
        failures, services, _ = run_weeks(history, data, model, choose, QUARTER).sum(1)
        cost = failures * costs.failure + services * costs.service
        for measure, true in {"failures": failures, "services": services, "cost": cost}.items():
            low, mean, high = (said[f"{measure}_{end}"] for end in ("low", "mean", "high"))
            covered = bool(low <= true <= high)
            yield {"policy": policy, "of": measure, "covered": covered, "said": mean, "true": true}


def on_simulated():
    rows = pl.DataFrame([row for seed in SEEDS for row in quarter(seed)])
    rows = rows.filter((pl.col("policy") == "plan") | (pl.col("of") == "failures"))
    print_table(rows.group_by("policy", "of", maintain_order=True).mean().to_dicts())


def year(name):
    data = fleet.load(DATA / "field" / name)
    start, horizon = data.moment(STARTS[name]), data.config.horizon
    count = min(round(YEAR / horizon), int((data.moment(None) - start) / horizon))
    model = fleet.fit(data, STARTS[name])
    said = fleet.outlook(model, data, count, "none", STARTS[name]).row(-1, named=True)
    listed, end = fleet.plan(model, data, STARTS[name])["asset"].implode(), start + count * horizon
    ours = data.named(data.events).filter(pl.col("asset").is_in(listed), event="failure")
    true = ours.filter(pl.col("time").is_between(start, end, closed="left")).height
    others = data.assets.filter(pl.col("asset").is_in(listed))
    return {
        "set": name,
        "over": data.config.clock.say_length(end - start),
        "failures forecast": said["failures_mean"],
        "90% interval": f"{said['failures_low']:.0f} to {said['failures_high']:.0f}",
        "true": true,
        "left the fleet meanwhile, %": 100 * (others["retired"] < end).sum() / others.height,
    }


def on_field():
    print_table([year(name) for name in FIELD])


if __name__ == "__main__":
    for study in sys.argv[1:] or ("simulated", "field"):
        {"simulated": on_simulated, "field": on_field}[study]()
