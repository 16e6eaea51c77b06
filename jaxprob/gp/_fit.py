"""Hyperparameters by maximum a posteriori, with priors scaled to the data and the dimension."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxprob._arrays import AnyArray, ArrayLike, library, nan_unless, require
from jaxprob._columns import column_names, is_constant
from jaxprob._entry import entry
from jaxprob._kernel import kernel as compiled
from jaxprob._kernel import padded
from jaxprob._optimize import Minimum, minimize
from jaxprob._precision import exact_products
from jaxprob._record import Record
from jaxprob.gp._inputs import Data, as_data, as_kernel, as_noise, is_fixed
from jaxprob.gp._kernel import Kernel, version
from jaxprob.gp._kernels import Matern
from jaxprob.gp._posterior import Posterior, conditioned, evidence
from jaxprob.gp._prediction import Prediction

PRIOR_SPREAD = {"variance": 3.0, "noise": 5.0, "period": 0.5}
"""Standard deviations of the log-normal priors; 1.75 for the other hyperparameters."""

_FEW_ROWS = 96


class Fit(Record):
    """A GP with fitted hyperparameters, in the units of the data.

    Attributes:
        posterior: For samples and covariances. It holds the fitted `kernel` and `noise_variance`.
        log_likelihood: The log marginal likelihood at the fitted values, without the priors.
        converged: Whether the best start stopped improving before `max_iters`.
        num_iters: The steps it took.
    """

    posterior: Posterior
    log_likelihood: Array
    converged: Array
    num_iters: Array

    @entry
    def predict(self, x: ArrayLike) -> Prediction:
        """Means and variances at `(m, d)` points."""
        return self.posterior.predict(x)


@entry
def fit(
    x: ArrayLike,
    y: ArrayLike,
    kernel: Kernel | None = None,
    *,
    noise_variance: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    num_restarts: int = 3,
    max_iters: int = 200,
) -> Fit:
    """Fit a kernel's hyperparameters and the noise, and condition on the data.

    Each has a wide log-normal prior, centred on the value given in `kernel` or, for None, on one
    that suits the data: a length scale of `sqrt(d) / 2` times each column's range, and the variance
    of `y`. So the fit does not depend on units. The prior mean is the mean of `y`. A column
    that is constant has no effect, whatever new rows hold in it.

    Args:
        x: `(n, d)` inputs, or `(n,)` in one dimension.
        y: `(n,)` observations.
        kernel: By default Matern 5/2 with a length scale for each column.
        noise_variance: A known scalar or `(n,)`; fitted if None.
        mask: `(n,)` booleans; rows marked false are ignored.
        num_restarts: Static. Each further start has 5 times shorter length scales and less noise.
        max_iters: L-BFGS steps for each start.

    Examples:
        >>> x = np.linspace(0, 6000, 20)
        >>> fit(x, np.sin(x / 1000)).predict([1571.0]).mean.round(2).tolist()
        [1.0]
    """
    if num_restarts < 1:
        raise ValueError(f"num_restarts must be at least 1; got {num_restarts}")
    data, ok = as_data(x, y, mask)
    kernel, kernel_ok = as_kernel(Matern() if kernel is None else kernel)
    noise, noise_ok = (
        (None, True) if noise_variance is None else as_noise(noise_variance, len(data.y))
    )
    ok &= kernel_ok & noise_ok & require(data.mask.any(), "mask must leave at least one row")
    data, constant = _pinned(data)
    rows, known_by = (*data, noise), version(kernel, data.x.shape[1])
    # Compiling the search takes as long as a hundred small ones, so nearby sizes share it.
    *searched, known = padded(*rows, counts=2) if len(data.y) <= _FEW_ROWS else rows
    starts = np.arange(num_restarts)
    model, converged, num_iters = _search(
        Data(*searched),
        kernel=kernel,
        known_noise=known,
        starts=starts,
        max_iters=max_iters,
        version=known_by,
    )
    model = model if noise is None else model | {"noise": noise}
    posterior, log_likelihood = _finish(data, **model, version=known_by)
    posterior = posterior.replace(constant=constant, columns=column_names(x))
    return nan_unless(ok, Fit(posterior, log_likelihood, converged, num_iters))


@compiled("version", float64=True)
@exact_products
def _finish(
    data: Data, *, kernel: Kernel, noise: Array, mean: Array, version: Hashable
) -> tuple[Posterior, Array]:
    data = data.cleaned()
    model = kernel, data, noise.astype(data.y.dtype), mean
    return conditioned(*model), evidence(*model)


@compiled("version", float64=True)
@exact_products
def _search(
    data: Data, *, kernel: Kernel, known_noise: Any, starts: Any, max_iters: int, version: Hashable
) -> tuple[dict[str, Any], Array, Array]:
    data = data.cleaned()
    dtype = data.y.dtype
    mean, variance = jnp.mean(data.y, where=data.mask), jnp.var(data.y, where=data.mask)
    variance = jnp.where(variance > 0, variance, 1)

    x = _typical_inputs(data)

    def guess(fineness: Array) -> dict[str, Any]:
        noise = {"noise": variance / (10 * fineness)} if known_noise is None else {}
        values = {"kernel": kernel.scaled_to(x, variance, fineness)} | noise
        return dict(jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), values))

    def spread_of(path: Any, leaf: Array) -> Array:
        name = jax.tree_util.keystr(path[-1:], simple=True)
        return jnp.full_like(leaf, PRIOR_SPREAD.get(name, 1.75))

    typical = guess(jnp.ones((), dtype))
    medians, unravel = ravel_pytree(_learned(typical))
    spread = ravel_pytree(jax.tree.map_with_path(spread_of, _learned(typical)))[0]
    steps = jax.tree.map(jnp.ones_like, typical) | {"kernel": typical["kernel"].search_units(x)}
    steps = ravel_pytree(_learned(steps))[0]

    def model(offsets: Array) -> tuple[Kernel, Data, Array, Array]:
        learned = unravel(medians * jnp.exp(steps * offsets))
        values = jax.tree.map(lambda old, new: old if new is None else new, typical, learned)
        return values["kernel"], data, values.get("noise", known_noise).astype(dtype), mean

    def loss(offsets: Array) -> Array:
        # Measured against the likelihood's own units, so that the stopping rule is free of them.
        units: Array = data.mask.sum(dtype=dtype) * jnp.log(variance) / 2
        return jnp.sum((steps * offsets / spread) ** 2) / 2 - evidence(*model(offsets)) - units

    def search(start: Array) -> Minimum[Array]:
        first = (
            jnp.log(ravel_pytree(_learned(guess(5 ** start.astype(dtype))))[0] / medians) / steps
        )
        return minimize(loss, first, max_iters=max_iters, tol=1e-7)

    found = jax.lax.map(search, starts)
    best = jax.tree.map(lambda leaf: leaf[jnp.nanargmin(found.value)], found)
    fitted, _, noise, _ = model(best.params)
    return {"kernel": fitted, "noise": noise, "mean": mean}, best.converged, best.num_iters


def _learned(values: Any) -> Any:
    return jax.tree.map_with_path(lambda path, leaf: None if is_fixed(path) else leaf, values)


def _typical_inputs(data: Data) -> Array:
    """The inputs with their mean in masked rows, which then change neither it nor their range."""
    kept, first = data.mask[:, None], data.x[data.mask.argmax()]
    return jnp.where(kept, data.x, first + jnp.mean(data.x - first, axis=0, where=kept))


def _pinned(data: Data) -> tuple[Data, AnyArray]:
    """Make columns that are constant but for rounding exactly so, and say which they are."""
    xp = library(data)
    x, kept = xp.asarray(data.x), xp.asarray(data.mask)
    constant = xp.asarray(is_constant(xp.where(kept[:, None], x, np.nan)))
    # With a single point, distance from it is all that there is to go by.
    constant &= ~constant.all()
    return data._replace(x=xp.where(constant, x[kept.argmax()], x)), constant
