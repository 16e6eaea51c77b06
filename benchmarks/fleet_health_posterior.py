"""A small fleet's wear chain by SVI and NUTS: python -m benchmarks.fleet_health_posterior."""

import tempfile
import time
from dataclasses import replace

import numpy as np

from benchmarks.harness import print_table
from jaxprob import fleet
from jaxprob.fleet.config import Method
from jaxprob.fleet.features import fit_tracker
from jaxprob.fleet.health.fit import fit_health, trusted_readings


def main():
    with tempfile.TemporaryDirectory() as folder:
        fleet.simulate(seed=0, num_assets=32, weeks=40, process="shocks").write(folder)
        data = fleet.load(folder)
    tracker, timeline = fit_tracker(data, data.moment(None))
    readings = trusted_readings(tracker, timeline)

    def using(method):
        settings = Method(health_inference=method, levels=5)
        return replace(data, config=data.config.model_copy(update={"model": settings}))

    rows, draws = [], {}
    for method in ("nuts", "svi"):
        start = time.process_time()
        fitted = fit_health(using(method), tracker, timeline, readings, seed=0)
        draws[method] = fitted.posteriors[0].offsets
        mean, spread = draws["nuts"].mean((0, 1)), draws["nuts"].std((0, 1))
        rows.append(
            {
                "fit": method,
                "CPU seconds": time.process_time() - start,
                "largest error of a mean, in sd": np.abs(
                    (draws[method].mean((0, 1)) - mean) / spread
                ).max(),
                "median sd / NUTS's": np.median(draws[method].std((0, 1)) / spread),
                "doubts": " ".join(fitted.doubts) or "none",
            }
        )
    print_table(rows)
    print(fleet.compare_levels(using("svi"), [4, 7]))


if __name__ == "__main__":
    main()
