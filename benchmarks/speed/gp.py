"""Gaussian processes with a Matern 5/2 kernel and a length scale for each column, in float64."""

import numpy as np

from benchmarks.speed.job import Job, peer

NOISE = 0.01


def observed(rng, count, width):
    x = rng.random((count, width))
    signal = np.sin(x @ rng.normal(0, 3, width)) + np.cos(4 * x[:, 0])
    return x, signal + NOISE**0.5 * rng.normal(size=count)


def tinygp_model(lengths, variance, noise, x):
    import tinygp

    shape = tinygp.kernels.Matern52(distance=tinygp.kernels.distance.L2Distance())
    return tinygp.GaussianProcess(
        variance * tinygp.transforms.Linear(1 / lengths, shape), x, diag=noise
    )


class Predict(Job):
    """GP conditioning and prediction, rows x columns x test rows."""

    sizes = (43, 2, 100), (1_300, 5, 1_700)
    grows = 2

    def data(self, rng, count, width, num_test):
        return *observed(rng, count, width), rng.random((num_test, width))

    def jaxprob(self, x, y, new):
        from jaxprob import gp

        kernel = gp.Matern(np.full(x.shape[1], 0.7))
        return lambda: gp.condition(kernel, x, y, noise_variance=NOISE).predict(new).latent_variance

    @peer()
    def sklearn(self, x, y, new):
        from sklearn.gaussian_process import GaussianProcessRegressor, kernels

        kernel = kernels.Matern(np.full(x.shape[1], 0.7), nu=2.5)
        model = GaussianProcessRegressor(kernel, alpha=NOISE, optimizer=None)
        return lambda: model.fit(x, y).predict(new, return_std=True)[1] ** 2

    @peer("tinygp")
    def tinygp(self, x, y, new):
        import jax

        jax.config.update("jax_enable_x64", True)

        @jax.jit
        def predict(x, y, new):
            model = tinygp_model(np.full(x.shape[1], 0.7), 1.0, NOISE, x)
            return model.predict(y, new, return_var=True)

        return lambda: predict(x, y, new)[1]


class Sample(Job):
    """Exact posterior draws from a GP, rows x test rows x draws."""

    sizes, interfaces, tolerance = ((310, 870, 200),), ("NumPy", "JAX"), 0.15

    def data(self, rng, count, num_test, num_samples):
        return *observed(rng, count, 3), rng.random((num_test, 3)), num_samples

    def answer(self, draws):
        return float(np.var(np.asarray(draws), axis=0).mean())

    def jaxprob(self, x, y, new, num_samples):
        import jax

        from jaxprob import gp

        key, kernel = jax.random.key(0), gp.Matern(0.4)
        return lambda: gp.condition(kernel, x, y, noise_variance=NOISE).sample(
            key, new, num_samples
        )

    @peer("tinygp")
    def tinygp(self, x, y, new, num_samples):
        import jax

        jax.config.update("jax_enable_x64", True)

        @jax.jit
        def sample(x, y, new):
            posterior = tinygp_model(np.full(3, 0.4), 1.0, NOISE, x).condition(y, new).gp
            return posterior.sample(jax.random.key(0), (num_samples,))

        return lambda: sample(x, y, new)


class Fit(Job):
    """GP hyperparameters from one start, rows x columns."""

    sizes = (57, 2), (610, 5)
    tolerance = 0.03  # The answer is the likelihood, which our priors lower a little.

    def data(self, rng, count, width):
        x, y = observed(rng, count, width)
        return x, y - y.mean()

    def start(self, x, y):
        """Where ours starts: the log length scales, variance and noise."""
        return np.log([*np.ptp(x, axis=0) * x.shape[1] ** 0.5 / 2, y.var(), y.var() / 10])

    def jaxprob(self, x, y):
        from jaxprob import gp

        return lambda: gp.fit(x, y, num_restarts=1).log_likelihood

    @peer()
    def sklearn(self, x, y):
        from sklearn.gaussian_process import GaussianProcessRegressor
        from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

        *lengths, variance, noise = np.exp(self.start(x, y))
        kernel = ConstantKernel(variance) * Matern(lengths, nu=2.5) + WhiteKernel(noise)
        return lambda: GaussianProcessRegressor(kernel).fit(x, y).log_marginal_likelihood_value_

    @peer("tinygp")
    def tinygp(self, x, y):
        import jax
        from scipy.optimize import minimize

        jax.config.update("jax_enable_x64", True)

        @jax.jit
        @jax.value_and_grad
        def loss(logs):
            values = jax.numpy.exp(logs)
            return -tinygp_model(values[:-2], *values[-2:], x).log_probability(y)

        return lambda: -minimize(loss, self.start(x, y), jac=True, method="L-BFGS-B", tol=1e-7).fun

    @peer("bayesopt")
    def botorch(self, x, y):
        import gpytorch
        import torch
        from botorch.fit import fit_gpytorch_mll
        from botorch.models import SingleTaskGP

        inputs, targets = torch.tensor(x), torch.tensor(y)

        def fit():
            model = SingleTaskGP(
                inputs,
                targets[:, None],
                likelihood=gpytorch.likelihoods.GaussianLikelihood(),
                covar_module=gpytorch.kernels.ScaleKernel(
                    gpytorch.kernels.MaternKernel(ard_num_dims=x.shape[1])
                ),
                mean_module=gpytorch.means.ZeroMean(),
                outcome_transform=None,
            )
            score = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
            fit_gpytorch_mll(score).train()
            return len(y) * score(model(inputs), targets).item()

        return fit
