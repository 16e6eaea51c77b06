"""A normal posterior on a linear layer: how it predicts, and is tuned on held-out rows."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_floats,
    nan_unless,
    require_finite,
)
from jaxprob._blocks import on_device
from jaxprob._columns import Names, by_name
from jaxprob._entry import entry
from jaxprob._precision import exact_products
from jaxprob._record import Record, static
from jaxprob._weights import on_host
from jaxprob.deep._curvature import Curvature, as_outputs
from jaxprob.deep._likelihoods import (
    as_logits,
    check_targets,
    class_nll,
    current,
    family_of,
    is_family,
)
from jaxprob.deep.mixtures import mix
from jaxprob.deep.predictions import Prediction, RegressionPrediction, mix_logits

_SHARPENING_ROWS, _SHARPENING_DRAWS = 500, 16


class Laplace(Record):
    """A posterior on the map from `d` features to `k` outputs.

    Attributes:
        coefficients: `(d + 1, k)` mode. It multiplies `features - centre`, then `constant`.
        curvature: Of the likelihood there.
        prior_precision: Of each coefficient.
        noise: The standard deviation of a regression's noise.
        log_evidence: The log marginal likelihood, before any tuning on validation rows.
        converged: Whether the search for the mode and the tuning settled.
        centre: `(d,)`.
        constant: The feature that carries the bias, or 0.
        offset: Added to a regression's output.
        sharpening: Multiplies a classifier's logits at the mode. 1 gives plain Laplace.
        likelihood: As for `fit_laplace_features`.
        num_samples: How many draws of the logits a prediction mixes.
        columns: The features' names, if they came as a frame.
    """

    coefficients: AnyArray
    curvature: Curvature
    prior_precision: AnyArray
    noise: AnyArray
    log_evidence: AnyArray
    converged: AnyArray
    centre: AnyArray
    constant: AnyArray
    offset: AnyArray
    sharpening: AnyArray
    likelihood: Any = static()
    num_samples: int = static()
    columns: Names = static(default=None)

    @entry
    def predict(self, features: ArrayLike) -> Prediction:
        """The predictive distribution for `(n, d)` features. Every call uses the same draws."""
        design, ok = self._design(features)
        prediction: Prediction = nan_unless(ok, _predict(self._current(), design))
        if isinstance(prediction, RegressionPrediction):
            return prediction.replace(mean=self.offset + on_host(prediction.mean))
        return prediction

    @entry
    def output_covariance(self, features: ArrayLike) -> Array:
        """The `(n, k, k)` posterior covariance of each row's logits, or of its mean."""
        design, ok = self._design(features)
        covariance: Array = _covariance(self, design)
        return nan_unless(ok, covariance)

    def _current(self) -> Self:
        """This fit, known to compiled code by what a caller's likelihood computes now."""
        return self.replace(
            likelihood=current(self.likelihood, shape_of(2, self.coefficients.shape[1]))
        )

    @property
    def _variances(self) -> Array:
        return 1 / (self.curvature.values / self.noise**2 + self.prior_precision)

    def _design(self, features: ArrayLike) -> tuple[Array, Array | bool]:
        table, ok = check_features(by_name(features, self.columns, "features"))
        if table.shape[1:] != self.centre.shape:
            raise ValueError(f"this was fitted on {len(self.centre)} features; got {table.shape}")
        return with_constant(on_device(table - self.centre), self.constant), ok


def shape_of(num_rows: int, num_outputs: int) -> tuple[int, ...]:
    """That of `as_outputs`."""
    return (num_rows,) if num_outputs == 1 else (num_rows, num_outputs)


def check_features(features: ArrayLike) -> tuple[AnyArray, Array | bool]:
    """Convert an `(n, d)` table, and say whether it is finite."""
    table = on_host(as_floats(features, "features", ndim=2))
    if not table.size:
        raise ValueError(f"features must not be empty; got shape {table.shape}")
    return table, require_finite(table, "features")


@jax.jit
def with_constant(table: AnyArray, constant: AnyArray) -> Array:
    """Append the feature that carries the bias."""
    return jnp.pad(table, ((0, 0), (0, 1)), constant_values=jnp.asarray(constant, table.dtype))


def _spread(fitted: Laplace, design: Array) -> Array:
    """In a factored form, the `(n, k)` variances of the outputs along the classes' axes."""
    return jnp.square(design @ fitted.curvature.axes) @ fitted._variances


def _deviations(fitted: Laplace, design: Array, count: int) -> Callable[[Array], Array]:
    """Numbered draws of the `(n, k)` outputs about their mode: mirrored pairs that rows share."""
    curvature, full = fitted.curvature, fitted.curvature.structure == "full"
    stds = jnp.sqrt(fitted._variances if full else _spread(fitted, design))
    shape = stds.shape if full else stds.shape[1:]
    half = jax.random.normal(jax.random.key(0), (-(-count // 2), *shape), design.dtype)
    normals = jnp.stack([half, -half], axis=1).reshape(-1, *shape)
    if full:
        return lambda index: design @ curvature.to_coefficients(stds * normals[index])
    return lambda index: curvature.to_classes(stds * normals[index])


@jax.jit
@exact_products
def _predict(fitted: Laplace, design: Array) -> Prediction:
    outputs = design @ fitted.coefficients * fitted.sharpening
    if fitted.likelihood == "categorical":
        deviation = _deviations(fitted, design, fitted.num_samples)
        return mix_logits(lambda index: as_logits(outputs + deviation(index)), fitted.num_samples)
    if is_family(fitted.likelihood):
        deviation = _deviations(fitted, design, fitted.num_samples)
        draws = outputs + fitted.offset + jax.vmap(deviation)(jnp.arange(fitted.num_samples))
        return mix(family_of(fitted.likelihood), as_outputs(draws))
    epistemic = _spread(fitted, design)[:, 0]
    aleatoric = jnp.full_like(epistemic, fitted.noise**2)
    scales = jnp.sqrt(aleatoric + epistemic)[None]
    return RegressionPrediction(outputs[:, 0], aleatoric, epistemic, 0 * scales, scales)


@jax.jit
@exact_products
def best_sharpening(fitted: Laplace, design: Array, labels: Array) -> Array:
    """The factor on a classifier's mode that maximises the ELBO on its training rows.

    Where classes barely overlap the true posterior is skewed, with its mean well beyond its mode. A
    normal about the mode puts mass on heads that the data rule out, and is far too unsure.
    """
    factors, stride = np.geomspace(1, 4, 13), -(-len(labels) // _SHARPENING_ROWS)
    outputs = design[::stride] @ fitted.coefficients
    deviation = _deviations(fitted, design[::stride], _SHARPENING_DRAWS)
    draws = jax.vmap(deviation)(jnp.arange(_SHARPENING_DRAWS))
    penalty = fitted.prior_precision * jnp.square(fitted.coefficients).sum() / 2

    def free_energy(factor: Array) -> Array:
        logits = (factor * outputs + draws).reshape(-1, outputs.shape[1])
        repeated = jnp.tile(labels[::stride], _SHARPENING_DRAWS)
        return len(labels) * class_nll(logits, repeated) + penalty * factor**2

    grid = jnp.asarray(factors, design.dtype)
    return grid[jax.lax.map(free_energy, grid).argmin()]


@jax.jit
@exact_products
def _covariance(fitted: Laplace, design: Array) -> Array:
    curvature, variances = fitted.curvature, fitted._variances
    if curvature.structure == "full":
        loadings = jnp.einsum("nd,dke->nke", design, curvature.axes.reshape(*variances.shape, -1))
        return jnp.einsum("nke,e,nje->nkj", loadings, variances.ravel(), loadings)
    rotation = curvature.to_classes(jnp.eye(variances.shape[1], dtype=variances.dtype))
    return jnp.einsum("ek,ne,ej->nkj", rotation, _spread(fitted, design), rotation)


def tuned(
    fitted: Laplace, features: ArrayLike, y: ArrayLike, free_prior: bool, free_noise: bool
) -> Laplace:
    """Move the free settings to the best held-out loss on a grid."""
    design, _ = fitted._design(features)
    shape = shape_of(len(design), fitted.coefficients.shape[1])
    targets, _ = check_targets(fitted.likelihood, y, len(design), shape)
    precisions = fitted.prior_precision * (np.logspace(-2, 4, 13) if free_prior else np.ones(1))
    noises = fitted.noise * np.ones(1)
    if fitted.likelihood == "gaussian":
        targets = targets - fitted.offset
        if free_noise:
            errors = targets - (design @ fitted.coefficients)[:, 0]
            noises = jnp.sqrt(jnp.mean(errors**2)) * np.linspace(0.3, 1, 8)
    precision, noise = _best_on_grid(fitted, design, targets, precisions, noises)
    return fitted.replace(prior_precision=precision, noise=noise)


@jax.jit
def _best_on_grid(
    fitted: Laplace, design: Array, y: Array, precisions: Array, noises: Array
) -> Array:
    def score(pair: Array) -> Array:
        prediction = _predict(fitted.replace(prior_precision=pair[0], noise=pair[1]), design)
        return jnp.asarray(prediction.log_prob(y).mean())

    grid = jnp.stack(jnp.meshgrid(precisions, noises), axis=-1).reshape(-1, 2)
    return grid[jnp.nanargmax(jax.lax.map(score, grid))]
