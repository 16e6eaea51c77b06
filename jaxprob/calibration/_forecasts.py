"""The checks that every measure of probabilities starts with."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, as_array, as_floats, require, require_codes
from jaxprob._blocks import on_device
from jaxprob._weights import check_weights, on_host

# Room for probabilities that were rounded, or computed in half precision.
_VALUE_SLACK, _SUM_SLACK = 1e-3, 0.015
_ONE = 2**28
_NOT_PROBS = {
    1: "probs must be in [0, 1], not NaN or logits (apply a sigmoid to those)",
    2: "probs must be in [0, 1] and sum to 1, not NaN or logits (apply a softmax to those)",
}


class Events(NamedTuple):
    """`(n,)` probabilities of an event, whether it happened, and weights if there are any."""

    probs: AnyArray
    outcomes: AnyArray
    weights: AnyArray | None


class Forecasts(NamedTuple):
    """Checked input. With a column a class, the `events` are that the top label is right."""

    probs: AnyArray
    labels: AnyArray
    events: Events
    ok: Array | bool


def check_forecasts(probs: ArrayLike, labels: ArrayLike, weights: ArrayLike | None) -> Forecasts:
    """Check `(n,)` or `(n, k)` probabilities against their labels and weights."""
    p = as_floats(probs, "probs", ndim=(1, 2))
    y, ok = check_labels(labels, p, "probs")
    w, weights_ok = check_weights(weights, len(p))
    if p.ndim == 1:
        p = on_host(p)
        ok &= weights_ok & require_probs(p)
        p = p.clip(0, 1)
        return Forecasts(p, y, Events(p, y, w), ok)
    confidence, correct, rows_ok = _top_label(on_device(p), y)
    ok &= weights_ok & require(rows_ok, _NOT_PROBS[2])
    return Forecasts(p, y, Events(confidence, correct, w), ok)


def check_labels(labels: ArrayLike, scores: AnyArray, name: str) -> tuple[AnyArray, Array | bool]:
    """Return one class number for each row of `scores`, and whether they are valid."""
    y = on_host(as_array(labels, "labels"))
    if scores.shape[1:] in ((0,), (1,)):
        raise ValueError(f"{name} must be (n,), or have a column a class; got {scores.shape}")
    if y.shape != scores.shape[:1]:
        raise ValueError(f"labels must be {scores.shape[:1]} to match {name}; got {y.shape}")
    ok = require_codes(y, "labels", scores.shape[1] if scores.ndim == 2 else 2)
    return y.astype(np.int32, copy=False), ok


def valid_rows(probs: AnyArray) -> AnyArray:
    """Which rows of `(n,)` or `(n, k)` values are probabilities, up to rounding."""
    if probs.ndim == 1:
        return (probs >= -_VALUE_SLACK) & (probs <= 1 + _VALUE_SLACK)
    valid: Array = _top_label(on_device(probs), np.zeros(len(probs), np.int32))[2]
    return valid


def require_probs(probs: AnyArray) -> Array | bool:
    """`require` that every row is valid."""
    return require(valid_rows(probs), _NOT_PROBS[probs.ndim])


@jax.jit
def _top_label(probs: Array, labels: Array) -> tuple[Array, Array, Array]:
    """The top probability, whether `argmax` is the label, and whether the row is valid.

    This reads the table once, in whole numbers: on CPU, XLA vectorises a joint reduction of those
    alone. `argmax` and float checks would take some 30 times as long.
    """
    word = np.dtype(f"uint{8 * probs.dtype.itemsize}").type
    known = jax.lax.stop_gradient(probs)
    bounded = jnp.where(known >= -_VALUE_SLACK, jnp.clip(known, 0, 2), 2)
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
    sums_to_one = (jnp.abs(total / _ONE - 1) <= _SUM_SLACK) & (coarse_total < 2 * _ONE >> 20)
    own = jnp.take_along_axis(known, labels[:, None], axis=1)[:, 0]
    confidence = _with_slope_of_max(jnp.minimum(top, 1), probs)
    return confidence, (own == top) & (best & 1 == 0), sums_to_one & (top <= 1 + _VALUE_SLACK)


@jax.custom_jvp
def _with_slope_of_max(top: Array, probs: Array) -> Array:
    return top


@_with_slope_of_max.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return primals[0], jax.jvp(lambda probs: probs.max(axis=1), primals[1:], tangents[1:])[1]
