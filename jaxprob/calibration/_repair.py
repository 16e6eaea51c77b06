"""What all repairs of a classifier share: their input, and how they predict."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, is_traced, nan_unless, require
from jaxprob._blocks import on_device
from jaxprob._record import Record, static
from jaxprob._weights import as_counts, check_weights, on_host, or_ones
from jaxprob.calibration._forecasts import check_labels, require_probs

FLOOR = 1e-12
_ROWS_TO_JUDGE = 20


class Repair(Record):
    """A fitted map from a model's outputs to better probabilities.

    Attributes:
        from_probs: Whether it was fitted on, and so takes, probabilities rather than logits.
        num_classes: Two for an event.
    """

    from_probs: bool = static()
    num_classes: int = static()

    def predict(self, logits: ArrayLike) -> Array:
        """Probabilities in the shape of the input, which is of the kind that the fit was given."""
        return self._predict(logits, log=False)

    def predict_log(self, logits: ArrayLike) -> Array:
        """`(n, k)` log probabilities, two columns for an event. These never underflow."""
        return self._predict(logits, log=True)

    def _predict(self, logits: ArrayLike, *, log: bool) -> Array:
        scores = as_floats(logits, "logits", ndim=(1, 2))
        if (scores.shape[1:] or (2,)) != (self.num_classes,):
            raise ValueError(f"this was fitted on {self.num_classes} classes; got {scores.shape}")
        columns, ok = _as_columns(scores, self.from_probs)
        result: Array = _apply(self, columns, log=log, event=scores.ndim == 1)
        return nan_unless(ok, result)

    def _log_probs(self, logits: Array) -> Array:
        """The map itself, from `(n, k)` logits. This base leaves them as they are."""
        return jax.nn.log_softmax(logits)


@jax.jit(static_argnames=("log", "event"))
def _apply(repair: Repair, logits: Array, *, log: bool, event: bool) -> Array:
    log_probs = repair._log_probs(logits).astype(logits.dtype)
    if log:
        return log_probs
    # Rounding to 0 or 1 would make the log loss of one surprise infinite.
    limits = np.finfo(logits.dtype)
    probs = jnp.where(log_probs == -jnp.inf, 0, jnp.maximum(jnp.exp(log_probs), limits.tiny))
    return jnp.minimum(probs[:, 1], 1 - limits.epsneg) if event else probs


class Training(Record):
    """Checked input to a fit: `(n, k)` logits, and weights that sum to the effective rows."""

    logits: Array
    labels: Array
    weights: Array
    from_probs: bool = static()

    @property
    def input_kind(self) -> dict[str, Any]:
        """The fields of `Repair`."""
        return {"from_probs": self.from_probs, "num_classes": self.logits.shape[1]}


def check_training(
    logits: ArrayLike, labels: ArrayLike, weights: ArrayLike | None, from_probs: bool | None
) -> tuple[Training, Array | bool]:
    """Check the arguments that every `fit_*` of a classifier takes."""
    scores = as_floats(logits, "logits", ndim=(1, 2))
    y, ok = check_labels(labels, scores, "logits")
    w, weights_ok = check_weights(weights, len(scores))
    if from_probs is None and len(scores) >= _ROWS_TO_JUDGE:
        ok &= require(
            ~_look_like_probs(on_host(scores)[:1000]),
            "these logits look like probabilities; pass from_probs=True, or False if they are not",
        )
    columns, scores_ok = _as_columns(scores, bool(from_probs))
    data = Training(columns, jnp.asarray(y), _counts(w, columns), bool(from_probs))
    return data, ok & weights_ok & scores_ok


def to_logits(probs: ArrayLike, *, floor: float = FLOOR) -> Array:
    """Log odds of `(n,)` probabilities, or logs of `(n, k)`, none counting as less than `floor`."""
    logits, ok = _logits_of(as_floats(probs, "probs", ndim=(1, 2)), floor)
    return nan_unless(ok, on_device(logits))


def log_odds(logits: Array) -> Array:
    """Each class against the rest, all finite: `(n, k)`, or `(n, 1)` for two classes."""
    if logits.shape[1] == 2:
        odds = logits[:, 1:] - logits[:, :1]
    else:
        log_probs = jax.nn.log_softmax(logits)
        odds = log_probs - jnp.log(-jnp.expm1(log_probs))
    return jnp.where(jnp.isinf(odds), -jnp.sign(odds) * float(np.log(FLOOR)), odds)


def _look_like_probs(scores: AnyArray) -> Any:
    in_range = ((scores >= 0) & (scores <= 1.001)).all() & ((scores > 0) & (scores < 1)).any()
    if scores.ndim == 1:
        return in_range
    return in_range & (abs(scores.clip(0, 1).sum(axis=1) - 1) < 0.02).all()


def _logits_of(probs: AnyArray, floor: float) -> tuple[AnyArray, Array | bool]:
    probs, xp = on_host(probs), jnp if is_traced(probs) else np
    ok = require_probs(probs)
    with np.errstate(divide="ignore"):
        logs = xp.log(probs.clip(floor, 1))
        return logs if probs.ndim == 2 else logs - xp.log((1 - probs).clip(floor, 1)), ok


def _as_columns(scores: AnyArray, from_probs: bool) -> tuple[Array, Array | bool]:
    scores, ok = _logits_of(scores, FLOOR) if from_probs else (scores, True)
    columns = on_device(scores) if scores.ndim == 2 else _two_columns(scores)
    message = "logits must not be NaN, and each row's largest must be finite"
    return columns, ok & require(_rows_usable(columns), message)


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
