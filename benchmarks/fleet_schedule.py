"""What scheduling saves in closed loop: python -m benchmarks.fleet_schedule [SEED...].

Each rival is the same model and rule, planning each asset alone. With visits it is told that every
service costs a visit too, and is still charged only once for each trip. With a tight crew it takes
this week's largest savings.
"""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks.fleet_closed_loop import YEARS, as_planned, run_weeks, simulated
from benchmarks.harness import print_table
from jaxprob import fleet

SEEDS = (300, 301, 302, 303)
SERVICE, FAILURE = 1000, 10_000
# Left to itself, the plan orders about this many services a week.
CREWS = {"crack": 3, "shocks": 5}


def configured(data, **sections):
    return replace(data, config=type(data.config)(**data.config.model_dump() | sections))


def largest_savings(limit, planner, moment):
    saving = planner.assess(moment).saving * ~moment.now.down[:, None]
    return (saving > 0) & (saving >= np.sort(saving, axis=0)[-limit])


def trial(seed):
    process = ("crack", "shocks")[seed % 2]
    history, data = simulated(seed, process=process)
    model, crew = fleet.fit(data), CREWS[process]

    def cost(data, choose, visit):
        failures, services, trips = run_weeks(history, data, model, choose, 52 * YEARS).sum(1)
        return (FAILURE * failures + SERVICE * services + visit * trips) / SERVICE / YEARS

    visits = configured(data, costs={"service": SERVICE, "failure": FAILURE, "visit": SERVICE})
    alone = replace(data, assets=data.assets.with_columns(pl.col("service_cost") + SERVICE))
    return {
        "fleet": f"{process} {seed}",
        "visits: schedule": cost(visits, as_planned, SERVICE),
        "each alone": cost(alone, as_planned, SERVICE),
        "tight crew: schedule": cost(configured(data, crew={"max_services": crew}), as_planned, 0),
        "largest savings": cost(data, partial(largest_savings, crew), 0),
    }


if __name__ == "__main__":
    with threadpool_limits(1):
        rows = [trial(seed) for seed in map(int, sys.argv[1:] or SEEDS)]
    print_table([*rows, pl.DataFrame(rows).mean().row(0, named=True) | {"fleet": "mean"}])
