"""Does epistemic uncertainty rise away from the data and shrink with more? Is the noise found?"""

import sys

import jax
import numpy as np

from benchmarks.deep.networks import METHODS, fit, wave
from benchmarks.harness import print_table
from jaxprob import deep

INSIDE, OUTSIDE = np.linspace(-1.8, 1.8, 50), np.r_[np.linspace(-5, -4, 25), np.linspace(4, 5, 25)]


def measure(method, seed):
    key, row = jax.random.key(seed), []
    for count in (128, 2048):
        x, y = wave(count, seed)
        if method == "fit_regressor":
            fitted = deep.fit_regressor(key, x, y)
        else:
            fitted = fit(method, key, (1, 32, 32, 1), x, y, "gaussian")
        near, far = (fitted.predict(grid[:, None]) for grid in (INSIDE, OUTSIDE))
        error = (near.mean - np.sin(2 * INSIDE)) ** 2
        row += [near.epistemic, error, far.epistemic, near.aleatoric]
    return np.sqrt(np.mean(row, axis=1))


if __name__ == "__main__":
    names = [
        f"{figure}, {n}" for n in (128, 2048) for figure in ("inside", "error", "outside", "noise")
    ]
    rows = []
    for method in sys.argv[1:] or (*METHODS, "fit_regressor"):
        medians = np.median([measure(method, seed) for seed in range(3)], axis=0)
        rows.append(
            {"method": method} | {n: f"{m:.3f}" for n, m in zip(names, medians, strict=True)}
        )
    print_table(rows)
