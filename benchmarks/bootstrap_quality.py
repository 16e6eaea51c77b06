"""Coverage of 95% intervals by simulation: `python -m benchmarks.bootstrap_quality`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy import signal

from benchmarks.harness import print_table
from jaxprob import bootstrap

RUNS = 2000


def paired(key, both, **options):
    return bootstrap.difference(key, both[:, 0], both[:, 1], **options)


def cases(rng):
    """Each has a name, a sample for every run, the truth and the interval to try."""

    def normal(*shape):
        return rng.normal(size=(RUNS, *shape))

    def passes(count, rate):
        return (rng.random((RUNS, count)) < rate).astype(float)

    interval, with_options = bootstrap.interval, partial(partial, bootstrap.interval)
    yield "normal mean, n = 20", normal(20), 0, interval
    yield "normal mean, n = 100", normal(100), 0, interval
    yield "lognormal mean, n = 100", np.exp(normal(100)), np.exp(0.5), interval
    yield "normal deviation, n = 100", normal(100), 1, with_options(statistic=jnp.std)
    yield "pass rate 0.98, n = 50", passes(50, 0.98), 0.98, interval
    yield "pass rate 0.7, n = 200", passes(200, 0.7), 0.7, interval
    yield "paired means, n = 100", normal(100, 2) + 3 * normal(100, 1), 0, paired
    both = np.stack([passes(100, 0.99), passes(100, 0.98)], axis=2)
    yield "paired pass rates 0.99 and 0.98, n = 100", both, 0.01, paired
    strata = np.arange(100) % 10
    yield "10 strata of 10", strata + normal(100), 4.5, with_options(strata=strata)
    for name, clusters in {
        "10 clusters of 10": np.arange(100) // 10,
        "30 clusters of 1 to 15": np.repeat(np.arange(30), 1 + np.arange(30) % 15),
    }.items():
        noisy = normal(30)[:, clusters] + normal(len(clusters))
        yield name, noisy, 0, with_options(clusters=clusters)
    series = signal.lfilter([1], [1, -0.5], normal(400))
    yield "AR(1) at 0.5, n = 400, blocks of 20", series, 0, with_options(block_length=20)


def coverage(samples, truth, interval, method):
    def covers(run):
        found = interval(*run, num_resamples=2000, method=method)
        return (found.low <= truth + 1e-6) & (truth - 1e-6 <= found.high)

    keys = jax.random.split(jax.random.key(0), RUNS)
    return f"{jax.jit(partial(jax.lax.map, covers))((keys, samples)).mean():.1%}"


if __name__ == "__main__":
    print_table(
        [
            {"case": name} | {m: coverage(*case, m) for m in ("bca", "percentile", "basic")}
            for name, *case in cases(np.random.default_rng(0))
        ]
    )
