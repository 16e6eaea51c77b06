"""Conformal prediction beside NumPy, MAPIE and crepes, from NumPy input with checks included.

Give words, such as `quantile` or `APS`, to run only the jobs whose names hold one.
"""

import sys
from functools import partial

import jax
import numpy as np
from scipy.special import softmax

from benchmarks.conformal_peers import GivenColumn, ask
from benchmarks.harness import best_time, print_table
from jaxprob import conformal


def quantile_jobs(rng):
    draws = {
        "half-normal": np.abs(rng.normal(size=10**6)),
        "log-normal": np.exp(3 * rng.normal(size=10**6)),
        "tied": rng.poisson(5, 10**6),
    }
    for name, values in draws.items():
        for dtype in ("float32", "float64"):
            scores = values.astype(dtype)
            ours = partial(conformal.quantile, scores)
            yield (
                f"quantile, 1,000,000 {name}, {dtype}",
                ours,
                partial(np.partition, scores, 900_000),
            )


def set_jobs(rng):
    def ours(probs, labels, test_probs, score, key=None):
        return conformal.fit_sets(probs, labels, score=score, key=key).predict(test_probs)

    for size, classes in [(5000, 1000), (20_000, 10)]:
        labels = np.arange(2 * size) % classes
        logits = 3 * rng.normal(size=(2 * size, classes)) + 9 * np.eye(classes)[labels]
        probs = softmax(logits, axis=1).astype(np.float32)
        data = probs[:size], labels[:size], probs[size:]
        shape = f"{size:,} + {size:,} x {classes:,}"
        yield f"APS, {shape}", partial(ours, *data, "aps"), [("mapie_sets", *data, "aps")]
        # MAPIE's RAPS needs ten calibration points for each class.
        score = "raps" if size >= 10 * classes else "aps"
        yield (
            f"{score.upper()} randomised, {shape}",
            partial(ours, *data, score, jax.random.key(0)),
            [("mapie_sets", *data, score, "randomized")],
        )
        yield f"LAC, {shape}", partial(ours, *data, "lac"), [("mapie_sets", *data, "lac")]


def regression_jobs(rng):
    def intervals(f, y, test_f, groups=None):
        return conformal.fit_intervals(f, y, groups=groups).predict(test_f, groups=groups)

    for size in (1000, 10**6):
        data = tuple(rng.normal(size=(3, size)))
        peers = [("mapie_intervals", *data), ("crepes_intervals", *data)]
        yield f"intervals, {size:,} + {size:,}", partial(intervals, *data), peers
    bins = {"bins": rng.integers(10, size=10**6)}
    yield (
        "intervals in 10 groups, 1,000,000 + 1,000,000",
        partial(intervals, *data, bins["bins"]),
        [("crepes_intervals", *data, bins, bins)],
    )
    scores = tuple(rng.normal(size=(2, 20_000)))
    ours = partial(conformal.p_values, *scores)
    yield "p-values, 20,000 + 20,000", ours, [("crepes_p_values", *scores)]
    data = tuple(rng.normal(size=(3, 3000)))
    yield "CV+, 3,000 x 3,000, 5 folds", partial(cv_plus, *data, 5), [("mapie_cv_plus", *data, 5)]


def cv_plus(x, targets, test_x, num_folds):
    folds = np.arange(len(x)) * num_folds // len(x)
    held_out = [folds == fold for fold in range(num_folds)]
    models = [GivenColumn(learn=True).fit(x[~out, None], targets[~out]) for out in held_out]
    offsets = np.array([model.offset_ for model in models])
    fitted = conformal.fit_cv_plus(x + offsets[folds], targets, folds)
    return fitted.predict(test_x[:, None] + offsets)


def replicate_jobs(rng):
    def experiment(f, y):
        bounds = conformal.fit_intervals(f[:500], y[:500]).predict(f[500:])
        return conformal.evaluate_intervals(*bounds, y[500:]).coverage.rate

    data = tuple(rng.normal(size=(2, 1000, 1000)))
    ours, name = partial(jax.jit(jax.vmap(experiment)), *data), "1,000 replicates of 500 + 500"
    for peer in ("mapie_intervals", "crepes_intervals"):
        yield name, ours, [("replicates", peer, *data, 500)]


def main(words):
    rows = []
    for jobs in (quantile_jobs, set_jobs, regression_jobs, replicate_jobs):
        for name, ours, peers in jobs(np.random.default_rng(0)):
            if words and not any(word in name for word in words):
                continue
            repeats = 50 if callable(peers) else 5
            first, warm = best_time(lambda ours=ours: jax.block_until_ready(ours()), repeats)
            if callable(peers):
                seconds, peer = best_time(peers, repeats)[1], "np.partition"
            else:
                labels = [job[job[0] == "replicates"].split("_")[0] for job in peers]
                seconds, peer = min(zip(ask(peers, repeats=2), labels, strict=True))
            times = {"first ms": 1e3 * first, "warm ms": 1e3 * warm, "peer ms": 1e3 * seconds}
            rows.append({"job": name, "peer": peer, **times, "speed-up": seconds / warm})
    print_table(rows)


if __name__ == "__main__":
    main(sys.argv[1:])
