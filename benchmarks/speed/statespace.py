"""Hidden Markov models, Kalman filters and particle filters."""

import numpy as np

from benchmarks.speed.job import Job, peer

SHOCKS, NOISE, PRIOR = np.array([0.1, 1e-6]), 1.0, 10.0
MOVE = np.array([[1.0, 1.0], [0.0, 1.0]])


class KalmanLikelihood(Job):
    """Kalman likelihood, level and slope."""

    sizes = (1, 100), (37, 2311), (200, 8760)
    targets = (((200, 8760), 3),)
    grows, gaps = 0, 0.0

    def data(self, rng, *shape):
        level = rng.normal(0, SHOCKS[0] ** 0.5, shape).cumsum(1)
        seen = np.where(rng.random(shape) < self.gaps, np.nan, level + rng.normal(size=shape))
        return (seen.astype(np.float32),)

    def jaxprob(self, readings):
        from jaxprob.statespace import kalman

        model = kalman.local_trend(*SHOCKS, NOISE, initial_variance=PRIOR)
        return lambda: kalman.log_likelihood(model, readings)

    @peer("dynamax")
    def dynamax(self, readings):
        import jax
        import jax.numpy as jnp
        from dynamax.linear_gaussian_ssm.inference import lgssm_filter, make_lgssm_params

        arrays = np.zeros(2), PRIOR * np.eye(2), MOVE, np.diag(SHOCKS), np.eye(1, 2), [[NOISE]]
        params = make_lgssm_params(*map(jnp.asarray, arrays))
        readings = jnp.asarray(readings[..., None])
        score = jax.jit(jax.vmap(lambda p, y: lgssm_filter(p, y).marginal_loglik, (None, 0)))
        return lambda: score(params, readings)

    @peer("statespace")
    def statsmodels(self, readings):
        from statsmodels.tsa.statespace.structural import UnobservedComponents

        built = [UnobservedComponents(series.astype(float), "lltrend") for series in readings]
        for model in built:
            model.ssm.initialize_known(np.zeros(2), PRIOR * np.eye(2))
            model.loglikelihood_burn = 0
        return lambda: [model.loglike([NOISE, *SHOCKS]) for model in built]
