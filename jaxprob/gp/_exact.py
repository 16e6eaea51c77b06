"""The fit of an exact GP: the marginal likelihood times the priors, from several starts."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._kernel import kernel as compiled
from jaxprob._kernel import padded
from jaxprob._optimize import Minimum, minimize
from jaxprob._precision import exact_products
from jaxprob.gp._hyperparameters import Hyperparameters, Values
from jaxprob.gp._inputs import Data, Problem
from jaxprob.gp._kernel import Kernel
from jaxprob.gp._likelihoods import Gaussian
from jaxprob.gp._posterior import Posterior, conditioned, evidence

_FEW_ROWS = 96


def fit_exact(problem: Problem) -> tuple[Posterior, Array, Array, Array]:
    """The posterior, its log marginal likelihood, whether the search converged, and its steps."""
    data, noise = problem.data, problem.noise
    # Compiling the search takes as long as a hundred small ones, so nearby sizes share it.
    *searched, known = (
        padded(*data, noise, counts=2) if len(data.y) <= _FEW_ROWS else (*data, noise)
    )
    model, converged, num_iters = _search(
        Data(*searched),
        kernel=problem.kernel,
        known_noise=known,
        known_mean=problem.prior_mean,
        starts=np.arange(problem.num_restarts),
        max_iters=problem.max_iters,
        held=problem.held,
        version=problem.version,
    )
    model = model if noise is None else model | {"noise": noise}
    return *_finish(data, **model, version=problem.version), converged, num_iters


@compiled("version", float64=True)
@exact_products
def _finish(
    data: Data, *, kernel: Kernel, noise: Array, mean: Array, version: Hashable
) -> tuple[Posterior, Array]:
    data = data.cleaned()
    model = kernel, data, noise.astype(data.y.dtype), mean
    return conditioned(*model), evidence(*model)


@compiled("held", "version", float64=True)
@exact_products
def _search(
    data: Data,
    *,
    kernel: Kernel,
    known_noise: Any,
    known_mean: Any,
    starts: Any,
    max_iters: int,
    held: tuple[str, ...],
    version: Hashable,
) -> tuple[Values, Array, Array]:
    data = data.cleaned()
    dtype = data.y.dtype
    mean, variance = Gaussian.typical(data)
    mean = mean if known_mean is None else known_mean.astype(dtype)

    def typical_noise(fineness: Array) -> Values:
        return {"noise": variance / (10 * fineness)} if known_noise is None else {}

    space = Hyperparameters(data, kernel, variance, typical_noise, held)

    def model(offsets: Array) -> tuple[Kernel, Data, Array, Array]:
        values = space.values(offsets)
        return values["kernel"], data, values.get("noise", known_noise).astype(dtype), mean

    def loss(offsets: Array) -> Array:
        # Measured against the likelihood's own units, so that the stopping rule is free of them.
        units: Array = data.mask.sum(dtype=dtype) * jnp.log(variance) / 2
        return space.penalty(offsets) - evidence(*model(offsets)) - units

    def search(index: Array) -> Minimum[Array]:
        return minimize(loss, space.start(index), max_iters=max_iters, tol=1e-7)

    found = jax.lax.map(search, starts)
    best = jax.tree.map(lambda leaf: leaf[jnp.nanargmin(found.value)], found)
    fitted, _, noise, _ = model(best.params)
    return {"kernel": fitted, "noise": noise, "mean": mean}, best.converged, best.num_iters
