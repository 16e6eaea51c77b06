"""Bayesian linear regression: as a NumPyro model with pooled groups, and in closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy import stats
from jax.scipy.special import betaln

from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_floats,
    is_traced,
    nan_unless,
    require,
    require_finite,
)
from jaxprob._blocks import on_device
from jaxprob._columns import Names, by_name, column_names, is_constant
from jaxprob._entry import entry
from jaxprob._precision import exact_products
from jaxprob._prediction import RealPrediction, check_prob, errors_from, invert_cdf, student_cdf
from jaxprob._record import Record, static
from jaxprob._weights import on_host
from jaxprob.models._parts import Priors, Replacing, design_effects, require_rows
from jaxprob.models.designs import Design


def linear_regression(
    design: Design,
    targets: Array | None = None,
    *,
    noise: Array | None = None,
    priors: Priors = None,
) -> None:
    """Normal targets with mean `intercept + covariates + groups`.

    The priors are weak on the scale of `targets`, or of 1 without them.

    Args:
        design: From `models.design`. `slope` holds the effect of one unit of each covariate.
        targets: `(rows,)`; omit to simulate.
        noise: `(rows,)` known standard deviations, as in a meta-analysis. Else one is learned.
        priors: Replacements, by site.
    """
    require_rows(len(design.covariates), targets=targets, noise=noise)
    centre, spread = (0.0, 1.0) if targets is None else (jnp.mean(targets), jnp.std(targets))
    unit = jnp.where(spread > 0, spread, 1.0)
    with Replacing(priors):
        intercept = numpyro.sample("intercept", dist.Normal(centre, 2.5 * unit))
        scale = numpyro.sample("noise", dist.HalfNormal(unit)) if noise is None else noise
        mean = intercept + design_effects(design, 1 / scale**2, unit)[0]
    with numpyro.plate("row", len(mean)):
        numpyro.sample("targets", dist.Normal(mean, scale), obs=targets)


class LinearPrediction(Record, RealPrediction):
    """A Student-t for each row, in the targets' units.

    Attributes:
        aleatoric: The variance of the noise, which more data would not remove.
        epistemic: The variance of the mean, which they would.
        dof: The degrees of freedom; infinite if the noise was given.
    """

    mean: AnyArray
    aleatoric: Array
    epistemic: Array
    dof: Array

    @entry
    def log_prob(self, y: ArrayLike) -> Array:
        """The log predictive density of each row."""
        errors, ok = errors_from(self.mean, y)
        density: Array = _log_prob(errors, self.variance, self.dof)
        return nan_unless(ok, density)

    @entry
    def cdf(self, y: ArrayLike) -> Array:
        """The probability of falling below each row's target: uniform if calibrated."""
        errors, ok = errors_from(self.mean, y)
        below: Array = _cdf(errors, self.variance, self.dof)
        return nan_unless(ok, below)

    @entry
    def quantile(self, prob: float) -> AnyArray:
        """The value that each row's target falls below with probability `prob`, which is static."""
        check_prob(prob)
        return self.mean + on_host(_quantile(prob, self.variance, self.dof))


class LinearFit(Record):
    """The posterior from `fit_linear_regression`.

    Attributes:
        weights: `(features,)` their mean, and `covariance` `(features, features)`.
        root: A matrix whose product with its transpose is `covariance`.
        x_centre: Where the line's height is `y_centre`, with variance `centre_variance`.
        noise_variance: Its posterior mean.
        dof: The predictions' degrees of freedom.
        names: Of the features, if they came as a frame.
    """

    weights: Array
    root: Array
    x_centre: AnyArray
    y_centre: AnyArray
    centre_variance: Array
    noise_variance: Array
    dof: Array
    names: Names = static(default=None)

    @property
    def covariance(self) -> Array:
        """Of the weights."""
        return jnp.matmul(self.root, self.root.T, precision="highest")

    @property
    def intercept(self) -> AnyArray:
        """The mean at `x = 0`."""
        return self.predict(np.zeros((1, len(self.weights)))).mean[0]

    @entry
    def predict(self, x: ArrayLike) -> LinearPrediction:
        """For `(rows, features)`. A frame's columns are matched to the fit's by name."""
        rows = _features(by_name(x, self.names, "x"))
        if rows.shape[1] != len(self.weights):
            raise ValueError(f"x must have {len(self.weights)} features; got {rows.shape[1]}")
        ok = require_finite(rows, "x")
        rise, noise, doubt = _predict(self, on_device(rows - self.x_centre))
        is_host = isinstance(self.y_centre, np.ndarray | np.generic) and not is_traced(rise)
        mean = self.y_centre + (np.asarray(rise) if is_host else rise)
        return nan_unless(ok, LinearPrediction(mean, noise, doubt, self.dof))


@entry
def fit_linear_regression(
    x: ArrayLike,
    y: ArrayLike,
    *,
    noise_std: float | None = None,
    prior_std: float | None = None,
    intercept: bool = True,
) -> LinearFit:
    """The conjugate posterior of a linear model with normal noise.

    Args:
        x: `(rows, features)`, or `(rows,)` for one. Features may be collinear, or outnumber rows.
            Beside an intercept, a constant one gets no weight.
        y: `(rows,)`.
        noise_std: If known. Otherwise it is integrated out, under Jeffreys' prior.
        prior_std: Of each weight, if the noise is known too. Otherwise the standardised weights
            share the prior spread that maximises the evidence.
        intercept: Static. Add one, with a flat prior.

    Examples:
        >>> x, y = [1] * 99, [2] * 99
        >>> fitted = fit_linear_regression(x, y, noise_std=1, prior_std=1, intercept=False)
        >>> new = fitted.predict([1])
        >>> [round(float(v[0]), 4) for v in (new.mean, new.aleatoric, new.epistemic)]
        [1.98, 1.0, 0.01]
    """
    rows, targets = _features(x), as_floats(y, "y", ndim=1)
    fewest = 1 if noise_std is not None else 3 + intercept
    if len(rows) != len(targets) or len(rows) < fewest:
        raise ValueError(
            f"x and y need the same rows, at least {fewest}; got {len(rows)} and {len(targets)}"
        )
    if prior_std is not None and noise_std is None:
        raise ValueError("prior_std needs noise_std; with unknown noise, use linear_regression")
    ok = require_finite(rows, "x") & require_finite(targets, "y")
    for name, value in {"noise_std": noise_std, "prior_std": prior_std}.items():
        ok &= value is None or require(value > 0, f"{name} must be positive")
    # Centred here, before JAX rounds float64 data to float32.
    x_centre, y_centre = (_mean(a) * intercept for a in (rows, targets))
    varying = ~(is_constant(rows) & intercept)
    weights, root, *spreads = _posterior(
        on_device((rows - x_centre) * varying), targets - y_centre, noise_std, prior_std, intercept
    )
    fitted = LinearFit(weights, root, x_centre, y_centre, *spreads)
    return nan_unless(ok, fitted.replace(names=column_names(x)))


def _mean(values: AnyArray) -> AnyArray:
    """About the first row, since a float32 sum of values with a large offset drifts."""
    mean: AnyArray = values[0] + (values - values[0]).mean(0)
    return mean


def _features(x: ArrayLike) -> AnyArray:
    rows = as_floats(x, "x", ndim=(1, 2))
    return rows[:, None] if rows.ndim == 1 else rows


@jax.jit
@exact_products
def _posterior(
    x: Array, y: Array, noise_std: Array | None, prior_std: Array | None, intercept: Array
) -> tuple[Array, ...]:
    (rows, features), tiny = x.shape, np.finfo(x.dtype).eps
    lengths = jnp.linalg.norm(x, axis=0) if prior_std is None else jnp.ones_like(x[0])
    # An empty column has no scale from which to take a prior for its weight, which stays 0.
    used = lengths > 0
    lengths = jnp.where(used, lengths, 1)
    # With y as a last column, the triangle also holds the residual, free of cancellation.
    triangle = jnp.linalg.qr(jnp.column_stack([x / lengths, y]), mode="r")
    triangle = jnp.pad(triangle, ((0, features + 1 - len(triangle)), (0, 0)))
    left, singular, axes = jnp.linalg.svd(triangle[:-1, :-1])
    singular = jnp.where(singular > 30 * tiny * singular[0], singular, 0)
    along, count = triangle[:-1, -1] @ left, (rows - intercept).astype(x.dtype)
    residual = triangle[-1, -1] ** 2 + tiny**2 * jnp.sum(y**2) + np.finfo(x.dtype).tiny

    # Each candidate is a weight's prior variance over the noise's.
    ratios = jnp.logspace(-1, 14, 151, dtype=x.dtype) / jnp.maximum(used.sum(), 1)
    if prior_std is not None and noise_std is not None:
        ratios = jnp.full(1, (prior_std / noise_std) ** 2, x.dtype)
    gains = 1 + ratios[:, None] * singular**2
    misfits = residual + (along**2 / gains).sum(1)
    if noise_std is None:
        # Where the features can fit every row, the evidence cannot rule out a noise of 0.
        saturated = jnp.sum(singular > 0) >= count
        penalty = count * jnp.log(misfits) + jnp.where(saturated, jnp.log1p(ratios / rows), 0)
        best = jnp.argmin(jnp.log(gains).sum(1) + penalty)
        noise, dof = misfits[best] / (count - 2), count
    else:
        best = jnp.argmin(jnp.log(gains).sum(1) + misfits / noise_std**2)
        noise, dof = jnp.asarray(noise_std**2, x.dtype), jnp.asarray(jnp.inf, x.dtype)
    spread, directions = ratios[best] / gains[best], axes.T * (used / lengths)[:, None]
    weights = directions @ (spread * singular * along)
    return weights, directions * jnp.sqrt(noise * spread), intercept * noise / rows, noise, dof


@jax.jit
@exact_products
def _predict(fitted: LinearFit, centred: Array) -> tuple[Array, Array, Array]:
    doubt = fitted.centre_variance + ((centred @ fitted.root) ** 2).sum(1)
    return centred @ fitted.weights, jnp.full_like(doubt, fitted.noise_variance), doubt


@jax.jit
def _log_prob(errors: Array, variance: Array, dof: Array) -> Array:
    finite = jnp.minimum(dof, 1e7)
    squared_scale = variance * (1 - 2 / finite)
    peak = -betaln(0.5, finite / 2) - 0.5 * jnp.log(finite * squared_scale)
    heavy = peak - (finite + 1) / 2 * jnp.log1p(errors**2 / (finite * squared_scale))
    return jnp.where(dof == jnp.inf, stats.norm.logpdf(errors, 0, jnp.sqrt(variance)), heavy)


@jax.jit
def _cdf(errors: Array, variance: Array, dof: Array) -> Array:
    return student_cdf(errors / jnp.sqrt(variance * (1 - 2 / dof)), dof)


@jax.jit
def _quantile(prob: float, variance: Array, dof: Array) -> Array:
    one = jnp.ones((), variance.dtype)
    return jnp.sqrt(variance) * invert_cdf(lambda z: _cdf(z, one, dof), prob, 0 * one, one)
