"""Closed-form models, and SVI."""

import numpy as np

from benchmarks.speed.job import Job, peer


class Regression(Job):
    """Bayesian linear regression, fit and predict: rows x features."""

    sizes, grows = ((100, 5), (60_000, 40)), 0

    def data(self, rng, *shape):
        x = rng.standard_normal(shape, np.float32)
        return x, (x.sum(1) + rng.normal(size=len(x))).astype(np.float32)

    def answer(self, result):
        return float(np.std(result[0]))

    def jaxprob(self, x, y):
        from jaxprob import models

        return lambda: ((new := models.fit_linear_regression(x, y).predict(x)).mean, new.variance)

    @peer()
    def scikit_learn(self, x, y):
        from sklearn.linear_model import BayesianRidge

        return lambda: BayesianRidge().fit(x, y).predict(x, return_std=True)


class KaplanMeier(Job):
    """Kaplan-Meier curve."""

    sizes, interfaces, grows = ((100,), (300_000,)), ("NumPy",), 0

    def data(self, rng, rows):
        return rng.exponential(size=rows), rng.random(rows) < 0.7

    def jaxprob(self, stop, failed):
        from jaxprob import models

        return lambda: models.kaplan_meier(stop, failed).predict([1.0])

    @peer("statespace")
    def statsmodels(self, stop, failed):
        from statsmodels.duration.survfunc import SurvfuncRight

        def curve():
            fitted = SurvfuncRight(stop, failed)
            return fitted.surv_prob[np.searchsorted(fitted.surv_times, 1.0) - 1]

        return curve


def logistic(x, y):
    from numpyro import distributions, sample

    slope = sample("slope", distributions.Normal().expand([x.shape[1]]).to_event())
    sample("y", distributions.Bernoulli(logits=x @ slope), obs=y)


class Svi(Job):
    """SVI with a full normal, logistic regression: rows x features.

    jaxprob stops by its own rule. NumPyro takes about the fewest steps that give the same widths.
    """

    sizes, interfaces, tolerance = ((500, 5), (40_000, 12)), ("NumPy",), 0.1
    STEPS = 1500

    def data(self, rng, *shape):
        x = rng.standard_normal(shape, np.float32)
        return x, (x @ rng.normal(0, 0.5, shape[1]) > rng.logistic(size=len(x))).astype(np.int32)

    def answer(self, draws):
        return float(np.std(np.reshape(np.asarray(draws), (1000, -1)), axis=0).mean())

    def jaxprob(self, x, y):
        from jaxprob import inference

        options = {"method": "svi", "log_likelihood": False, "quiet": True}
        return lambda: inference.fit(logistic, x, y, **options).posterior["slope"]

    @peer()
    def numpyro(self, x, y):
        import jax
        import optax
        from numpyro.infer import SVI, Trace_ELBO, autoguide

        @jax.jit
        def fit(key, x, y):
            guide = autoguide.AutoMultivariateNormal(logistic)
            adam = optax.adam(optax.cosine_decay_schedule(0.05, self.STEPS), b2=0.99)
            svi = SVI(logistic, guide, adam, Trace_ELBO())
            params = svi.run(key, self.STEPS, x, y, progress_bar=False).params
            return guide.sample_posterior(key, params, sample_shape=(1000,))["slope"]

        return lambda: fit(jax.random.key(0), x, y)
