"""Likelihoods and fits beside their peers: `python -m benchmarks.likelihood_speed`."""

import jax
import numpy as np
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

from benchmarks.harness import best_time, print_table
from jaxprob import likelihood


def logistic(coefficients, data):
    features, labels = data
    return jax.nn.log_sigmoid((2 * labels - 1) * (features @ coefficients))


def row(job, ours, peer_name, peer):
    (first, warm), theirs = best_time(lambda: jax.block_until_ready(ours())), best_time(peer)[1]
    times = {"first call, ms": round(1000 * first), "warm, ms": 1000 * warm}
    return {
        "job": job,
        **times,
        "peer, ms": f"{peer_name} {1000 * theirs:.0f}",
        "ratio": f"{theirs / warm:.1f}x",
    }


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    values, counts, x = rng.normal(size=10**6), rng.poisson(9, 10**6), rng.normal(size=(10**5, 10))
    y = (rng.random(10**5) < special.expit(x @ rng.normal(size=10))).astype(int)

    def peer_fit():
        model = LogisticRegression(alpha=0, fit_intercept=False).fit(x, y)
        return np.linalg.inv(x.T * model.predict_proba(x).prod(axis=1) @ x)

    jobs = [
        (
            "normal, a million rows",
            lambda: likelihood.normal(values, 0, 2),
            "SciPy",
            lambda: stats.norm.logpdf(values, 0, 2).sum(),
        ),
        (
            "Poisson, a million rows",
            lambda: likelihood.poisson(counts, 9),
            "SciPy",
            lambda: stats.poisson.logpmf(counts, 9).sum(),
        ),
        (
            "logistic fit with errors, 100,000 x 10",
            lambda: likelihood.fit(logistic, np.zeros(10), (x, y)),
            "scikit-learn",
            peer_fit,
        ),
    ]
    print_table([row(*job) for job in jobs])
