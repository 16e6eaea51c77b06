"""`fit_regressor` beyond its training rows, on four UCI sets.

Each split holds out the fifth of the rows that is furthest in one direction, and trains on the
rest.
"""

import sys

import jax
import numpy as np

from benchmarks.deep.uci import PUBLISHED
from benchmarks.harness import DATA, print_table
from jaxprob import deep

HELD_OUT = 0.2


def directions(x):
    """Both ends of each column and of the first principal axis, and the outer shell."""
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    axis = z @ np.linalg.svd(z, full_matrices=False).Vh[0]
    return {
        "a column's end": [*z.T, *-z.T],
        "the main axis's end": [axis, -axis],
        "far from the centre": [np.linalg.norm(z, axis=1)],
    }


def one_split(x, y, position):
    edge = np.quantile(position, 1 - HELD_OUT)
    test = position > edge if (position > edge).any() else position == edge
    prediction = deep.fit_regressor(jax.random.key(0), x[~test], y[~test]).predict(x[test])
    low, high = prediction.interval(0.9)
    return np.mean((low <= y[test]) & (y[test] <= high)), -np.mean(prediction.log_prob(y[test]))


def one_set(name):
    data = np.load(DATA / "uci_regression" / f"{name}.npz")
    x, y = data["X"], data["y"].ravel()
    for kind, positions in directions(x).items():
        runs = np.array([one_split(x, y, position) for position in positions])
        covers, nll = runs.mean(axis=0)
        yield {
            "set": name,
            "held out": kind,
            "splits": len(runs),
            "90% band covers": f"{covers:.0%}",
            "worst split": f"{runs[:, 0].min():.0%}",
            "NLL": f"{nll:.2f}",
        }


if __name__ == "__main__":
    print_table([row for name in sys.argv[1:] or PUBLISHED for row in one_set(name)])
