"""The checks that every measure of probabilities starts with."""

from typing import NamedTuple

import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, as_array, as_floats, require_codes
from jaxprob._probabilities import require_probs, top_label
from jaxprob._weights import check_weights, on_host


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
    confidence, correct, valid = top_label(p, y)
    ok &= weights_ok & require_probs(p, valid=valid)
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
