"""Training losses, each a negative log likelihood without its constants.

They return the mean over rows, under relative `weights`, or with `per_row=True` the `(n,)` losses.
Shapes must match exactly: `(n, 1)` never broadcasts against `(n,)`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxprob.likelihood._terms as _terms
from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_floats,
    library,
    require,
    require_codes,
    same_shape,
)
from jaxprob._blocks import by_blocks
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._weights import reduce_rows


@entry
def squared_error(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    per_row: bool = False,
) -> Array:
    """The loss of normal noise. Its best constant prediction is the mean."""
    errors, ok = _errors(predictions, targets)
    return reduce_rows(errors**2, weights, per_row, ok)


@entry
def absolute_error(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    per_row: bool = False,
) -> Array:
    """The loss of Laplace noise. Its best constant prediction is the median."""
    errors, ok = _errors(predictions, targets)
    return reduce_rows(library(errors).abs(errors), weights, per_row, ok)


@entry
def poisson_loss(
    log_rates: ArrayLike,
    targets: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    per_row: bool = False,
) -> Array:
    """The loss of counts, `exp(log_rates) - targets * log_rates`. Targets may be fractional."""
    logs, ok = _terms.observations(log_rates, "log_rates")
    y, targets_ok = _terms.observations(targets, "targets")
    same_shape(log_rates=logs, targets=y)
    ok &= targets_ok & require(y >= 0, "targets must not be negative")
    return reduce_rows(_poisson_losses(logs, y), weights, per_row, ok)


@entry
def cross_entropy(
    logits: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None, per_row: bool = False
) -> Array:
    """The loss of classes, from `(n, k)` logits or `(n,)` log odds, at any scale.

    Examples:
        >>> losses = cross_entropy([[2, 1, 0.1]] * 2, [0, 2], per_row=True)
        >>> print(f"{losses[0]:.3f} {losses[1]:.3f}")
        0.417 2.317
    """
    scores = as_floats(logits, "logits", ndim=(1, 2))
    y, ok = _terms.observations(labels, "labels")
    if y.shape != scores.shape[:1] or scores.shape[1:] == (1,):
        raise ValueError(
            f"need (n,) or (n, k) logits and (n,) labels; got {scores.shape}, {y.shape}"
        )
    ok &= require_codes(y, "labels", scores.shape[1] if scores.ndim == 2 else 2)
    losses, defined = _cross_entropies(scores, y.astype(np.int32))
    ok &= require(defined, "logits must not be NaN, and each row's largest must be finite")
    return reduce_rows(losses, weights, per_row, ok)


@kernel(row_axis=0, interim=True)
def _poisson_losses(log_rates: Array, targets: Array) -> Array:
    return jnp.exp(log_rates) - targets * log_rates


@kernel(row_axis=0, stream=True, interim=True)
def _cross_entropies(logits: Array, labels: Array) -> tuple[Array, Array]:
    def of_classes(rows: Array, labels: Array) -> Array:
        # Subtracting the label's logit last would round a small loss away at 1e4.
        top = jax.lax.stop_gradient(rows.max(axis=1))
        own = jnp.take_along_axis(rows, labels[:, None], axis=1)[:, 0]
        return jnp.log(jnp.exp(rows - top[:, None]).sum(axis=1)) + (top - own)

    if logits.ndim == 1:
        losses = -jax.nn.log_sigmoid(jnp.where(labels == 1, logits, -logits))
    else:
        losses = by_blocks(of_classes, logits, labels)
    return losses, ~jnp.isnan(losses)


def _errors(predictions: ArrayLike, targets: ArrayLike) -> tuple[AnyArray, Array | bool]:
    f, ok = _terms.observations(predictions, "predictions")
    y, targets_ok = _terms.observations(targets, "targets")
    same_shape(predictions=f, targets=y)
    return f - y, ok & targets_ok
