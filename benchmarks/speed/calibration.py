"""Measures of calibration, and repairs."""

import numpy as np

from benchmarks.calibration.datasets import simulate, softmax
from benchmarks.speed.job import Job, peer

PLAIN = ("NumPy", "JAX")


def ours(name):
    from jaxprob import calibration

    return getattr(calibration, name)


class Ece(Job):
    """Top-label ECE."""

    sizes = (310, 7), (25_000, 1_000)
    targets = (((25_000, 1_000), (1, 5)),)
    memory_bound = True

    def data(self, rng, *shape):
        logits, labels = simulate(rng, shape, spread=3)
        return softmax(logits), labels

    def jaxprob(self, probs, labels):
        ece = ours("ece")
        return lambda: ece(probs, labels)

    @peer("calibration")
    def netcal(self, probs, labels):
        from netcal.metrics import ECE

        return lambda: ECE(15).measure(probs, labels)

    @peer("calibration")
    def torchmetrics(self, probs, labels):
        import torch
        from torchmetrics.functional.classification import multiclass_calibration_error

        arguments = torch.from_numpy(probs), torch.from_numpy(labels), probs.shape[1]
        return lambda: multiclass_calibration_error(*arguments)


class EventMeasure(Job):
    sizes, interfaces = (), PLAIN

    def data(self, rng, count):
        logits, labels = simulate(rng, (count, 2))
        return softmax(logits.astype(float))[:, 1].copy(), labels

    def jaxprob(self, probs, labels):
        measure = ours(self.function)
        return lambda: measure(probs, labels)


class LogLoss(EventMeasure):
    """Log loss of an event."""

    sizes, function = ((730_000,),), "log_loss"

    @peer()
    def sklearn(self, probs, labels):
        from sklearn import metrics

        return lambda: metrics.log_loss(labels, probs)


class Brier(EventMeasure):
    """Brier score of an event."""

    sizes, function = ((730_000,),), "brier_score"

    @peer()
    def sklearn(self, probs, labels):
        from sklearn import metrics

        return lambda: metrics.brier_score_loss(labels, probs)


class SmoothEce(EventMeasure):
    """Smooth ECE."""

    # relplot does not reflect what lies on its grid's two ends, so the answers differ.
    sizes, function, tolerance = ((310_000,),), "smooth_ece", 0.1

    @peer("calibration")
    def relplot(self, probs, labels):
        import relplot

        return lambda: relplot.smECE(probs, labels)


class Curve(EventMeasure):
    """Reliability curve, bins of equal width."""

    sizes, grows = ((1_130_000,),), 0
    bins, strategy = "width", "uniform"

    def jaxprob(self, probs, labels):
        curve = ours("reliability_curve")
        return lambda: curve(probs, labels, bins=self.bins).frequencies

    @peer()
    def sklearn(self, probs, labels):
        from sklearn.calibration import calibration_curve

        return lambda: calibration_curve(labels, probs, n_bins=15, strategy=self.strategy)[0]


class MassCurve(Curve):
    """Reliability curve, bins of equal mass."""

    grows, bins, strategy = None, "mass", "quantile"


class Repair(Job):
    """Fit, and predict 200 rows. The answer is the mean probability of their top class."""

    interfaces = PLAIN

    def data(self, rng, count, num_classes=2):
        logits, labels = simulate(rng, (count + 200, num_classes), spread=1.5)
        return logits[200:], labels[200:], logits[:200]

    def answer(self, probs):
        probs = np.asarray(probs)
        return float(
            (probs.max(axis=1) if probs.ndim == 2 else np.maximum(probs, 1 - probs)).mean()
        )

    def jaxprob(self, logits, labels, new):
        fit = ours(self.function)
        return lambda: fit(logits, labels).predict(new)


class SklearnRepair(Repair):
    @peer()
    def sklearn(self, logits, labels, new):
        from benchmarks.calibration.peers import fit_sklearn

        return lambda: fit_sklearn(self.method, logits, labels).predict_proba(new)


class Temperature(SklearnRepair):
    """Temperature scaling."""

    sizes = (310, 7), (25_000, 1_000)
    targets = (((25_000, 1_000), 6),)
    interfaces, function, method = Job.interfaces, "fit_temperature", "temperature"

    @peer("calibration")
    def probmetrics(self, logits, labels, new):
        from probmetrics.calibrators import get_calibrator

        probs, new = softmax(logits), softmax(new)
        return lambda: get_calibrator("temp-scaling").fit(probs, labels).predict_proba(new)


class Platt(SklearnRepair):
    """Platt scaling."""

    sizes, function, method = ((270_000,),), "fit_platt", "sigmoid"


class Isotonic(SklearnRepair):
    """Isotonic regression."""

    sizes, grows = ((2_300,), (430_000,)), 0
    function, method, tolerance = "fit_isotonic", "isotonic", 0.01

    @peer()
    def sklearn(self, logits, labels, new):
        from sklearn.isotonic import IsotonicRegression

        odds, new = logits[:, 1] - logits[:, 0], new[:, 1] - new[:, 0]
        return lambda: IsotonicRegression(out_of_bounds="clip").fit(odds, labels).predict(new)


class Beta(Repair):
    """Beta calibration."""

    sizes, function, tolerance = ((47_000,),), "fit_beta", 0.01

    @peer("calibration")
    def netcal(self, logits, labels, new):
        from netcal.scaling import BetaCalibration

        probs, new = (softmax(scores.astype(float))[:, 1] for scores in (logits, new))
        return lambda: BetaCalibration().fit(probs, labels).transform(new)


class Histogram(Repair):
    """Histogram binning."""

    sizes, tolerance = ((430_000,),), 0.01

    def jaxprob(self, logits, labels, new):
        fit = ours("fit_histogram")
        return lambda: fit(logits, labels, bins="width").predict(new)

    @peer("calibration")
    def netcal(self, logits, labels, new):
        from netcal.binning import HistogramBinning

        probs, new = (softmax(scores.astype(float))[:, 1] for scores in (logits, new))
        return lambda: HistogramBinning(15).fit(probs, labels).transform(new)


class Vector(Repair):
    """Vector scaling."""

    sizes, function, tolerance = ((9_000, 23),), "fit_vector", 0.01

    @peer("calibration")
    def netcal(self, logits, labels, new):
        from netcal.scaling import LogisticCalibration

        probs, new = softmax(logits.astype(float)), softmax(new.astype(float))
        return lambda: LogisticCalibration().fit(probs, labels).transform(new)


class Choice(Repair):
    """Choosing a repair by five-fold cross-validation."""

    sizes, function, tolerance = ((3_100, 2), (7_300, 11)), "fit", 0.02

    @peer()
    def sklearn(self, logits, labels, new):
        from sklearn.model_selection import StratifiedKFold

        from benchmarks.calibration.peers import fit_sklearn

        def held_out_loss(method):
            total = 0
            for train, test in StratifiedKFold(5).split(logits, labels):
                fitted = fit_sklearn(method, logits[train], labels[train])
                own = fitted.predict_proba(logits[test])[np.arange(len(test)), labels[test]]
                total -= np.log(own.clip(1e-12)).sum()
            return total

        def choose():
            method = min(("temperature", "sigmoid", "isotonic"), key=held_out_loss)
            return fit_sklearn(method, logits, labels).predict_proba(new)

        return choose


class Replicates(Job):
    """Replicates under `vmap` of a temperature fit and its ECE, on 500 + 500 rows x 5."""

    sizes, targets, interfaces = ((1_000,),), (((1_000,), 30),), PLAIN
    tolerance = 0.01

    def data(self, rng, count):
        return simulate(rng, (count, 1000, 5))

    def jaxprob(self, logits, labels):
        import jax

        from jaxprob import calibration

        @jax.jit
        @jax.vmap
        def experiment(logits, labels):
            fitted = calibration.fit_temperature(logits[:500], labels[:500])
            return calibration.ece(fitted.predict(logits[500:]), labels[500:])

        return lambda: experiment(logits, labels)

    @peer("calibration")
    def sklearn(self, logits, labels):
        from netcal.metrics import ECE

        from benchmarks.calibration.peers import fit_sklearn

        def experiment(logits, labels):
            fitted = fit_sklearn("temperature", logits[:500], labels[:500])
            return ECE(15).measure(fitted.predict_proba(logits[500:]), labels[500:])

        return lambda: list(map(experiment, logits, labels))
