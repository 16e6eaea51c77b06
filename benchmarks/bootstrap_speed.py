"""The bootstrap beside SciPy's: `python -m benchmarks.bootstrap_speed`."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from benchmarks.harness import best_time, print_table
from jaxprob import bootstrap

JOBS = [
    ("mean", 10_000, 10_000, "percentile"),
    ("mean", 10_000, 10_000, "bca"),
    ("mean", 200, 10_000, "bca"),
    ("mean", 1_000_000, 200, "percentile"),
    ("std", 2_000, 10_000, "bca"),
    ("median", 500, 10_000, "bca"),
]


def row(name, count, num_resamples, method):
    data, key = np.random.default_rng(0).lognormal(size=count), jax.random.key(0)

    def ours():
        found = bootstrap.interval(
            key, data, getattr(jnp, name), 0.95, num_resamples, method=method
        )
        return jax.block_until_ready(found)

    def scipys():
        options = {"n_resamples": num_resamples, "method": method, "batch": max(1, 10**6 // count)}
        return stats.bootstrap((data,), getattr(np, name), **options)

    (first, warm), peer = best_time(ours, 3), min(best_time(scipys, 1))
    return {
        "job": f"{name}, {count:,} rows x {num_resamples:,}, {method}",
        "first call, ms": round(1000 * first),
        "warm, ms": 1000 * warm,
        "SciPy, ms": round(1000 * peer),
        "against SciPy": f"{peer / warm:.1f}x",
    }


if __name__ == "__main__":
    print_table([row(*job) for job in JOBS])
