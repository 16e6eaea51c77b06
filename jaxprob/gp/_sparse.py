"""The posterior that a variational fit gives."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxprob._precision import exact_products
from jaxprob.gp._gaussian import whiten
from jaxprob.gp._inducing import Belief, Model, marginals_under, project
from jaxprob.gp._likelihoods import Likelihood
from jaxprob.gp._posterior import Posterior
from jaxprob.gp._prediction import LatentPrediction, Prediction


class SparsePosterior(Posterior):
    """A GP known through its values at the inducing points `x`, whose means are `y`.

    Samples, paths and covariances are of the latent function, before any link.

    Attributes:
        precision_factor: The Cholesky factor of the precision of those values, once whitened.
        likelihood: With its fitted `noise`, and `dof` for a Student-t.
    """

    precision_factor: Array = dataclasses.field(kw_only=True)
    likelihood: Likelihood = dataclasses.field(kw_only=True)

    @classmethod
    def of(cls, model: Model, inducing: Array, factor: Array, belief: Belief) -> Self:
        """Gather the results of a fit."""
        noise = model.likelihood.noise
        return cls(
            kernel=model.kernel,
            x=inducing,
            y=model.mean + factor @ belief.mean,
            mask=jnp.ones(len(inducing), bool),
            noise_variance=jnp.zeros_like(model.mean) if noise is None else noise,
            prior_mean=model.mean,
            factor=factor,
            whitened=belief.mean,
            dtype=factor.dtype.name,
            precision_factor=belief.factor,
            likelihood=model.likelihood,
        )

    @exact_products
    def moments(self, x: Array) -> tuple[Array, Array]:
        """The latent mean and variance at `(m, d)` points, unchecked, for use in compiled code."""
        projection = project(self.kernel, self.x, self.factor, x.astype(self.x.dtype))
        belief = Belief(self.precision_factor, self.whitened)
        mean, variance = marginals_under(belief, projection, self.prior_mean)
        return mean, variance

    def _explained(self, x: Array) -> Array:
        loadings = whiten(self.factor, self.cross_covariance(x))
        doubt = whiten(self.precision_factor, loadings)
        return loadings.T @ loadings - doubt.T @ doubt

    def _observed(self, mean: Array, variance: Array) -> Prediction:
        expected, epistemic, aleatoric = self.likelihood.moments(mean, variance)
        moments = expected, epistemic, epistemic + aleatoric
        if self.likelihood.is_conjugate:
            return Prediction(*moments)
        return LatentPrediction(*moments, mean, variance, self.likelihood)

    def _perturbed(self, key: Array) -> Array:
        draws = jax.random.normal(key, self.y.shape).astype(self.y.dtype)
        spread = solve_triangular(self.precision_factor, draws, lower=True, trans=1)
        return self.y + self.factor @ spread

    def _refactored(self) -> Self:
        """The jitter of the inducing points is large enough for float32 as it is."""
        return self
