"""What each policy costs in closed loop: python -m benchmarks.fleet_closed_loop [FLEET...].

The fleets are crack, shocks and parts. Every policy takes over after 78 weeks of history, and meets
the same luck. The default is the rule that makes users' plans, and sees only that history. Each
rival's threshold is tuned on the very runs that score it.
"""

import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from benchmarks.harness import print_table
from jaxprob import fleet
from jaxprob.fleet.config import Method
from jaxprob.fleet.data import Readings
from jaxprob.fleet.evaluation.rivals import BOOSTING
from jaxprob.fleet.features import build_timeline
from jaxprob.fleet.following import follow, read_inputs
from jaxprob.fleet.model import study
from jaxprob.fleet.planning import Planner
from jaxprob.fleet.risk.inputs import name_columns

YEARS, SEEDS, RATIOS = 4, (0, 1), (5, 10, 30)
THRESHOLDS = (0.004, 0.007, 0.012, 0.02, 0.035)
FLEETS = {"crack": {}, "shocks": {"process": "shocks"}, "parts": {"components": 3}}


def simulated(seed, **options):
    """A history of 78 weeks, and its data. EM alone fits its wear, to keep many fits short."""
    history = fleet.simulate(seed=seed, weeks=78, **options)
    with tempfile.TemporaryDirectory() as folder:
        history.write(folder)
        data = fleet.load(folder)
    quick = data.config.model_copy(update={"model": Method(health_inference="em")})
    return history, replace(data, config=quick)


def run_weeks(history, data, model, choose, weeks):
    """Each part's failures, services and trips, when `choose(planner, moment)` picks the work."""
    planner = Planner(model, data)
    moment, names = planner.snapshot(data.moment(None)), planner.layout.components
    order = [names.index(name) for name in history.components] or [0]
    counts = np.zeros((3, len(names)))
    for _ in range(weeks):
        history = history.step(np.asarray(choose(planner, moment))[:, order])
        # Of the earlier readings, a timeline needs only each asset's latest.
        latest = data.sensors.frame().unique("asset", keep="last", maintain_order=True)
        data = history.added_to(replace(data, sensors=Readings.of(latest)))
        end = moment.as_of + data.config.horizon
        timeline = build_timeline(data, end, planner.layout, begin=moment.as_of)
        *_, moment = follow(model, data, timeline, moment.memory)
        failed, renewed = timeline.periods.failed, timeline.periods.renewed
        serviced = (renewed & ~failed).any(0)
        trips = [len(set(planner.station[assets])) for assets in serviced.T]
        counts += failed.sum((0, 1)), serviced.sum(0), trips
    return counts


def as_planned(planner, moment):
    work = planner.decide(moment, planner.assess(moment))
    return work.parts & work.service[:, None]


def boosted(fitted):
    """Each part's risk by gradient boosting, on our cleaned features but not our hidden wear."""
    model, landmarks = fitted.model, fitted.landmarks
    names = name_columns(model.monitor, model.risk.register, fitted.timeline.at(0))
    columns, trees = [name.source != "wear" for name in names], []
    for part in range(landmarks.failed.shape[1]):
        survived, failed = landmarks.within(part, 7)
        weight = 7 * landmarks.weight * (survived + failed)
        rows = landmarks.inputs.features[:, columns], failed, weight
        trees.append(HistGradientBoostingClassifier(**BOOSTING).fit(*rows))

    def risk(planner, moment):
        inputs = read_inputs(model, planner.register, moment.memory.fleet, moment.now)
        return np.stack(
            [each.predict_proba(inputs.features[:, columns])[:, 1] for each in trees], 1
        )

    return risk


def priced(data, ratio):
    """With every failure costing `ratio` times its service."""
    parts = {
        name: costs.model_copy(update={"failure": ratio * costs.service})
        for name, costs in data.config.components.items()
    }
    assets = data.assets.with_columns(failure_cost=ratio * pl.col("service_cost"))
    return replace(data, assets=assets, config=data.config.model_copy(update={"components": parts}))


def trial(options, seed):
    """For each policy and each of its settings: failures and services a year, weighted by cost."""
    history, data = simulated(seed, **options)
    fitted = study(data, data.moment(None), seed=0)
    risk, costs = boosted(fitted), Planner(fitted.model, data).service_cost[0] / 1000

    def counts(choose, data=data):
        return run_weeks(history, data, fitted.model, choose, 52 * YEARS)[:2] * costs / YEARS

    def above(threshold, planner, moment):
        return risk(planner, moment) > threshold

    return {
        "default": [counts(as_planned, priced(data, ratio)) for ratio in RATIOS],
        "best boosting": [counts(partial(above, threshold)) for threshold in THRESHOLDS],
    }


def main(names):
    rows = []
    for name in names or FLEETS:
        counts = defaultdict(float)
        for seed in SEEDS:
            for policy, result in trial(FLEETS[name], seed).items():
                counts[policy] += np.array(result) / len(SEEDS)
        for index, ratio in enumerate(RATIOS):
            costs = {policy: np.einsum("skp,k->sp", n, [ratio, 1]) for policy, n in counts.items()}
            # A rival gets its best setting for each part.
            best = {p: c.min(0).sum() if "best" in p else c[index].sum() for p, c in costs.items()}
            rows.append({"fleet": name, "failure / service": ratio} | best)
        print_table(rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1:])
