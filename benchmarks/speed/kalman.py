"""Kalman filters, smoothers and fits."""

import numpy as np

from benchmarks.speed.job import Job, peer

SHOCKS, NOISE, PRIOR = np.array([0.1, 1e-6]), 1.0, 10.0
MOVE = np.array([[1.0, 1.0], [0.0, 1.0]])
USUAL = 200, 8760


def trend():
    from jaxprob.statespace import kalman

    return kalman, kalman.local_trend(*SHOCKS, NOISE, initial_variance=PRIOR)


def with_dynamax(function, field, readings):
    import jax
    import jax.numpy as jnp
    from dynamax.linear_gaussian_ssm import inference

    arrays = np.zeros(2), PRIOR * np.eye(2), MOVE, np.diag(SHOCKS), np.eye(1, 2), [[NOISE]]
    params = inference.make_lgssm_params(*map(jnp.asarray, arrays))
    readings, one = jnp.asarray(readings[..., None]), getattr(inference, function)
    run = jax.jit(jax.vmap(lambda p, y: field(one(p, y)), (None, 0)))
    return lambda: run(params, readings)


def with_statsmodels(readings):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    built = [UnobservedComponents(series.astype(float), "lltrend") for series in readings]
    for model in built:
        model.ssm.initialize_known(np.zeros(2), PRIOR * np.eye(2))
        model.loglikelihood_burn = 0
        model.update([NOISE, *SHOCKS])
    return built


class Walks(Job):
    gaps = 0.0

    def data(self, rng, *shape):
        level = rng.normal(0, SHOCKS[0] ** 0.5, shape).cumsum(1)
        seen = np.where(rng.random(shape) < self.gaps, np.nan, level + rng.normal(size=shape))
        return (seen.astype(np.float32),)


class Likelihood(Walks):
    """Kalman likelihood, level and slope."""

    sizes = (1, 100), (1, 300_000), (37, 2311), USUAL
    targets = ((USUAL, 3),)
    grows = 0

    def jaxprob(self, readings):
        kalman, model = trend()
        return lambda: kalman.log_likelihood(model, readings)

    @peer("dynamax")
    def dynamax(self, readings):
        return with_dynamax("lgssm_filter", lambda found: found.marginal_loglik, readings)

    @peer("statespace")
    def statsmodels(self, readings):
        built = with_statsmodels(readings)
        return lambda: [model.ssm.loglike() for model in built]


class Gaps(Likelihood):
    """Kalman likelihood, 10% gaps."""

    sizes = (1, 100), USUAL
    targets = ((USUAL, 30),)
    gaps, dynamax = 0.1, None  # It gives NaN.


class Smoother(Walks):
    """Kalman smoother, means and covariances."""

    sizes = (1, 100), (1, 100_000), (130, 3000)
    grows = 0

    def answer(self, result):
        return float(np.mean(np.square(result[0])))

    def jaxprob(self, readings):
        kalman, model = trend()
        return lambda: ((found := kalman.smooth(model, readings)).means, found.covs)

    @peer("dynamax")
    def dynamax(self, readings):
        def moments(found):
            return found.smoothed_means, found.smoothed_covariances

        return with_dynamax("lgssm_smoother", moments, readings)

    @peer("statespace")
    def statsmodels(self, readings):
        built, moments = with_statsmodels(readings), 1 | 2  # The state and its covariance only.

        def smooth():
            found = [model.ssm.smooth(smoother_output=moments) for model in built]
            return [x.smoothed_state for x in found], [x.smoothed_state_cov for x in found]

        return smooth


class Fit(Walks):
    """Local level by maximum likelihood."""

    sizes = (1, 100), (1, 20_000)
    interfaces, tolerance = ("NumPy", "JAX"), 0.02

    def jaxprob(self, readings):
        from jaxprob.statespace import kalman

        return lambda: kalman.fit_local_level(readings).model.emission_cov

    @peer("statespace")
    def statsmodels(self, readings):
        from statsmodels.tsa.statespace.structural import UnobservedComponents

        model = UnobservedComponents(readings[0].astype(float), "llevel")
        return lambda: model.fit(disp=False, return_params=True)[0]
