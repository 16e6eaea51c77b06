"""The checks that every measure of probabilities starts with."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, as_array, as_floats, require, require_codes
from jaxprob._weights import check_weights, on_host
from jaxprob.calibration._blocks import by_blocks, on_device

# Room for probabilities that were rounded, or computed in half precision.
_VALUE_SLACK, _SUM_SLACK = 1e-3, 0.015
_NOT_LOGITS = "not NaN or logits (apply a softmax or sigmoid to those)"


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
    ok &= weights_ok & _require_rows(rows_ok)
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


def require_probs(probs: AnyArray) -> Array | bool:
    """`require` that `(n,)` or `(n, k)` values are probabilities, up to rounding."""
    if probs.ndim == 2:
        return _require_rows(_rows_valid(probs, probs.max(axis=1)))
    in_range = (probs >= -_VALUE_SLACK) & (probs <= 1 + _VALUE_SLACK)
    return require(in_range, f"probs must be in [0, 1], {_NOT_LOGITS}")


def _require_rows(valid: AnyArray) -> Array | bool:
    return require(valid, f"probs must be in [0, 1] and sum to 1 in each row, {_NOT_LOGITS}")


def _rows_valid(probs: AnyArray, top: AnyArray) -> AnyArray:
    in_range = (probs.min(axis=1) >= -_VALUE_SLACK) & (top <= 1 + _VALUE_SLACK)
    return in_range & (abs(probs.sum(axis=1) - 1) <= _SUM_SLACK)


@jax.jit
def _top_label(probs: Array, labels: Array) -> tuple[Array, Array, AnyArray]:
    """The top probability, whether `argmax` is the label, and whether the row is valid."""

    def summarise(rows: Array, label: Array) -> tuple[Array, Array, AnyArray]:
        # On CPU, argmax and masks take ten times as long as these plain reductions.
        top = rows.max(axis=1)
        columns_to_go = label.astype(rows.dtype)[:, None] - jnp.arange(
            rows.shape[1], dtype=top.dtype
        )
        best_before = jnp.minimum(rows, 2 * columns_to_go).max(axis=1)
        own = jnp.take_along_axis(rows, label[:, None], axis=1)[:, 0]
        return (
            jnp.where(top > 1, 1, top),
            (own == top) & (best_before < top),
            _rows_valid(rows, top),
        )

    return by_blocks(summarise, probs, labels)
