"""Exact conditioning, prediction and sampling."""

from collections.abc import Hashable
from functools import partial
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
    library,
    nan_unless,
    require,
    require_finite,
)
from jaxprob._columns import Names, by_name, column_names
from jaxprob._entry import entry
from jaxprob._kernel import kernel as compiled
from jaxprob._precision import exact_products
from jaxprob._record import Record, static
from jaxprob.gp._gaussian import (
    cholesky,
    jitter_for,
    log_density,
    whiten,
    whitened_blocks,
    with_noise,
)
from jaxprob.gp._inputs import Data, as_data, as_kernel, as_noise, as_points
from jaxprob.gp._kernel import Kernel, version
from jaxprob.gp._prediction import Prediction


class Posterior(Record):
    """A GP conditioned on data. Made by `condition`.

    Attributes:
        kernel: The prior covariance.
        x: `(n, d)` inputs.
        y: `(n,)` observations.
        mask: `(n,)` the rows that count.
        noise_variance: A scalar, or one for each row.
        prior_mean: A constant.
        factor: The Cholesky factor of the observations' covariance.
        whitened: `factor^-1 (y - prior_mean)`.
        dtype: The precision that the factor was made for.
        constant: `(d,)` the columns that `fit` found constant, which new points cannot differ in.
        columns: The names of the columns, if `x` was a frame.
    """

    kernel: Kernel
    x: Array
    y: Array
    mask: Array
    noise_variance: Array
    prior_mean: Array
    factor: Array
    whitened: Array
    dtype: str = static()
    constant: AnyArray | None = None
    columns: Names = static(default=None)

    def _points(self, x: ArrayLike) -> AnyArray:
        points = as_points(by_name(x, self.columns, "x"), self.x.shape[1])
        if self.constant is None:
            return points
        xp = library(points, self)
        pinned: AnyArray = xp.where(self.constant, xp.asarray(self.x)[0], points)
        return pinned

    @property
    def _version(self) -> Hashable:
        return version(self.kernel, self.x.shape[1])

    @entry
    def predict(self, x: ArrayLike) -> Prediction:
        """Means and variances at `(m, d)` points. Noise given by row is averaged for new ones."""
        return _predict(self, self._points(x), version=self._version)

    @entry
    def covariance(self, x: ArrayLike) -> Array:
        """The `(m, m)` covariance of the latent function at `x`."""
        return _covariance(self, self._points(x), version=self._version)

    @entry
    def sample(self, key: Array, x: ArrayLike, num_samples: int = 1) -> Array:
        """`(num_samples, m)` exact joint draws of the latent function, at a cost of `m^3`."""
        return _sample(self, key, self._points(x), num_samples=num_samples, version=self._version)

    @entry
    def sample_path(self, key: Array, *, num_features: int = 1024) -> "Path":
        """Draw one whole function, to evaluate or differentiate anywhere at linear cost.

        A prior draw made of `num_features` random features is corrected by the data. Over keys,
        paths have the posterior's exact mean and covariance.
        """
        return _sample_path(self, key, num_features=num_features, version=self._version)

    def cross_covariance(self, x: Array, rows: slice = slice(None)) -> Array:
        """The `(n, m)` prior covariances of the data with `x`, zero in masked rows."""
        covariances = self.kernel(self.x[rows], x.astype(self.x.dtype))
        return jnp.where(self.mask[rows, None], covariances, 0)

    @exact_products
    def moments(self, x: Array) -> tuple[Array, Array]:
        """The mean and latent variance at `(m, d)` points, unchecked, for use in compiled code."""
        mean, variance = self.prior_mean, self.kernel.diagonal(x.astype(self.x.dtype))
        for rows, projected in whitened_blocks(
            self.factor, partial(self.cross_covariance, x), len(x)
        ):
            mean = mean + self.whitened[rows] @ projected
            variance -= jnp.sum(projected**2, axis=0)
        return mean, jnp.maximum(variance, 0)

    def __repr__(self) -> str:
        return f"Posterior(kernel={self.kernel}, x=<array {jnp.shape(self.x)}>)"


class Path(Record):
    """A function drawn from a posterior: call it on `(m, d)` points for `(m,)` values.

    It is a draw from the prior, plus the mean of a `posterior` given what that draw misses.
    """

    posterior: Posterior
    key_data: Array
    num_features: int = static()

    @entry
    def __call__(self, x: ArrayLike) -> Array:
        """Evaluate the function."""
        return _evaluate(self, self.posterior._points(x), version=self.posterior._version)

    def _prior(self, x: Array) -> Array:
        key = jax.random.wrap_key_data(self.key_data, impl="threefry2x32")
        features = self.posterior.kernel.features(key, x, self.num_features)
        total: Array = features.sum(axis=1) / self.num_features**0.5
        return total


@entry
def condition(
    kernel: Kernel,
    x: ArrayLike,
    y: ArrayLike,
    *,
    noise_variance: ArrayLike = 0.0,
    prior_mean: ArrayLike = 0.0,
    mask: ArrayLike | None = None,
) -> Posterior:
    """Condition a GP with fixed hyperparameters on observations.

    Args:
        kernel: The prior covariance.
        x: `(n, d)` inputs, or `(n,)` in one dimension. Duplicates are fine.
        y: `(n,)` observations.
        noise_variance: A scalar or `(n,)`. Each diagonal entry also gets a relative jitter of
            `2 max(n, 8)` machine epsilons.
        prior_mean: A constant.
        mask: `(n,)` booleans. Rows marked false are ignored and may hold anything, so data can
            grow inside arrays of a fixed size and compile once.

    Examples:
        >>> from jaxprob import gp
        >>> posterior = condition(gp.RBF(0.1), [0.5, 0.5, 0.9], [0.9, 1.1, 2.0])
        >>> posterior.predict([0.9]).mean.round(2).tolist()
        [2.0]
    """
    data, model = _checked(kernel, x, y, noise_variance, prior_mean, mask)
    posterior = _condition(data, **model).replace(columns=column_names(x))
    if not is_traced(posterior):
        require(np.isfinite(np.asarray(posterior.factor).diagonal()).all(), _NOT_POSITIVE)
    return posterior


@entry
def log_likelihood(
    kernel: Kernel,
    x: ArrayLike,
    y: ArrayLike,
    *,
    noise_variance: ArrayLike = 0.0,
    prior_mean: ArrayLike = 0.0,
    mask: ArrayLike | None = None,
) -> Array:
    """The log marginal likelihood of `y`, with the arguments of `condition`."""
    data, model = _checked(kernel, x, y, noise_variance, prior_mean, mask)
    return _log_likelihood(data, **model)


_NOT_POSITIVE = "the covariance is not positive definite: check the kernel, or add noise_variance"


def _checked(
    kernel: Kernel,
    x: ArrayLike,
    y: ArrayLike,
    noise_variance: ArrayLike,
    prior_mean: ArrayLike,
    mask: ArrayLike | None,
) -> tuple[Data, dict[str, Any]]:
    (data, data_ok), (kernel, kernel_ok) = as_data(x, y, mask), as_kernel(kernel)
    noise, ok = as_noise(noise_variance, len(data.y))
    mean = as_floats(prior_mean, "prior_mean", ndim=0)
    ok &= data_ok & kernel_ok & require_finite(mean, "prior_mean")
    model = {"kernel": kernel, "noise": noise, "mean": nan_unless(ok, mean)}
    return data, model | {"version": version(kernel, data.x.shape[1])}


def conditioned(kernel: Kernel, data: Data, noise: Array, mean: Array) -> Posterior:
    """`condition` for clean arrays, unchecked."""
    factor = cholesky(with_noise(kernel.gram(data.x), noise, data.mask))
    whitened = whiten(factor, jnp.where(data.mask, data.y - mean, 0))
    return Posterior(kernel, *data, noise, mean, factor, whitened, factor.dtype.name)


def evidence(kernel: Kernel, data: Data, noise: Array, mean: Array) -> Array:
    """`log_likelihood` for clean arrays, unchecked."""
    covariance = with_noise(kernel.gram(data.x), noise, data.mask)
    return log_density(covariance, jnp.where(data.mask, data.y - mean, 0), data.mask)


def _refactored(posterior: Posterior) -> Posterior:
    """A float64 factor has too little jitter to be rounded to float32, as `jit` may have done."""
    if posterior.factor.dtype == posterior.dtype:
        return posterior
    data = Data(posterior.x, posterior.y, posterior.mask)
    fresh = conditioned(posterior.kernel, data, posterior.noise_variance, posterior.prior_mean)
    return fresh.replace(constant=posterior.constant, columns=posterior.columns)


@compiled("version", float64=True)
@exact_products
def _condition(
    data: Data, *, kernel: Kernel, noise: Array, mean: Array, version: Hashable
) -> Posterior:
    data = data.cleaned()
    return conditioned(kernel, data, noise.astype(data.y.dtype), mean.astype(data.y.dtype))


@compiled("version", float64=True)
@exact_products
def _log_likelihood(
    data: Data, *, kernel: Kernel, noise: Array, mean: Array, version: Hashable
) -> Array:
    data = data.cleaned()
    return evidence(kernel, data, noise.astype(data.y.dtype), mean.astype(data.y.dtype))


@compiled("version", float64=True)
@exact_products
def _predict(posterior: Posterior, x: Any, *, version: Hashable) -> Prediction:
    mean, variance = _refactored(posterior).moments(x)
    noise = posterior.noise_variance
    noise = jnp.mean(noise, where=posterior.mask) if noise.ndim else noise
    return Prediction(mean, variance, variance + noise)


@compiled("version", float64=True)
@exact_products
def _covariance(posterior: Posterior, x: Any, *, version: Hashable) -> Array:
    posterior, x = _refactored(posterior), x.astype(posterior.x.dtype)
    projected = whiten(posterior.factor, posterior.cross_covariance(x))
    return posterior.kernel.gram(x) - projected.T @ projected


@compiled("num_samples", "version", float64=True)
@exact_products
def _sample(
    posterior: Posterior, key: Array, x: Any, *, num_samples: int, version: Hashable
) -> Array:
    posterior = _refactored(posterior)
    covariance, x = _covariance(posterior, x, version=version), x.astype(posterior.x.dtype)
    # At close or observed points the covariance is singular. Its rounding is that of the prior.
    jitter = jitter_for(posterior.mask.sum() + len(x), x) * posterior.kernel.diagonal(x)
    factor = cholesky(covariance + jnp.diag(jitter + float(np.finfo(x.dtype).tiny)))
    deviations: Array = jax.random.normal(key, (num_samples, len(x)), x.dtype) @ factor.T
    return posterior.moments(x)[0] + deviations


@compiled("num_features", "version", float64=True)
@exact_products
def _sample_path(posterior: Posterior, key: Array, *, num_features: int, version: Hashable) -> Path:
    posterior, (prior_key, noise_key) = _refactored(posterior), jax.random.split(key)
    path = Path(posterior, jax.random.bits(prior_key, (2,), "uint32"), num_features)
    noise = jnp.sqrt(posterior.noise_variance) * jax.random.normal(noise_key, posterior.y.shape)
    missed = (posterior.y - path._prior(posterior.x) - noise).astype(posterior.y.dtype)
    whitened = whiten(posterior.factor, jnp.where(posterior.mask, missed - posterior.prior_mean, 0))
    return path.replace(posterior=posterior.replace(y=missed, whitened=whitened))


@compiled("version", float64=True)
@exact_products
def _evaluate(path: Path, x: Any, *, version: Hashable) -> Array:
    posterior = _refactored(path.posterior)
    return path._prior(x.astype(posterior.x.dtype)) + posterior.moments(x)[0]
