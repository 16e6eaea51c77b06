"""Conformal quantiles, intervals, sets and p-values."""

from functools import partial

import numpy as np

from benchmarks.calibration.datasets import simulate, softmax
from benchmarks.speed.job import Job, peer

PLAIN = ("NumPy", "JAX")


def theirs(name, *arguments):
    from benchmarks import conformal_peers

    return partial(getattr(conformal_peers, name), *arguments)


class Quantile(Job):
    """Conformal quantile."""

    sizes = (470, "float64"), (1_000_000, "float32"), (1_000_000, "float64")
    targets = tuple((size, 1) for size in sizes[1:])
    memory_bound, grows = True, 0

    def data(self, rng, count, dtype):
        return (np.abs(rng.standard_t(4, count)).astype(dtype),)

    def jaxprob(self, scores):
        from jaxprob import conformal

        return lambda: conformal.quantile(scores)

    @peer()
    def numpy(self, scores):
        place = -(-9 * (len(scores) + 1) // 10) - 1
        return lambda: np.partition(scores, place)[place]


class WeightedQuantile(Job):
    """Weighted conformal quantiles, for 100 test weights."""

    sizes, interfaces, grows = ((830_000,),), PLAIN, 0

    def data(self, rng, count):
        return np.abs(rng.normal(size=count)), rng.lognormal(size=count), rng.lognormal(size=100)

    def jaxprob(self, scores, weights, own):
        from jaxprob import conformal

        return lambda: conformal.quantile(scores, weights=weights, test_weights=own)

    @peer()
    def numpy(self, scores, weights, own):
        return lambda: np.quantile(
            scores, 0.9 * (1 + own / weights.sum()), weights=weights, method="inverted_cdf"
        )


class Intervals(Job):
    """Split-conformal intervals, fitted and predicted on as many rows."""

    sizes, grows = ((930,), (1_170_000,)), 0

    def data(self, rng, count):
        return tuple(rng.normal(size=(3, count)))

    def answer(self, bounds):
        return float(np.mean(np.subtract(bounds[1], bounds[0])))

    def jaxprob(self, predictions, targets, new):
        from jaxprob import conformal

        return lambda: conformal.fit_intervals(predictions, targets).predict(new)

    @peer("conformal")
    def crepes(self, *data):
        return theirs("crepes_intervals", *data)

    @peer("conformal")
    def mapie(self, *data):
        return theirs("mapie_intervals", *data)


class GroupIntervals(Job):
    """Intervals in each group, rows x groups."""

    sizes, interfaces, answer = ((530_000, 7), (530_000, 90)), PLAIN, Intervals.answer

    def data(self, rng, count, num_groups):
        return *rng.normal(size=(3, count)), rng.integers(num_groups, size=count)

    def jaxprob(self, predictions, targets, new, groups):
        from jaxprob import conformal

        fit = partial(conformal.fit_intervals, groups=groups)
        return lambda: fit(predictions, targets).predict(new, groups=groups)

    @peer("conformal")
    def crepes(self, predictions, targets, new, groups):
        bins = {"bins": groups}
        return theirs("crepes_intervals", predictions, targets, new, bins, bins)


class QuantileIntervals(Job):
    """Conformalised quantile regression."""

    sizes, interfaces, answer = ((770_000,),), PLAIN, Intervals.answer

    def data(self, rng, count):
        centre, targets, new = rng.normal(size=(3, count))
        return centre - 1, centre + 1, targets, new - 1, new + 1

    def jaxprob(self, lower, upper, targets, *new):
        from jaxprob import conformal

        return lambda: conformal.fit_quantile_intervals(lower, upper, targets).predict(*new)

    @peer("conformal")
    def mapie(self, lower, upper, targets, *new):
        held, new = (np.array([a, b, (a + b) / 2]).T for a, b in ((lower, upper), new))
        return theirs("mapie_cqr", held, targets, new, True)


class Evaluation(QuantileIntervals):
    """Coverage, width and score of intervals."""

    sizes, answer = ((1_900_000,),), Job.answer

    def data(self, rng, count):
        return super().data(rng, count)[:3]

    def jaxprob(self, lower, upper, targets):
        from jaxprob import conformal

        def figures():
            report = conformal.evaluate_intervals(lower, upper, targets)
            return report.coverage.rate, report.width, report.interval_score

        return figures

    @peer("conformal")
    def mapie(self, lower, upper, targets):
        from mapie.metrics import regression

        bounds = np.stack([lower, upper], axis=1)[..., None]
        return lambda: (
            regression.regression_coverage_score(targets, bounds)[0],
            regression.regression_mean_width_score(bounds)[0],
            regression.regression_mwi_score(targets, bounds, 0.9),
        )


class CvPlus(Job):
    """CV+ with five folds, training x test rows."""

    sizes, interfaces, answer = ((3_700, 2_100),), PLAIN, Intervals.answer
    grows = 0

    def data(self, rng, count, num_test):
        x, targets, new = *rng.normal(size=(2, count)), rng.normal(size=num_test)
        # The model adds its mean residual in training to its one feature.
        folds = np.arange(count) * 5 // count
        offsets = np.array([(targets - x)[folds != fold].mean() for fold in range(5)])
        return x, targets, new, folds, x + offsets[folds], new[:, None] + offsets

    def jaxprob(self, x, targets, new, folds, out_of_fold, by_model):
        from jaxprob import conformal

        return lambda: conformal.fit_cv_plus(out_of_fold, targets, folds).predict(by_model)

    @peer("conformal")
    def mapie(self, x, targets, new, *predictions):
        return theirs("mapie_cv_plus", x, targets, new, 5)


class PValues(Job):
    """Conformal p-values, calibration x test rows."""

    sizes, interfaces, grows = ((41_000, 3_100),), PLAIN, 0

    def data(self, rng, count, num_test):
        return rng.normal(size=count), rng.normal(size=num_test)

    def jaxprob(self, scores, new):
        from jaxprob import conformal

        return lambda: conformal.p_values(scores, new)

    @peer("conformal")
    def crepes(self, *data):
        return theirs("crepes_p_values", *data)


class Aps(Job):
    """APS sets, fitted and predicted on as many rows."""

    sizes = (430, 7), (23_000, 13), (5_000, 1_000)
    targets = (((5_000, 1_000), 5),)
    score, tolerance = "aps", 0.1  # Each library draws its own shares of the true label's mass.

    def data(self, rng, count, num_classes):
        logits, labels = simulate(rng, (2 * count, num_classes), sharpness=1, spread=3)
        labels[:num_classes] = range(num_classes)  # MAPIE must see every class.
        return softmax(logits[:count]), labels[:count], softmax(logits[count:])

    def jaxprob(self, probs, labels, new):
        from jaxprob import conformal

        return lambda: conformal.fit_sets(probs, labels, score=self.score).predict(new)

    @peer("conformal")
    def mapie(self, *data):
        return theirs("mapie_sets", *data, self.score)


class Lac(Aps):
    """LAC sets, fitted and predicted on as many rows."""

    sizes, targets, interfaces = ((170_000, 13), (11_000, 530)), (), PLAIN
    score, tolerance = "lac", 0.01


class Replicates(Job):
    """Replicates under `vmap` of conformal intervals and their coverage, on 500 + 500 rows."""

    sizes, targets, interfaces = ((1_000,),), (((1_000,), 30),), PLAIN

    def data(self, rng, count):
        return tuple(rng.normal(size=(2, count, 1000)))

    def jaxprob(self, predictions, targets):
        import jax

        from jaxprob import conformal

        @jax.jit
        @jax.vmap
        def experiment(f, y):
            bounds = conformal.fit_intervals(f[:500], y[:500]).predict(f[500:])
            return conformal.evaluate_intervals(*bounds, y[500:]).coverage.rate

        return lambda: experiment(predictions, targets)

    @peer("conformal")
    def mapie(self, *data):
        return theirs("replicates", "mapie_intervals", *data, 500)


class CrepesReplicates(Replicates):
    """Replicates of conformal intervals, beside a loop over crepes."""

    targets, mapie, tolerance = (), None, 0.005  # crepes rounds one rank up.

    @peer("conformal")
    def crepes(self, *data):
        return theirs("replicates", "crepes_intervals", *data, 500)
