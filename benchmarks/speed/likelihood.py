"""Log likelihoods, losses and maximum-likelihood fits."""

import numpy as np

from benchmarks.calibration.datasets import simulate
from benchmarks.speed.job import Job, peer


class Normal(Job):
    """Normal log likelihood."""

    sizes = (173,), (1_370_000,)
    memory_bound, grows = True, 0

    def data(self, rng, count):
        return (rng.normal(1, 2, count),)

    def jaxprob(self, values):
        from jaxprob import likelihood

        return lambda: likelihood.normal(values, 1.0, 2.0)

    @peer()
    def scipy(self, values):
        from scipy import stats

        return lambda: stats.norm.logpdf(values, 1, 2).sum()


class Poisson(Job):
    """Poisson log likelihood."""

    sizes, interfaces = ((870_000,),), ("NumPy", "JAX")

    def data(self, rng, count):
        rates = rng.lognormal(2, 1, count)
        return rng.poisson(rates), rates

    def jaxprob(self, counts, rates):
        from jaxprob import likelihood

        return lambda: likelihood.poisson(counts, rates)

    @peer()
    def scipy(self, counts, rates):
        from scipy import stats

        return lambda: stats.poisson.logpmf(counts, rates).sum()


class CrossEntropy(Job):
    """Cross-entropy of logits."""

    sizes, interfaces = ((43_000, 370),), ("NumPy", "JAX")

    def data(self, rng, *shape):
        return simulate(rng, shape)

    def jaxprob(self, logits, labels):
        from jaxprob import likelihood

        return lambda: likelihood.cross_entropy(logits, labels)

    @peer("calibration")
    def pytorch(self, logits, labels):
        import torch

        tensors = torch.from_numpy(logits), torch.from_numpy(labels)
        return lambda: torch.nn.functional.cross_entropy(*tensors)


class LaplaceFit(Job):
    """Laplace fit: a median and a scale."""

    sizes, interfaces = ((2_300_000,),), ("NumPy", "JAX")

    def data(self, rng, count):
        return (rng.laplace(3, 2, count),)

    def jaxprob(self, values):
        from jaxprob import likelihood

        return lambda: likelihood.fit_laplace(values).scale

    @peer()
    def scipy(self, values):
        from scipy import stats

        return lambda: stats.laplace.fit(values)[1]


class NormalFit(LaplaceFit):
    """Normal fit: a mean and a variance."""

    sizes = ((6_100_000,),)

    def jaxprob(self, values):
        from jaxprob import likelihood

        return lambda: likelihood.fit_normal(values).variance

    @peer()
    def scipy(self, values):
        from scipy import stats

        return lambda: stats.norm.fit(values)[1] ** 2


def logistic(coefficients, data):
    import jax

    features, labels = data
    return jax.nn.log_sigmoid((2 * labels - 1) * (features @ coefficients))


class LogisticFit(Job):
    """Logistic regression with standard errors."""

    sizes = (230, 3), (71_000, 13)
    grows = 0

    def data(self, rng, count, width):
        x = rng.normal(size=(count, width))
        return x, (rng.logistic(size=count) < x @ rng.normal(0, 0.5, width)).astype(int)

    def jaxprob(self, x, y):
        from jaxprob import likelihood

        return lambda: likelihood.fit(logistic, np.zeros(x.shape[1]), (x, y)).std_errors

    @peer()
    def sklearn(self, x, y):
        from sklearn.linear_model import LogisticRegression

        def errors():
            model = LogisticRegression(alpha=0, fit_intercept=False, solver="newton-cholesky")
            variances = model.fit(x, y).predict_proba(x).prod(axis=1)
            return np.diag(np.linalg.inv(x.T * variances @ x)) ** 0.5

        return errors

    @peer("statespace")
    def statsmodels(self, x, y):
        from statsmodels.discrete.discrete_model import Logit

        return lambda: Logit(y, x, check_rank=False).fit(disp=False).bse
