"""`fit_regressor`, with its defaults, on the 20 standard splits of four UCI sets."""

import sys

import jax
import numpy as np

from benchmarks.harness import DATA, print_table
from jaxprob import deep

# Deep ensemble (2017), tuned MC dropout (2018), and the best in the data's SOURCE.md.
PUBLISHED = {
    "concrete": (3.06, 2.93, 2.83),
    "energy": (1.38, 1.21, 0.53),
    "wine": (0.94, 0.93, 0.87),
    "yacht": (1.18, 1.25, 0.16),
}


def one_split(x, y, train, test, seed):
    prediction = deep.fit_regressor(jax.random.key(seed), x[train], y[train]).predict(x[test])
    nll = -np.asarray(prediction.log_prob(y[test]))
    low, high = prediction.interval(0.9)
    seen = set(map(tuple, x[train]))
    fresh = np.array([tuple(row) not in seen for row in x[test]])
    rmse = np.sqrt(np.mean((y[test] - prediction.mean) ** 2))
    return (
        nll.mean(),
        nll[fresh].mean(),
        rmse,
        np.mean((low <= y[test]) & (y[test] <= high)),
    )


def one_set(name):
    data = np.load(DATA / "uci_regression" / f"{name}.npz")
    splits = enumerate(zip(data["train_idx"], data["test_idx"], strict=True))
    runs = np.array([one_split(data["X"], data["y"].ravel(), *rows, seed) for seed, rows in splits])
    nll, fresh, rmse, coverage = runs.mean(axis=0)
    return {
        "set": name,
        "NLL": f"{nll:.3f} ± {runs[:, 0].std(ddof=1) / len(runs) ** 0.5:.3f}",
        **dict(zip(("ensemble", "dropout", "best published"), PUBLISHED[name], strict=True)),
        "NLL, unrepeated rows": f"{fresh:.3f}",
        "RMSE": f"{rmse:.3f}",
        "90% intervals cover": f"{coverage:.1%}",
    }


if __name__ == "__main__":
    print_table([one_set(name) for name in sys.argv[1:] or PUBLISHED])
