"""Whether the planner reassures without evidence: python -m benchmarks.fleet_trouble [SEED...].

Each seed is a simulated fleet, and every plan is held against the simulator's true risk.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.fleet_damage import damage, without_failures
from benchmarks.harness import print_table
from jaxprob import fleet
from jaxprob.fleet.clock import DAY
from jaxprob.fleet.features import build_timeline
from jaxprob.fleet.following import follow
from jaxprob.fleet.planning import Planner

SEEDS = (101, 102, 103)
ASSETS, WEEKS, FITTED_WEEKS, FIRST_WEEKS, TRIALS = 60, 104, 52, 6, 40
WEEK = 7 * DAY
# By the true risk within a week: a sound asset is below the first. Above the second, a failure
# is from wear and a service is right. Above the third, nothing may reassure.
SOUND, WORN, GRAVE = 0.01, 0.02, 0.5
# An alert counts as a warning of a failure that follows within this time.
LONGEST_WARNING = 6 * WEEK


def simulated(folder, **settings):
    """A fleet's data, and its true risks by `asset` and `time`."""
    history = fleet.simulate(**settings)
    history.write(folder)
    with Path(folder, "fleet.toml").open("a") as file:
        file.write('\n[model]\nhealth_inference = "em"\n')
    time = pl.col("as_of").dt.epoch("s").cast(float)
    return fleet.load(folder), history.truth.select("asset", "p_true", time=time)


def weekly_plans(model, data, truth, start):
    """The plan of every Monday from `start` on, beside the truth."""
    planner, mondays = Planner(model, data), set(truth.filter(pl.col("time") >= start)["time"])
    moments = follow(model, data, build_timeline(data, max(mondays), planner.layout))
    plans = [planner.plan(m).with_columns(time=m.as_of) for m in moments if m.as_of in mondays]
    return pl.concat(plans).join(truth, on=["asset", "time"])


def damaged_plans(model, data, clean, trials, rng):
    """Plan on damaged records at Mondays that have work to do. `clean` is from `weekly_plans`.

    Returns a row for each trial and asset: what was `done`, whether the clean plan `rightly`
    serviced it, and whether it is now `dropped` or wrongly `reassured`.
    """
    rightly = (pl.col("action") == "service") & (pl.col("p_true") > WORN)
    clean = clean.select("asset", "time", "p_true", rightly=rightly)
    at_risk = clean.filter(pl.col("rightly") | (pl.col("p_true") > GRAVE))
    row_of, found = {name: row for row, name in enumerate(data.assets["asset"])}, []
    for now in rng.choice(at_risk["time"], trials):
        targets = [row_of[name] for name in at_risk.filter(time=now)["asset"]]
        harmed, done = damage(data.before(now), targets, now, rng)
        plan = fleet.plan(model, harmed, data.config.clock.show(now))
        found.append(clean.filter(time=now).join(plan, "asset").with_columns(done=pl.lit(done)))
    quiet = pl.col("alert").is_null()
    return pl.concat(found).with_columns(
        dropped=pl.col("rightly") & (pl.col("action") != "service") & quiet,
        reassured=(pl.col("p_true") > GRAVE) & (pl.col("health") == "healthy") & quiet,
    )


def false_alarms(plans):
    """How many of the sound assets' weeks have any alert, and how many such weeks there are."""
    sound = plans.filter(pl.col("p_true") < SOUND)
    return sound["alert"].count(), sound.height


def warned(plans, data):
    """How many wear failures had unusual readings told a week before, and how many there were."""
    events, counts = data.named(data.events), Counter()
    for asset, time in events.filter(event="failure")["asset", "time"].rows():
        earlier = events.filter(pl.col("time") < time, asset=asset)["time"].to_numpy()
        since = earlier.max(initial=time - LONGEST_WARNING)
        own = plans.filter(pl.col("time").is_between(since, time), asset=asset).sort("time")
        if time - WEEK >= plans["time"].min() and own.height and own["p_true"][-1] > WORN:
            told = own.filter(pl.col("time") <= time - WEEK)["alert"].str.contains("Unusual")
            counts[bool(told.any())] += 1
    return counts[True], counts.total()


def measure(seed, folder, fit=fleet.fit):
    """For each figure, a count and what it is out of."""
    data, truth = simulated(folder, seed=seed, num_assets=ASSETS, num_stations=12, weeks=WEEKS)
    first, fitted = (truth["time"].unique().sort()[n - 1] for n in (FIRST_WEEKS, FITTED_WEEKS))
    show, unlogged = data.config.clock.show, without_failures(data)
    model = fit(data, show(fitted))
    clean = weekly_plans(model, data, truth, fitted)
    trials = damaged_plans(model, data, clean, TRIALS, np.random.default_rng(seed))
    grave = trials.filter(pl.col("p_true") > GRAVE)
    figures = {
        "Damaged: right services kept or alerted": (
            (trials["rightly"] & ~trials["dropped"]).sum(),
            trials["rightly"].sum(),
        ),
        "Damaged: true risk over 50%, healthy, no alert": (grave["reassured"].sum(), grave.height),
        "Clean: sound weeks alerted": false_alarms(clean),
    }
    untaught = {
        "No failure is ever logged": (fitted, unlogged),
        f"Fitted on {FIRST_WEEKS} weeks with no failure": (first, data),
    }
    for name, (until, later) in untaught.items():
        plans = weekly_plans(fit(unlogged, show(until)), later, truth, until)
        figures[f"{name}: wear failures alerted a week before"] = warned(plans, data)
        figures[f"{name}: sound weeks alerted"] = false_alarms(plans)
    return figures


if __name__ == "__main__":
    fleets = []
    for seed in map(int, sys.argv[1:] or SEEDS):
        with tempfile.TemporaryDirectory() as scratch:
            fleets.append(measure(seed, scratch))
    totals = {name: np.sum([each[name] for each in fleets], axis=0) for name in fleets[0]}
    print_table(
        [
            {"figure": name, "count": count, "of": total, "share": f"{count / max(total, 1):.1%}"}
            for name, (count, total) in totals.items()
        ]
    )
