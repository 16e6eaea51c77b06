"""A small fleet's health chain by EM, NUTS and SVI: python -m benchmarks.fleet_health_posterior."""

import tempfile
import time
from dataclasses import replace

import numpy as np
from jaxprob.fleet.health_fit import fit_health

from benchmarks.harness import print_table
from jaxprob import fleet
from jaxprob.fleet.config import Method


def main():
    with tempfile.TemporaryDirectory() as folder:
        fleet.simulate(seed=0, num_assets=32, weeks=40, process="shocks").write(folder)
        data = fleet.load(folder)

    def using(method):
        settings = Method(health_inference=method, levels=5, draws=600)
        return replace(data, config=data.config.model_copy(update={"model": settings}))

    rows, traces = [], {}
    for method in ("em", "svi", "nuts"):
        start = time.perf_counter()
        health, timeline, problems = fit_health(using(method), data.moment(None), seed=0)
        trace = traces[method] = health.trace(timeline)[1]
        rows.append(
            {
                "fit": method,
                "seconds": time.perf_counter() - start,
                "noise variance": float(health.chain.variances[0, 0, 0]),
                "wear failures expected": float(trace.wear_hazard.sum()),
                "damage, correlation with EM": np.corrcoef(
                    trace.damage.ravel(), traces["em"].damage.ravel()
                )[0, 1],
                "problems": " ".join(problems) or "none",
            }
        )
    print_table(rows)
    print(fleet.compare_levels(using("svi"), [4, 7]))


if __name__ == "__main__":
    main()
