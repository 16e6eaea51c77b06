"""Learn a linear Gaussian model: EM to get near the maximum, then L-BFGS to reach it.

EM alone crawls where a variance is small, and its small steps then look like convergence.
"""

from collections.abc import Collection
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxprob._arrays import ArrayLike, as_floats
from jaxprob._columns import column_names, is_constant
from jaxprob._entry import entry
from jaxprob._optimize import minimize
from jaxprob._precision import exact_products
from jaxprob._record import Record
from jaxprob.devices import split
from jaxprob.statespace._spreading import mesh_for_series
from jaxprob.statespace.kalman import _passes
from jaxprob.statespace.kalman._factors import Factors, factorise, nonzero
from jaxprob.statespace.kalman._inputs import Inputs
from jaxprob.statespace.kalman._refit import refit
from jaxprob.statespace.kalman.model import (
    FIELDS,
    LinearGaussian,
    NamedModel,
    UnknownLevel,
    local_level,
    local_trend,
    with_needed_precision,
)
from jaxprob.statespace.kalman.states import KalmanForecast, filter, forecast

_WIDE_PRIOR = 1e6
"""A vague prior's variance, over that of the readings."""


class FittedKalman(Record):
    """A `model` learned by `fit`, with its total `log_likelihood` over all series."""

    model: LinearGaussian
    log_likelihood: Array
    converged: Array
    num_iters: Array

    @entry
    def predict(
        self, observations: ArrayLike, steps: int = 1, *, resets: ArrayLike | None = None
    ) -> KalmanForecast:
        """Forecast the `steps` readings that follow `observations`."""
        return forecast(self.model, filter(self.model, observations, resets=resets).last, steps)


@entry
def fit(
    model: LinearGaussian,
    observations: ArrayLike,
    *,
    resets: ArrayLike | None = None,
    learn: Collection[str] = ("transition_cov", "emission_cov"),
    em_iters: int = 30,
    max_iters: int = 200,
    tol: float = 1e-8,
) -> FittedKalman:
    """Maximise the likelihood of all series over some of a model's fields.

    Args:
        model: The starting point. A covariance given as a vector stays diagonal, and a variance
            of 0 stays 0.
        observations: As for `filter`.
        resets: As for `filter`.
        learn: Static. The names of the fields to learn.
        em_iters: How many EM steps to take first.
        max_iters: The most L-BFGS steps after them. With 0 this is plain EM, not `converged`.
        tol: Stop once a step gains less log likelihood than this for each reading.
    """
    if not learn or set(learn) - set(FIELDS):
        raise ValueError(f"learn must list some of {', '.join(FIELDS)}; got {learn!r}")
    if isinstance(model, UnknownLevel) and {"initial_mean", "initial_cov"} & set(learn):
        model = LinearGaussian(**vars(model))
    inputs = Inputs.of(model, observations, resets)
    series = len(inputs.readings) if inputs.readings.ndim > 2 else 1
    mesh = mesh_for_series(inputs, series, inputs.readings.size)
    search = partial(_fit, learn=tuple(sorted(learn)), mesh=mesh)
    fitted: FittedKalman = with_needed_precision(
        search, inputs.model, inputs.readings, inputs, (em_iters, max_iters, tol)
    )
    names = column_names(observations)
    if names and len(names) > 1 and not isinstance(model, NamedModel):
        return fitted.replace(model=NamedModel(**vars(fitted.model), columns=names))
    return fitted


@entry
def fit_local_level(observations: ArrayLike, *, resets: ArrayLike | None = None) -> FittedKalman:
    """`fit` a `local_level`, from a start and a vague prior that follow the data's units."""
    mean, spread, change = _scales(observations)
    start = local_level(
        change / 4, change / 4, initial_mean=mean, initial_variance=_WIDE_PRIOR * spread
    )
    return fit(start, observations, resets=resets)


@entry
def fit_local_trend(observations: ArrayLike, *, resets: ArrayLike | None = None) -> FittedKalman:
    """`fit` a `local_trend`, from a start and a vague prior that follow the data's units."""
    mean, spread, change = _scales(observations)
    variances = change / 4, change / 100, change / 4
    start = local_trend(*variances, initial_mean=[mean, 0.0], initial_variance=_WIDE_PRIOR * spread)
    return fit(start, observations, resets=resets)


def _scales(observations: ArrayLike) -> tuple[float, float, float]:
    """The readings' mean and variance, and the mean square of the steps between them."""
    readings = np.asarray(as_floats(observations, "observations", gaps=True), float)
    readings = readings[np.isfinite(readings)]
    if readings.size < 3 or is_constant(readings):
        raise ValueError("observations must hold at least 3 readings, and not all the same")
    return readings.mean(), readings.var(), np.mean(np.diff(readings) ** 2)


@partial(jax.jit, static_argnames=("learn", "mesh"))
@exact_products
def _fit(
    inputs: Inputs, limits: tuple[int, int, float], *, learn: tuple[str, ...], mesh: Mesh | None
) -> FittedKalman:
    em_iters, max_iters, tol = limits
    inputs = inputs.replace(readings=split(inputs.readings, mesh))
    data, count = inputs.arrange()[1], jnp.sum(~jnp.isnan(inputs.readings))
    model = jax.tree.map(lambda leaf: leaf.astype(data.readings.dtype), inputs.model)
    if isinstance(model, UnknownLevel):
        # The prior must stay vague if the variances grow far beyond their first guess.
        wide = jnp.fmax(model.initial_cov, _WIDE_PRIOR * jnp.nanvar(data.readings))
        model = model.replace(initial_cov=wide)
    near = jax.lax.fori_loop(0, em_iters, lambda _, model: refit(model, data, learn), model)

    def moved(changes: dict[str, Array]) -> LinearGaussian:
        fields = {name: _move(near, name, change) for name, change in changes.items()}
        return near.replace(**fields)  # type: ignore[no-any-return]

    def terms(model: LinearGaussian) -> Array:
        return _passes.forward(_passes.System.for_data(model, data), data)[1]

    # Term by term, so that float32 resolves small gains and the data's units cancel.
    before, zeros = terms(near), {name: jnp.zeros_like(getattr(near, name)) for name in learn}
    best = minimize(
        lambda changes: (before - terms(moved(changes))).sum() / count,
        zeros,
        max_iters=max_iters,
        tol=tol,
    )
    total = before.sum() - jnp.minimum(best.value, 0) * count
    fitted = FittedKalman(moved(best.params), total, best.converged, em_iters + best.num_iters)
    return split(fitted, mesh, None)


def _move(model: LinearGaussian, name: str, change: Array) -> Array:
    """A field after an unconstrained `change`, in units that the model itself sets."""
    value: Array = getattr(model, name)
    if name.endswith("_cov"):
        if value.ndim == 1:
            return value * (1 + change) ** 2
        vectors, weights = (x[..., 0] for x in factorise(value[..., None]))
        root = jnp.sqrt(weights)[:, None] * vectors
        root += jnp.tril(change) @ root
        return root.T @ root
    shock, noise = (
        jnp.sqrt(nonzero(Factors.covariance(factorise(cov[..., None]))[..., 0].diagonal()))
        for cov in (model.transition_cov, model.emission_cov)
    )
    units = {"initial_mean": shock, "transition": shock[:, None] / shock}
    return value + change * units.get(name, noise[:, None] / shock)
