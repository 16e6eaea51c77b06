"""The optimiser's model of one outcome: a warped GP on the unit cube."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import gp
from jaxprob._optimize import minimize
from jaxprob.bayesopt._cube import Cube
from jaxprob.bayesopt._warp import Warp
from jaxprob.gp._inputs import Data
from jaxprob.gp._kernels import matern
from jaxprob.gp._posterior import conditioned, evidence

PRIORS = {
    "smooth": (-0.5, 2.5),
    "rough": (-1.5, 2.5),
    "additive": (-1.5, 2.5),
    "linear": (-3.0, 2.5),
    "bowl": (-2.0, 2.5),
    "quadratic": (-2.0, 3.0),
    "rough_rate": (0.0, 1.4),
    "additive_rate": (-0.5, 1.4),
    "rate": (1.4, 2.0),
    "noise": (-7.0, 5.0),
    "below": (0.0, 2.0),
    "above": (1.0, 2.0),
    "mean": (0.0, 1.0),
}
"""The mean and standard deviation of each hyperparameter's log (of `mean` itself).

A rate is an inverse squared length scale. Each dimension's rate is the shared `rate / d` times a
factor with a heavy-tailed prior, so that a few dimensions can matter far more than the rest.
"""

WARM_EVALS, COLD_EVALS, COLD_EVERY = 10, 40, 8


class Blend(gp.Kernel):
    """RBF, Matern 5/2, additive and quadratic terms that share one set of length scales.

    The likelihood picks the mixture. One pass over the distances serves all the terms.
    """

    rates: Array
    numeric: Array
    categorical: Array
    amounts: dict[str, Array]

    def __call__(self, a: Array, b: Array) -> Array:
        squares = (a.T[:, :, None] - b.T[:, None]) ** 2
        squares = jnp.where(self.categorical[:, None, None], (squares > 1e-10) / 2, squares)
        terms, amount = self.rates[:, None, None] * squares, self.amounts
        distance = terms.sum(axis=0)
        separate = jnp.exp(-amount["additive_rate"] / 2 * terms) * (self.rates > 0)[:, None, None]
        (slopes_a, bowl_a), (slopes_b, bowl_b) = self._trend(a), self._trend(b)
        return (
            amount["smooth"] * jnp.exp(-distance / 2)
            + amount["rough"] * matern(amount["rough_rate"] * distance, 2.5)
            + amount["additive"] * separate.sum(axis=0)
            + self._polynomial(slopes_a * self.rates @ slopes_b.T, bowl_a[:, None] * bowl_b)
        )

    def diagonal(self, x: Array) -> Array:
        (slopes, bowl), amount = self._trend(x), self.amounts
        level = amount["smooth"] + amount["rough"] + amount["additive"] * jnp.sum(self.rates > 0)
        return level + self._polynomial(jnp.sum(slopes**2 * self.rates, axis=1), bowl**2)

    def _trend(self, x: Array) -> tuple[Array, Array]:
        centred = (x - 0.5) * self.numeric
        return centred, jnp.sum(centred**2 - self.numeric / 12, axis=1)

    def _polynomial(self, inner: Array, bowls: Array) -> Array:
        amount = self.amounts
        return inner * (amount["linear"] + amount["quadratic"] * inner) + amount["bowl"] * bowls


class Model(NamedTuple):
    """A fitted outcome. `targets` and `means` are the warped data and their smoothed values."""

    posterior: gp.Posterior
    warp: Warp
    targets: Array
    means: Array
    hyperparameters: Array


def prior_hyperparameters(dimensions: int) -> list[float]:
    """Where a first fit starts."""
    return [0.0] * (len(PRIORS) + dimensions)


def effort(count: Array | int, fitted_count: Array | int) -> tuple[Array | int, Array | int]:
    """Evaluations to spend from the last fit, which saw `fitted_count` trials, and from the prior.

    One new trial moves the optimum little. A fresh start now and then escapes a poor local one.
    """
    afresh = (fitted_count == 0) | (count // COLD_EVERY > fitted_count // COLD_EVERY)
    new = (count - fitted_count) * (fitted_count > 0)
    return WARM_EVALS * ((new != 0) * 1 + (new > 2)), COLD_EVALS * afresh


@jax.default_matmul_precision("highest")
def fit(data: Data, cube: Cube, last: Array, evals: Array, additive: Array | bool) -> Model:
    """Fit the warp and the GP together, by maximum a posteriori.

    Args:
        data: Points of the cube, and outcomes scaled to [0, 1].
        cube: Says which columns are categorical or constant.
        last: The previous fit's hyperparameters.
        evals: The pair from `effort`.
        additive: Whether to leave out all interactions.
    """
    dimensions = jnp.maximum(cube.varies.sum(dtype=data.x.dtype), 1)
    centres, spreads = jnp.array(list(PRIORS.values()), data.x.dtype).T

    def build(free: Array) -> tuple[Warp, tuple[Blend, Data, Array, Array]]:
        logs = centres + spreads * free[: len(PRIORS)] / 2
        value = dict(zip(PRIORS, jnp.exp(logs), strict=True))
        rates = value.pop("rate") / dimensions * jnp.exp(free[len(PRIORS) :]) * cube.varies
        warp = Warp(value.pop("below"), value.pop("above")).standardised(data.y, data.mask)
        noise, mean = value.pop("noise"), jnp.log(value.pop("mean"))
        # These factors give each term a variance near its amount in any number of dimensions.
        value["additive"] /= dimensions
        value["additive_rate"] *= dimensions
        value["bowl"] *= 180 / dimensions
        value["quadratic"] *= (12 / rates.sum()) ** 2
        value |= {name: value[name] * (1 - additive) for name in ("smooth", "rough", "quadratic")}
        kernel = Blend(rates, cube.varies & ~cube.categorical, cube.categorical, value)
        return warp, (kernel, data._replace(y=warp(data.y)), noise, mean)

    def loss(free: Array) -> Array:
        warp, model = build(free)
        shared, own = free[: len(PRIORS)], free[len(PRIORS) :]
        penalty = jnp.sum(shared**2) / 8 + 2.5 * jnp.sum(jnp.log1p(own**2 / 16))
        return penalty - evidence(*model) - warp.log_jacobian(data.y, data.mask)

    found = jax.lax.map(
        lambda start: minimize(loss, start[0], max_evals=start[1], tol=1e-5),
        (jnp.stack([last, jnp.zeros_like(last)]), evals),
    )
    afresh = (found.value[1] < found.value[0]) | jnp.isnan(found.value[0])
    free = jnp.where(afresh, found.params[1], found.params[0])
    warp, (kernel, warped, noise, mean) = build(free)
    posterior = conditioned(kernel, warped, jnp.full_like(data.y, noise), mean)
    return Model(posterior, warp, warped.y, posterior.moments(data.x)[0], free)


@jax.default_matmul_precision("highest")
def believe(model: Model, rows: Array) -> Model:
    """Pretend that `rows` with no outcome came out as predicted, so that nothing is left to learn there."""
    old = model.posterior
    data = Data(old.x, jnp.where(old.mask, model.targets, model.means), rows)
    noise = jnp.where(old.mask, old.noise_variance, 1e-8)
    return model._replace(posterior=conditioned(old.kernel, data, noise, old.prior_mean))
