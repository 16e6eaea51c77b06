"""Bootstrap and binomial intervals."""

import numpy as np

from benchmarks.speed.job import Job, peer


class Mean(Job):
    """Bootstrap of a mean, rows x resamples."""

    sizes = (170, 10_000), (10_000, 10_000)
    targets = (((10_000, 10_000), 3),)
    grows, tolerance, statistic = 0, 0.05, "mean"

    def data(self, rng, count, num_resamples):
        return rng.gamma(4, size=count), num_resamples

    def jaxprob(self, values, num_resamples):
        import jax

        from jaxprob import bootstrap

        key, statistic = jax.random.key(0), getattr(jax.numpy, self.statistic)

        def ends():
            found = bootstrap.interval(key, values, statistic, num_resamples=num_resamples)
            return found.low, found.high

        return ends

    def answer(self, result):
        return float(result[1] - result[0])

    @peer()
    def scipy(self, values, num_resamples):
        from scipy import stats

        # Ours is BCa. SciPy's BCa adds a jackknife, so it is given the quicker percentiles.
        options = {"n_resamples": num_resamples, "method": "percentile", "rng": 0}
        statistic, batch = getattr(np, self.statistic), max(1, 2**17 // len(values))
        return lambda: (
            stats.bootstrap((values,), statistic, batch=batch, **options).confidence_interval
        )


class Median(Mean):
    """Bootstrap of a median, rows x resamples."""

    sizes, targets, interfaces = ((1_300, 10_000),), (), ("NumPy", "JAX")
    grows, tolerance, statistic = None, 0.15, "median"


def correlation(pair, xp):
    a, b = (column - column.mean(axis=-1, keepdims=True) for column in pair)
    return (a * b).sum(axis=-1) / xp.sqrt((a * a).sum(axis=-1) * (b * b).sum(axis=-1))


class Correlation(Job):
    """Bootstrap of your own statistic, a correlation."""

    sizes, interfaces, tolerance = ((2_900, 5_000),), ("NumPy", "JAX"), 0.06
    answer = Mean.answer

    def data(self, rng, count, num_resamples):
        a = rng.normal(size=count)
        return a, a + rng.normal(size=count), num_resamples

    def jaxprob(self, a, b, num_resamples):
        import jax

        from jaxprob import bootstrap

        key = jax.random.key(0)

        def statistic(pair):
            return correlation(pair, jax.numpy)

        def ends():
            found = bootstrap.interval(key, (a, b), statistic, num_resamples=num_resamples)
            return found.low, found.high

        return ends

    @peer()
    def scipy(self, a, b, num_resamples):
        from scipy import stats

        def statistic(*pair, axis):
            return correlation(pair, np)

        options = {"n_resamples": num_resamples, "method": "percentile", "paired": True, "rng": 0}
        return lambda: stats.bootstrap((a, b), statistic, batch=32, **options).confidence_interval


class Proportions(Job):
    """Exact binomial intervals."""

    sizes = (1,), (37_000,)
    grows = 0

    def data(self, rng, count):
        trials = rng.integers(5, 3000, count)
        return rng.binomial(trials, rng.beta(1, 3, count)), trials

    def jaxprob(self, successes, trials):
        from jaxprob import bootstrap

        return lambda: bootstrap.proportion_interval(successes, trials)

    def answer(self, result):
        return float(np.nanmean(np.subtract(result[1], np.nan_to_num(result[0]))))

    @peer()
    def scipy(self, hits, trials):
        from scipy.special import betaincinv

        misses = trials - hits
        return lambda: (betaincinv(hits, misses + 1, 0.025), betaincinv(hits + 1, misses, 0.975))
