"""The one check on probabilities, made in the same pass that finds each row's top label."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, require
from jaxprob._kernel import kernel

# Room for probabilities that were rounded, or computed in half precision.
VALUE_SLACK, SUM_SLACK = 1e-3, 0.015
_ONE = 2**28


def valid_rows(probs: AnyArray) -> AnyArray:
    """Which rows of `(n,)` or `(n, k)` values are probabilities, up to rounding."""
    if probs.ndim == 1:
        return (probs >= -VALUE_SLACK) & (probs <= 1 + VALUE_SLACK)
    return _valid_rows(probs)


def require_probs(
    probs: AnyArray, name: str = "probs", valid: AnyArray | None = None
) -> Array | bool:
    """`require` that every row is valid. Give `valid` if `top_label` has already found it."""
    rule, remedy = ("", "sigmoid") if probs.ndim == 1 else (" and sum to 1", "softmax")
    message = f"{name} must be in [0, 1]{rule}, not NaN or logits (apply a {remedy} to those)"
    return require(valid_rows(probs) if valid is None else valid, message)


@kernel(row_axis=-1, stream=True, interim=True)
def top_label(probs: Array, labels: Array) -> tuple[Array, Array, Array]:
    """The top probability, whether `argmax` is the label, and whether the row is valid.

    This reads the table once, in whole numbers: on CPU, XLA vectorises a joint reduction of those
    alone. `argmax` and float checks would take some 30 times as long.
    """
    word = np.dtype(f"uint{8 * probs.dtype.itemsize}").type
    known = jax.lax.stop_gradient(probs)
    bounded = jnp.where(known >= -VALUE_SLACK, jnp.clip(known, 0, 2), 2)
    # Floats from 0 to 2 sort as their bits do. The spare bit lets an earlier class win a tie.
    before_label = jnp.arange(probs.shape[1]) < labels[:, None]
    keys = jax.lax.bitcast_convert_type(bounded, word) << 1 | before_label
    # The fine sum is exact enough, but wraps around at 16. The coarse one shows when it has.
    fine = (bounded * _ONE).astype(np.int32)
    best, total, coarse_total = jax.lax.reduce(
        (keys, fine, fine >> 20),
        (word(0), np.int32(0), np.int32(0)),
        lambda a, b: (jax.lax.max(a[0], b[0]), a[1] + b[1], a[2] + b[2]),
        (1,),
    )
    top = jax.lax.bitcast_convert_type(best >> 1, probs.dtype)
    sums_to_one = (jnp.abs(total / _ONE - 1) <= SUM_SLACK) & (coarse_total < 2 * _ONE >> 20)
    own = jnp.take_along_axis(known, labels[:, None], axis=1)[:, 0]
    confidence = _with_slope_of_max(jnp.minimum(top, 1), probs)
    return confidence, (own == top) & (best & 1 == 0), sums_to_one & (top <= 1 + VALUE_SLACK)


@kernel(row_axis=-1, stream=True, interim=True)
def _valid_rows(probs: Array) -> Array:
    return top_label(probs, jnp.zeros(len(probs), jnp.int32))[2]


@jax.custom_jvp
def _with_slope_of_max(top: Array, probs: Array) -> Array:
    return top


@_with_slope_of_max.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return primals[0], jax.jvp(lambda probs: probs.max(axis=1), primals[1:], tangents[1:])[1]
