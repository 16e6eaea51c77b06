"""Thresholds that follow a stream, and hold their long-run coverage however it drifts."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxprob._arrays import ArrayLike, as_floats, epsilon, nan_unless, require
from jaxprob._blocks import on_device
from jaxprob._entry import entry
from jaxprob._kernel import padded
from jaxprob._record import Record
from jaxprob._weights import on_host
from jaxprob.conformal._inputs import Rows
from jaxprob.conformal._rank import parse_alpha
from jaxprob.conformal.thresholds import quantile


class StreamStep(Record):
    """What happened at a step.

    Attributes:
        threshold: The one in force before the score was seen.
        covered: Whether the score was within it; false if the score was missing.
        observed: False if the score was NaN.
    """

    threshold: Array
    covered: Array
    observed: Array


class AdaptiveState(Record):
    """Adaptive conformal inference: a quantile of recent scores, at a rate that moves.

    Attributes:
        threshold: For the next point. Infinite if `rate` is too small for the window, and minus
            infinity, an empty set, if `rate` has reached 1.
        rate: The working miscoverage rate, which may leave (0, 1).
        alpha: The target rate.
        step_size: How far one miss lowers `rate`.
        recent: `(window,)` the latest scores, oldest first; infinite where not yet filled.
        ordered: The same, sorted.
        count: How many of them are filled.
    """

    threshold: Array
    rate: Array
    alpha: Array
    step_size: Array
    recent: Array
    ordered: Array
    count: Array


class TrackingState(Record):
    """Quantile tracking: gradient descent on the pinball loss.

    Attributes:
        threshold: For the next point.
        alpha: The target miscoverage rate.
        step_size: How far the first miss raises the threshold, over `1 - alpha`.
        decay: The step after t scores is `step_size / (t + 1) ** decay`.
        count: Scores seen so far.
    """

    threshold: Array
    alpha: Array
    step_size: Array
    decay: Array
    count: Array


@entry
def adaptive_init(
    scores: ArrayLike, alpha: float = 0.1, *, step_size: float = 0.005, window: int | None = None
) -> AdaptiveState:
    """Start adaptive conformal inference (Gibbs and Candès, 2021).

    For any scores at all, the miss rate over T steps is within
    `(max(alpha, 1 - alpha) + step_size) / (step_size * T)` of `alpha`.

    Args:
        scores: `(n,)` calibration scores in time order. May be empty if `window` is given.
        alpha: The target miscoverage rate.
        step_size: Larger adapts sooner, but gives an infinite threshold more often.
        window: Static. How many recent scores the quantile uses; by default n.
    """
    rows = Rows()
    values = jnp.asarray(rows.floats(scores, "scores"))
    window = len(values) if window is None else window
    if window < 1:
        raise ValueError("give some scores, or a window of at least 1")
    kept = values[-window:]
    recent = jnp.pad(kept, (window - len(kept), 0), constant_values=jnp.inf)
    rate, step = _settings(rows, alpha, step_size, values)
    state = AdaptiveState(rate, rate, rate, step, recent, jnp.sort(recent), jnp.array(len(kept)))
    started: AdaptiveState = _with_threshold(state)
    return nan_unless(rows.ok, started)


@entry
def adaptive_step(state: AdaptiveState, score: ArrayLike) -> tuple[AdaptiveState, StreamStep]:
    """Take in one score. NaN, a missing one, leaves the state as it is."""
    return _adaptive_step(state, as_floats(score, "score", ndim=0, gaps=True))  # type: ignore[no-any-return]


@entry
def tracking_init(
    scores: ArrayLike, alpha: float = 0.1, *, step_size: float | None = None, decay: float = 0.0
) -> TrackingState:
    """Start quantile tracking (Angelopoulos, Candès and Tibshirani, 2023).

    The threshold stays finite. With no decay, and scores that stay in a range of length B, the
    miss rate over T steps is within `(B + step_size) / (step_size * T)` of `alpha`.

    Args:
        scores: `(n,)` calibration scores, which set the first threshold.
        alpha: The target miscoverage rate.
        step_size: In the scores' units; by default half their standard deviation.
        decay: In [0, 1). Above 0.5 the threshold converges when the scores do not drift.
    """
    rows = Rows()
    values = rows.floats(scores, "scores")
    first = jnp.minimum(quantile(values, alpha), values.max())
    if step_size is None:
        rows.require(values.max() > values.min(), "the scores are all equal, so give step_size")
    rate, step = _settings(rows, alpha, values.std() / 2 if step_size is None else step_size, first)
    rows.require((decay >= 0) & (decay < 1), "decay must be in [0, 1)")
    state = TrackingState(first, rate, step, jnp.asarray(decay, rate.dtype), jnp.array(0))
    return nan_unless(rows.ok, state)


@entry
def tracking_step(state: TrackingState, score: ArrayLike) -> tuple[TrackingState, StreamStep]:
    """Take in one score. NaN, a missing one, leaves the state as it is."""
    return _tracking_step(state, as_floats(score, "score", ndim=0, gaps=True))  # type: ignore[no-any-return]


@entry
def run_stream[S: (AdaptiveState, TrackingState)](
    state: S, scores: ArrayLike
) -> tuple[S, StreamStep]:
    """Step through `(time,)` scores; return the last state and what happened at each step.

    Examples:
        >>> state = tracking_init([1, 2, 3], alpha=0.25, step_size=1.0)
        >>> run_stream(state, [5, 0, 0])[1].threshold.tolist()
        [3.0, 3.75, 3.5]
    """
    step = _adaptive_step if isinstance(state, AdaptiveState) else _tracking_step
    values = as_floats(scores, "scores", ndim=1, gaps=True)
    last, steps = _scan(state, *padded(values, None, counts=1), step=step)
    return last, jax.tree.map(lambda column: on_device(on_host(column)[: len(values)]), steps)


@jax.jit(static_argnames="step")
def _scan(state: Any, scores: Array, real: Array | None, *, step: Any) -> Any:
    return lax.scan(step, state, scores if real is None else jnp.where(real, scores, jnp.nan))


def _settings(rows: Rows, alpha: float, step_size: ArrayLike, like: Array) -> tuple[Array, Array]:
    rate, step = parse_alpha(alpha).value, as_floats(step_size, "step_size", ndim=0)
    require(rate.ndim == 0, "alpha must be one rate; use vmap for several")
    rows.require((step > 0) & (step < jnp.inf), "step_size must be positive and finite")
    return jnp.asarray(rate, like.dtype), jnp.asarray(step, like.dtype)


def _judge(threshold: Array, score: Array) -> StreamStep:
    return StreamStep(threshold, score <= threshold, ~jnp.isnan(score))


@jax.jit
def _with_threshold(state: AdaptiveState) -> AdaptiveState:
    rate = state.rate * (1 + 2 * epsilon(state.rate))
    rank = state.count + 1 - jnp.floor((state.count + 1) * rate).astype(int)
    inside = jnp.where(rank < 1, -jnp.inf, state.ordered[jnp.clip(rank, 1, state.count) - 1])
    threshold = jnp.where(rank > state.count, jnp.inf, inside)
    return state.replace(threshold=jnp.where(jnp.isnan(rate), jnp.nan, threshold))


@jax.jit
def _adaptive_step(state: AdaptiveState, score: Array) -> tuple[AdaptiveState, StreamStep]:
    score = score.astype(state.threshold.dtype)
    step = _judge(state.threshold, score)
    # Drop the oldest score and insert the new one by shifting, which needs no sort.
    infinity = jnp.full(1, jnp.inf, score.dtype)
    following = jnp.concatenate([state.ordered[1:], infinity])
    rest = jnp.where(state.ordered < state.recent[0], state.ordered, following)
    updated = state.replace(
        rate=state.rate + state.step_size * (state.alpha - ~step.covered),
        recent=jnp.append(state.recent[1:], score),
        ordered=jnp.clip(score, jnp.concatenate([-infinity, rest[:-1]]), rest),
        count=jnp.minimum(state.count + 1, len(rest)),
    )
    kept = jax.tree.map(lambda new, old: jnp.where(step.observed, new, old), updated, state)
    return _with_threshold(kept), step


@jax.jit
def _tracking_step(state: TrackingState, score: Array) -> tuple[TrackingState, StreamStep]:
    step = _judge(state.threshold, score.astype(state.threshold.dtype))
    size = state.step_size / (state.count + 1) ** state.decay
    move = jnp.where(step.observed, size * (~step.covered - state.alpha), 0)
    return state.replace(threshold=state.threshold + move, count=state.count + step.observed), step
