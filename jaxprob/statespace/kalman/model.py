"""The linear Gaussian model, two ready-made ones, and simulation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_floats,
    is_traced,
    nan_unless,
    require,
    require_finite,
)
from jaxprob._columns import Names, by_name
from jaxprob._entry import entry
from jaxprob._kernel import in_float64, untraced
from jaxprob._precision import exact_products
from jaxprob._record import Record, static
from jaxprob.statespace._series import as_resets
from jaxprob.statespace.kalman._factors import factorise

_VAGUE = 1e8
"""The ready-made models' prior variance, over the sum of their own variances."""

_MOST_ROUNDING = 1e-3
"""The share of the noise's standard deviation by which float32 may round a reading."""

_LEAST_EIGENVALUE = 1e-3
"""Of the shocks' correlations, for float32 to keep four digits of it."""

_WIDEST = 1e10
"""Beyond this standard deviation, or below its inverse, products of variances leave float32."""


class LinearGaussian(Record):
    """`x[t] = transition @ x[t - 1] + shock` and `y[t] = emission @ x[t] + noise`.

    A covariance is a matrix, or a vector of independent variances. It may be singular.

    Attributes:
        initial_mean: `(states,)` at the first observation, and after each reset.
        initial_cov: Its covariance.
        transition: `(states, states)`.
        transition_cov: The shocks' covariance.
        emission: `(features, states)`.
        emission_cov: The noise's covariance.
    """

    initial_mean: Array
    initial_cov: Array
    transition: Array
    transition_cov: Array
    emission: Array
    emission_cov: Array


FIELDS = tuple(LinearGaussian.__annotations__)


class UnknownLevel(LinearGaussian):
    """A ready-made model with a vague prior, which is centred on each series' first reading."""

    def is_vague(self, variance: Array) -> Array:
        """Whether a level with this variance is as good as unknown."""
        return variance > _VAGUE / 1000 * (self.transition_cov.sum() + self.emission_cov.sum())


class NamedModel(LinearGaussian):
    """A model fitted on a frame, whose `columns` later frames are matched to."""

    columns: Names = static()


def as_readings(model: LinearGaussian, observations: ArrayLike, name: str) -> AnyArray:
    """Convert readings, with a frame's columns in the model's order."""
    names = model.columns if isinstance(model, NamedModel) else None
    return as_floats(by_name(observations, names, name), name, gaps=True)


def with_needed_precision[T](
    function: Callable[..., T], model: LinearGaussian, levels: AnyArray, *args: Any
) -> T:
    """`function(*args)`, in float64 if float32 would round away the noise in these `levels`."""
    if is_traced(model, args) or not is_blurred(levels, model):
        return function(*args)
    with untraced():
        return in_float64(function, *args)


def is_blurred(levels: AnyArray, model: LinearGaussian) -> bool:
    """Whether these are float64 readings for which float32 is too coarse, under a known model."""
    if jax.dtypes.canonicalize_dtype(levels.dtype) == levels.dtype:
        return False
    emission, shocks, noise = map(
        np.asarray, (model.emission, model.transition_cov, model.emission_cov)
    )
    moved = emission**2 @ shocks if shocks.ndim == 1 else (emission @ shocks * emission).sum(1)
    # No reading can be predicted more closely than this.
    spread = np.sqrt(moved.clip(0) + (noise if noise.ndim == 1 else noise.diagonal()))
    largest = np.fmax.reduce(np.abs(levels).reshape(-1, len(spread)), axis=0)
    rounded = (largest * np.finfo(np.float32).eps > _MOST_ROUNDING * spread).any()
    out_of_range = (spread > _WIDEST).any() or (spread < 1 / _WIDEST).any()
    return bool(rounded or out_of_range or _is_nearly_singular(shocks))


def _is_nearly_singular(covariance: np.ndarray) -> bool:
    """Whether rounding would add shocks in a direction that has next to none."""
    if covariance.ndim == 1:
        return False
    moving = np.flatnonzero(covariance.diagonal() > 0)
    stds = np.sqrt(covariance.diagonal()[moving])
    correlation = covariance[np.ix_(moving, moving)] / stds / stds[:, None]
    return bool((np.linalg.eigvalsh(correlation) < _LEAST_EIGENVALUE).any())


@entry
def local_level(
    level_variance: ArrayLike,
    noise_variance: ArrayLike,
    *,
    initial_mean: ArrayLike = 0.0,
    initial_variance: ArrayLike | None = None,
) -> LinearGaussian:
    """A random walk seen through noise. By default the first level is as good as unknown."""
    return _walk([[1.0]], [level_variance], noise_variance, initial_mean, initial_variance)


@entry
def local_trend(
    level_variance: ArrayLike,
    slope_variance: ArrayLike,
    noise_variance: ArrayLike,
    *,
    damping: ArrayLike = 1.0,
    initial_mean: ArrayLike = (0.0, 0.0),
    initial_variance: ArrayLike | None = None,
) -> LinearGaussian:
    """A level and its slope, each a random walk. Each step multiplies the slope by `damping`.

    `initial_variance` is one number or a pair. By default both start as good as unknown.
    """
    transition, shocks = [[1.0, 1.0], [0.0, damping]], [level_variance, slope_variance]
    return _walk(transition, shocks, noise_variance, initial_mean, initial_variance)


def _walk(
    transition: ArrayLike,
    shocks: ArrayLike,
    noise: ArrayLike,
    mean: ArrayLike,
    variance: ArrayLike | None,
) -> LinearGaussian:
    q, r = as_floats(shocks, "the variances", ndim=1), as_floats([noise], "noise_variance", ndim=1)
    prior = _VAGUE * (q.sum() + r) if variance is None else as_floats(variance, "initial_variance")
    start = as_floats(mean, "initial_mean")
    fields = (
        start + np.zeros(len(q), q.dtype) if start.ndim == 0 else start,
        prior * np.ones(len(q), q.dtype),
        as_floats(transition, "damping"),
        q,
        np.eye(1, len(q)),
        r,
    )
    kind = UnknownLevel if variance is None else LinearGaussian
    return checked(kind(*fields))  # type: ignore[arg-type]


def checked(model: LinearGaussian) -> LinearGaussian:
    """Convert a model's fields. Bad ones raise or, if traced, make the model NaN."""
    fields = {name: as_floats(getattr(model, name), name) for name in FIELDS}
    features, states = as_floats(model.emission, "emission", ndim=2).shape
    square, line = (states, states), (states,)
    shapes: dict[str, list[tuple[int, ...]]] = {
        "initial_mean": [line],
        "initial_cov": [square, line],
        "transition": [square],
        "transition_cov": [square, line],
        "emission": [(features, states)],
        "emission_cov": [(features, features), (features,)],
    }
    ok: Array | bool = True
    for name, value in fields.items():
        if value.shape not in shapes[name]:
            wanted = " or ".join(map(str, shapes[name]))
            raise ValueError(f"{name} must have shape {wanted}; got {value.shape}")
        value = value if is_traced(value) else np.asarray(value)
        ok &= require_finite(value, name)
        if name.endswith("_cov"):
            variances = value if value.ndim == 1 else value.diagonal()
            ok &= require(variances >= 0, f"{name} must have no negative variance")
            if value.ndim == 2 and isinstance(value, np.ndarray):
                _require_covariance(value, name)
    return nan_unless(ok, model.replace(**fields))


def _require_covariance(matrix: np.ndarray, name: str) -> None:
    scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    correlation = matrix / scale / scale[:, None]
    symmetric = np.allclose(correlation, correlation.T, atol=1e-4)
    ok = symmetric and np.linalg.eigvalsh(correlation)[0] > -1e-4
    require(ok, f"{name} must be symmetric and positive semi-definite")


@entry
def sample(
    key: Array, model: LinearGaussian, shape: tuple[int, ...], *, resets: ArrayLike | None = None
) -> tuple[Array, Array]:
    """Simulate states and readings for `shape`, which is `(time,)` or `(..., series, time)`."""
    model = checked(model)
    levels = (model.emission * model.initial_mean).sum(1)
    drawn: tuple[Array, Array] = with_needed_precision(
        _sample, model, levels, key, model, as_resets(resets, shape)
    )
    return drawn


@jax.jit
@exact_products
def _sample(key: Array, model: LinearGaussian, resets: Array) -> tuple[Array, Array]:
    resets = jnp.moveaxis(resets, -1, 0).at[0].set(True)
    dtype = jnp.result_type(*jax.tree.leaves(model))
    model = jax.tree.map(lambda leaf: leaf.astype(dtype), model)

    def draw(key: Array, covariance: Array) -> Array:
        vectors, weights = (x[..., 0] for x in factorise(covariance[..., None]))
        white = jax.random.normal(key, (*resets.shape, len(weights)), weights.dtype)
        return (white * jnp.sqrt(weights)) @ vectors

    def move(state: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        reset, fresh, shock = now
        state = jnp.where(reset[..., None], fresh, state @ model.transition.T + shock)
        return state, state

    covariances = model.initial_cov, model.transition_cov, model.emission_cov
    fresh, shocks, noise = map(draw, jax.random.split(key, 3), covariances)
    states = jax.lax.scan(move, shocks[0], (resets, model.initial_mean + fresh, shocks))[1]
    return jnp.moveaxis(states, 0, -2), jnp.moveaxis(states @ model.emission.T + noise, 0, -2)
