"""The multivariate normal algebra of a GP. Masked rows become independent standard normals."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxprob._precision import exact_products

_MIN_BLOCK = 128


def with_noise(covariance: Array, noise_variance: Array, mask: Array) -> Array:
    """Add noise, and jitter on the scale of the factorisation's own rounding, then apply `mask`."""
    jitter = (
        2
        * float(np.finfo(covariance.dtype).eps)
        * jnp.maximum(mask.sum(), 8).astype(covariance.dtype)
    )
    diagonal = jnp.eye(len(mask), dtype=bool)
    noisy = jnp.where(diagonal, covariance * (1 + jitter) + noise_variance, covariance)
    return jnp.where(mask[:, None] & mask, noisy, diagonal)


def cholesky(covariance: Array) -> Array:
    """The lower Cholesky factor, from the lower triangle alone."""
    return jax.lax.linalg.cholesky(covariance, symmetrize_input=False)


@exact_products
def whiten(factor: Array, values: Array, splits: int = 3) -> Array:
    """Solve `factor @ result = values`.

    Halving a large solve turns most of it into matrix products, which on CPU run twice as fast.
    """
    half = len(factor) // 2
    if splits == 0 or half < _MIN_BLOCK or values.size < _MIN_BLOCK * len(values):
        return solve_triangular(factor, values, lower=True)
    top = whiten(factor[:half, :half], values[:half], splits - 1)
    rest = values[half:] - factor[half:, :half] @ top
    return jnp.vstack([top, whiten(factor[half:, half:], rest, splits - 1)])


def log_density(covariance: Array, residuals: Array, mask: Array) -> Array:
    """Log density of `residuals`, zero where masked, under a covariance from `with_noise`."""
    return _log_kernel(covariance, residuals) - math.log(2 * math.pi) / 2 * mask.sum(
        dtype=residuals.dtype
    )


def _from_factor(factor: Array, whitened: Array) -> Array:
    return -jnp.sum(whitened**2 / 2 + jnp.log(jnp.diagonal(factor)))


@jax.custom_jvp
def _log_kernel(covariance: Array, residuals: Array) -> Array:
    factor = cholesky(covariance)
    return _from_factor(factor, whiten(factor, residuals))


@_log_kernel.defjvp
@exact_products
def _log_kernel_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """The closed form costs a third of what differentiating through the factorisation does."""
    (covariance, residuals), (d_covariance, d_residuals) = primals, tangents
    factor = cholesky(covariance)
    inverse = whiten(factor, jnp.eye(len(factor), dtype=factor.dtype))
    whitened = inverse @ residuals
    weights = whitened @ inverse
    slope = (jnp.outer(weights, weights) - inverse.T @ inverse) / 2
    change = jnp.sum(slope * d_covariance) - jnp.sum(weights * d_residuals)
    return _from_factor(factor, whitened), change
