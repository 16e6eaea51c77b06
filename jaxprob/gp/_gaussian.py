"""The multivariate normal algebra of a GP. Masked rows become independent standard normals."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxprob._precision import exact_products

_BLOCK_ROWS, _MAX_BLOCKS = 200, 6


def jitter_for(count: Array, like: Array) -> Array:
    """The share of each variance to add for `count` rows: the factorisation's own rounding."""
    return 2 * float(np.finfo(like.dtype).eps) * jnp.maximum(count, 8).astype(like.dtype)


def with_noise(covariance: Array, noise_variance: Array, mask: Array) -> Array:
    """Add noise and jitter, then apply `mask`."""
    jitter = jitter_for(mask.sum(), covariance)
    diagonal = jnp.eye(len(mask), dtype=bool)
    noisy = jnp.where(diagonal, covariance * (1 + jitter) + noise_variance, covariance)
    return jnp.where(mask[:, None] & mask, noisy, diagonal)


def cholesky(covariance: Array) -> Array:
    """The lower Cholesky factor, from the lower triangle alone."""
    return jax.lax.linalg.cholesky(covariance, symmetrize_input=False)


def whiten(factor: Array, values: Array) -> Array:
    """Solve `factor @ result = values`."""
    blocks = whitened_blocks(factor, lambda rows: values[rows], values.size // len(values))
    return jnp.concatenate([block for _, block in blocks])


@exact_products
def whitened_blocks(
    factor: Array, values: Callable[[slice], Array], width: int
) -> list[tuple[slice, Array]]:
    """`whiten`, some rows at a time, of values that have `width` columns and are made on demand.

    Blocks turn most of a large solve into matrix products, which on CPU run twice as fast.
    """
    count = min(len(factor) // _BLOCK_ROWS, _MAX_BLOCKS) if width >= _BLOCK_ROWS else 1
    edges = np.linspace(0, len(factor), max(count, 1) + 1).astype(int).tolist()
    blocks: list[tuple[slice, Array]] = []
    for rows in map(slice, edges, edges[1:]):
        rest = values(rows)
        for earlier, solved in blocks:
            rest -= factor[rows, earlier] @ solved
        blocks.append((rows, solve_triangular(factor[rows, rows], rest, lower=True)))
    return blocks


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
