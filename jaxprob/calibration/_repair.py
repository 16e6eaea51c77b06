"""What all repairs of a classifier share: their input, and how they predict."""

import math
from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, library, nan_unless, require
from jaxprob._blocks import on_device
from jaxprob._columns import Names, column_names, require_order
from jaxprob._entry import entry
from jaxprob._kernel import kernel, padded
from jaxprob._probabilities import SUM_SLACK, VALUE_SLACK, require_probs
from jaxprob._record import Record, static
from jaxprob._weights import as_counts, check_weights, on_host, or_ones
from jaxprob.calibration._forecasts import check_labels

FLOOR = 1e-12
_LOG_FLOOR = math.log(FLOOR)
_LOG_BELOW_ONE = math.log(2**-54)  # Nearer to 1 than this, even float64 rounds to it.
_ROWS_TO_JUDGE = 20
_UNUSABLE = "logits must not be NaN, and each row's largest must be finite"


class Repair(Record):
    """A fitted map from a model's outputs to better probabilities.

    Attributes:
        from_probs: Whether it was fitted on, and so takes, probabilities rather than logits.
        num_classes: Two for an event.
        log_floor: The log of what a probability of zero counts as.
        columns: The classes' names, if the fit was given a frame.
    """

    from_probs: bool = static()
    num_classes: int = static()
    log_floor: AnyArray | float = field(default=_LOG_FLOOR, kw_only=True)
    columns: Names = static(default=None, kw_only=True)

    @entry
    def predict(self, logits: ArrayLike) -> Array:
        """Probabilities in the shape of the input, which is of the kind that the fit was given."""
        return self._predict(logits, log=False)

    @entry
    def predict_log(self, logits: ArrayLike) -> Array:
        """`(n, k)` log probabilities, two columns for an event. These never underflow."""
        return self._predict(logits, log=True)

    def _predict(self, logits: ArrayLike, *, log: bool) -> Array:
        scores = as_floats(logits, "logits", ndim=(1, 2))
        if (scores.shape[1:] or (2,)) != (self.num_classes,):
            raise ValueError(f"this was fitted on {self.num_classes} classes; got {scores.shape}")
        require_order(logits, self.columns, "logits")
        scores, ok = _logits_of(scores, self.log_floor) if self.from_probs else (scores, True)
        result, usable = _apply(scores, repair=self.replace(columns=None), log=log)
        return nan_unless(ok & require(usable, _UNUSABLE), result)

    def _log_probs(self, logits: Array) -> Array:
        """The map itself, from `(n, k)` logits. This base leaves them as they are."""
        return jax.nn.log_softmax(logits)


@kernel("log", row_axis=0, stream=True)
def _apply(scores: Array, *, repair: Repair, log: bool) -> tuple[Array, Array]:
    logits = scores if scores.ndim == 2 else _two_columns(scores)
    log_probs = repair._log_probs(logits).astype(logits.dtype)
    if log:
        return log_probs, _rows_usable(logits)
    # Rounding to 0 or 1 would make the log loss of one surprise infinite.
    limits = np.finfo(logits.dtype)
    probs = jnp.where(log_probs == -jnp.inf, 0, jnp.maximum(jnp.exp(log_probs), limits.tiny))
    probs = probs if scores.ndim == 2 else jnp.minimum(probs[:, 1], 1 - limits.epsneg)
    return probs, _rows_usable(logits)


class Training(Record):
    """Checked input to a fit: `(n, k)` logits, and weights that sum to the effective rows.

    A small one has added rows of weight zero, so that nearby sizes share their programs.
    """

    logits: Array
    labels: Array
    weights: Array
    from_probs: bool = static()

    @property
    def input_kind(self) -> dict[str, Any]:
        """The fields of `Repair`."""
        return {"from_probs": self.from_probs, "num_classes": self.logits.shape[1]}


class Source(NamedTuple):
    """What a fit's input says besides its numbers."""

    ok: Array | bool
    log_floor: AnyArray | float
    columns: Names

    def finish[R: Repair](self, fitted: R) -> R:
        """Have the fit remember this, and make it NaN if traced input was bad."""
        return nan_unless(self.ok, fitted.replace(log_floor=self.log_floor, columns=self.columns))


def check_training(
    logits: ArrayLike, labels: ArrayLike, weights: ArrayLike | None, from_probs: bool | None
) -> tuple[Training, Source]:
    """Check the arguments that every `fit_*` of a classifier takes."""
    scores = as_floats(logits, "logits", ndim=(1, 2))
    y, ok = check_labels(labels, scores, "logits")
    w, weights_ok = check_weights(weights, len(scores))
    if from_probs is None and len(scores) >= _ROWS_TO_JUDGE:
        ok &= require(
            ~_look_like_probs(on_host(scores)[:256]),
            "these logits look like probabilities; pass from_probs=True, or False if they are not",
        )
    log_floor = _log_floor(scores) if from_probs else _LOG_FLOOR
    scores, probs_ok = _logits_of(scores, log_floor) if from_probs else (scores, True)
    rows, y, w = padded(scores, y, w, counts=2)
    columns = on_device(rows) if rows.ndim == 2 else _two_columns(on_device(rows))
    ok &= require(on_host(_rows_usable(columns))[: len(scores)], _UNUSABLE)
    data = Training(columns, on_device(y), _counts(w, columns), bool(from_probs))
    return data, Source(ok & weights_ok & probs_ok, log_floor, column_names(logits))


@entry
def to_logits(probs: ArrayLike, *, floor: float | None = None) -> Array:
    """Log odds of `(n,)` probabilities, or logs of `(n, k)`.

    Args:
        probs: The probabilities.
        floor: None counts as less than this. By default it is 1e-12, or the least positive
            probability if that is smaller, so that only zeros are raised.
    """
    values = as_floats(probs, "probs", ndim=(1, 2))
    if floor is None:
        logits, ok = _logits_of(values, _log_floor(values))
    else:
        logits, ok = _logits_of(values, math.log(floor) if floor else -math.inf)
    return nan_unless(ok, on_device(logits))


@jax.jit
def log_odds(logits: Array) -> Array:
    """Each class against the rest, all finite: `(n, k)`, or `(n, 1)` for two classes."""
    if logits.shape[1] == 2:
        odds = logits[:, 1:] - logits[:, :1]
    else:
        # The top class's rivals are summed apart, since its probability may round to 1.
        top = jnp.arange(logits.shape[1]) == logits.argmax(axis=1)[:, None]
        rivals = jax.nn.logsumexp(jnp.where(top, -jnp.inf, logits), axis=1, keepdims=True)
        log_probs = jnp.where(top, -1, jax.nn.log_softmax(logits))
        odds = jnp.where(top, logits - rivals, log_probs - jnp.log(-jnp.expm1(log_probs)))
    return jnp.where(jnp.isinf(odds), -jnp.sign(odds) * float(np.log(FLOOR)), odds)


def _look_like_probs(scores: AnyArray) -> Any:
    in_range = ((scores >= 0) & (scores <= 1 + VALUE_SLACK)).all() & (
        (scores > 0) & (scores < 1)
    ).any()
    if scores.ndim == 1:
        return in_range
    return in_range & (abs(scores.clip(0, 1).sum(axis=1) - 1) <= SUM_SLACK).all()


def _log_floor(probs: AnyArray) -> AnyArray:
    probs, xp = on_host(probs), library(probs)
    known = jax.lax.stop_gradient(probs) if xp is jnp else probs
    least: AnyArray = xp.log(xp.where(known > 0, known, 1).min(initial=FLOOR))
    return least


def _logits_of(probs: AnyArray, log_floor: AnyArray | float) -> tuple[AnyArray, Array | bool]:
    probs, xp = on_host(probs), library(probs, log_floor)
    ok = require_probs(probs)

    def floored_log(p: AnyArray, least: Any) -> Any:
        logs = xp.log(xp.where(p > 0, p, 1).clip(max=1))
        return xp.maximum(xp.where(p > 0, logs, -np.inf), xp.asarray(least, p.dtype))

    logs = floored_log(probs, log_floor)
    if probs.ndim == 2:
        return logs, ok
    least = xp.where(log_floor > -np.inf, xp.maximum(log_floor, _LOG_BELOW_ONE), log_floor)
    return logs - floored_log(1 - probs, least), ok


@jax.jit
def _two_columns(odds: Array) -> Array:
    return jnp.stack([jnp.minimum(-odds, 0), jnp.minimum(odds, 0)], axis=1)


@jax.jit
def _rows_usable(logits: Array) -> Array:
    # A sum is sure to carry a NaN, which a vectorised maximum is not.
    return jnp.isfinite(logits.max(axis=1)) & ~jnp.isnan(logits.sum(axis=1))


@jax.jit
def _counts(weights: Array | None, logits: Array) -> Array:
    return as_counts(or_ones(weights, logits))
