"""Float32 against float64 on ten million rows: `python -m benchmarks.calibration.precision`."""

import jax
import numpy as np
from scipy.special import expit

from benchmarks.harness import print_table
from jaxprob import bootstrap, calibration, likelihood


def figures(odds, labels):
    probs = expit(odds)
    measures = [
        "log_loss",
        "brier_score",
        "ece",
        "max_calibration_error",
        "debiased_ece",
        "smooth_ece",
    ]
    found = {name: getattr(calibration, name)(probs, labels) for name in measures}
    found |= {
        "equal-mass ECE": calibration.ece(probs, labels, bins="mass"),
        "top-label ECE": calibration.ece(np.stack([1 - probs, probs], axis=1), labels),
        "temperature": calibration.fit_temperature(odds, labels).temperature,
        "Platt's slope": calibration.fit_platt(odds, labels).slope,
        "Gaussian CRPS": calibration.gaussian_crps(probs, 1, odds),
        "normal variance": likelihood.fit_normal(odds).variance,
        "bootstrap's lower end": bootstrap.interval(jax.random.key(0), probs, num_resamples=20).low,
    }
    return {name: float(value) for name, value in found.items()}


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    odds = 2 + rng.standard_normal(10**7, dtype=np.float32)
    odds[::2] = 2.2  # Equal terms make rounding drift one way.
    labels = rng.random(10**7) < expit(odds / 1.3)
    single = figures(odds, labels)
    with jax.enable_x64(True):
        double = figures(odds.astype(float), labels)
    print_table(
        [{"figure": n, "float64": v, "error": abs(single[n] - v)} for n, v in double.items()]
    )
