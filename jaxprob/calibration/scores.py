"""Proper scores of probabilities: lower is better, and honesty scores best.

Every function takes `probs`, either `(n,)` for an event or `(n, k)` for classes, `(n,)` `labels`
(0 or 1, or column numbers) and optional `(n,)` relative `weights`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import ArrayLike, library
from jaxprob._blocks import by_blocks
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._weights import on_host, reduce_rows
from jaxprob.calibration._forecasts import check_forecasts
from jaxprob.likelihood._terms import bernoulli_terms


@entry
def log_loss(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    floor: float = 0.0,
    per_row: bool = False,
) -> Array:
    """The mean negative log probability of what happened, in nats.

    Args:
        probs: `(n,)` probabilities of the event, or `(n, k)` of each class.
        labels: `(n,)` outcomes, 0 or 1, or column numbers.
        weights: `(n,)` relative weights.
        floor: Static. Smaller probabilities count as this. By default a zero on what happened
            gives an infinite loss.
        per_row: Static. Return the `(n,)` losses, unweighted, such as for a bootstrap.

    Examples:
        >>> print(f"{log_loss([0.9, 0.2], [1, 0]):.4f}")
        0.1643
    """
    if not 0 <= floor < 1:
        raise ValueError(f"floor must be in [0, 1); got {floor}")
    forecasts = check_forecasts(probs, labels, weights)
    p, y, w = forecasts.probs, forecasts.labels, forecasts.events.weights
    # Logs of host data are taken there: float32 would round 1e-60 to 0, and 1 - 1e-10 to 1.
    xp = library(p, y, w)
    if p.ndim == 2:
        p, y = xp.take_along_axis(on_host(p), y[:, None], axis=1)[:, 0].clip(0, 1), y >= 0
    if w is not None and not per_row:
        p = xp.where(w > 0, p, 0.5)  # Keeps the gradient finite at a dropped zero.
    losses = -bernoulli_terms(y, p)
    if floor:
        losses = xp.minimum(losses, -float(np.log(floor)))
    return reduce_rows(losses, w, per_row, forecasts.ok)


@entry
def brier_score(
    probs: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None, per_row: bool = False
) -> Array:
    """The mean squared error of probabilities: of the event, or summed over classes.

    An event given as two columns therefore scores twice what it does as one. Arguments are as for
    `log_loss`.

    Examples:
        >>> print(f"{brier_score([0.9, 0.2], [1, 0]):.3f}")
        0.025
    """
    forecasts = check_forecasts(probs, labels, weights)
    errors = _squared_errors(forecasts.probs, forecasts.labels)
    return reduce_rows(errors, forecasts.events.weights, per_row, forecasts.ok)


@entry
def accuracy(
    probs: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None, per_row: bool = False
) -> Array:
    """The share of rows whose likeliest class is right. Ties go to the first, so 0.5 predicts 0.

    Arguments are as for `log_loss`.
    """
    forecasts = check_forecasts(probs, labels, weights)
    p, outcomes, w = forecasts.events
    correct = outcomes if forecasts.probs.ndim == 2 else (p > 0.5) == outcomes
    return reduce_rows(on_host(correct).astype(p.dtype), w, per_row, forecasts.ok)


@kernel(row_axis=0, stream=True, interim=True)
def _squared_errors(probs: Array, labels: Array) -> Array:
    def summed(rows: Array, label: Array) -> Array:
        return jnp.square(rows - jax.nn.one_hot(label, rows.shape[1], dtype=rows.dtype)).sum(axis=1)

    return jnp.square(probs - labels) if probs.ndim == 1 else by_blocks(summed, probs, labels)
