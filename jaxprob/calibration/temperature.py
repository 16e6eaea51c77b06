"""Temperature scaling: one number that softens or sharpens every forecast."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import ArrayLike
from jaxprob._blocks import by_blocks
from jaxprob._entry import entry
from jaxprob._weights import weighted_mean
from jaxprob.calibration._repair import Repair, Training, check_training

BOUNDS = (1e-4, 1e4)
_MAX_ITERS, _SAMPLE_ROWS = 60, 1024
_LOWEST = -80.0  # Exponents stop here, short of underflow, so that -inf needs no other care.


class TemperatureScaling(Repair):
    """`softmax(logits / temperature)`, which keeps every row's ranking of the classes.

    Attributes:
        temperature: Above 1 for an overconfident model, below 1 for a timid one.
        at_bound: The loss was still falling at a bound: every row was right, or the logits are no
            better than guessing. Don't use a temperature at the lower bound.
        converged: The minimum was found, inside the bounds.
    """

    temperature: Array
    at_bound: Array
    converged: Array

    def _log_probs(self, logits: Array) -> Array:
        shifted = logits - logits.max(axis=1, keepdims=True)
        possible = shifted > -jnp.inf
        scaled = jnp.where(possible, shifted, 0) / self.temperature
        return jax.nn.log_softmax(jnp.where(possible, scaled, -jnp.inf))


@entry
def fit_temperature(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    from_probs: bool | None = None,
    bounds: tuple[float, float] | None = None,
) -> TemperatureScaling:
    """Solve for the temperature with the least log loss, on data the model was not trained on.

    Args:
        logits: `(n, k)` logits, or `(n,)` log odds of an event. A class at `-inf` stays
            impossible; a row where it happened is left out, as no temperature can help it.
        labels: `(n,)` column numbers, or 0 and 1.
        weights: `(n,)` relative weights.
        from_probs: Static. True if `logits` holds probabilities, here and in `predict`. A zero
            counts as 1e-12, or as the least positive one if that is smaller. When it is not given,
            values that look like probabilities are refused.
        bounds: The lowest and highest temperature. By default 1e-4 and 1e4, and further out for
            logits that differ by far less or far more than 1.

    Examples:
        >>> fitted = fit_temperature([4.0, 4.0, 4.0, 4.0], [1, 1, 1, 0])
        >>> print(f"{fitted.temperature:.3f} {fitted.predict([4.0])[0]:.3f}")
        3.641 0.750
    """
    if bounds is not None and not 0 < bounds[0] < bounds[1] < float("inf"):
        raise ValueError(f"bounds must be finite, positive and increasing; got {bounds}")
    data, source = check_training(logits, labels, weights, from_probs)
    fitted: TemperatureScaling = solve_temperature(data, bounds)
    return source.finish(fitted)


@jax.jit
def solve_temperature(
    data: Training, bounds: tuple[float, float] | None = None
) -> TemperatureScaling:
    """At the minimum, the logit that the forecast expects equals the label's, on average.

    Measured down from the top logit and on log scales, that equation is nearly a straight line in
    the temperature, so Newton's method needs about four passes.
    """
    top = data.logits.max(axis=1)
    gaps = top - jnp.take_along_axis(data.logits, data.labels[:, None], axis=1)[:, 0]
    weights = jnp.where(gaps < jnp.inf, data.weights, 0)
    mean_gap = weighted_mean(gaps, weights)

    def excess_and_slope(log_temperature: Array) -> tuple[Array, Array]:
        def moments(rows: Array, top: Array) -> tuple[Array, Array]:
            shifted = jnp.maximum(rows - top[:, None], -1e30)
            exponents = jnp.maximum(shifted * jnp.exp(-log_temperature), _LOWEST)
            mass = jnp.exp(exponents)
            total = mass.sum(axis=1)
            mean = (mass * exponents).sum(axis=1) / total
            return -mean, (mass * exponents * exponents).sum(axis=1) / total - mean**2

        expected, variance = (
            weighted_mean(m, weights) for m in by_blocks(moments, data.logits, top)
        )
        return jnp.log(expected / mean_gap) + log_temperature, variance / expected

    if bounds is None:
        low, high = _log_bounds(data, top)
    else:
        low, high = jnp.log(jnp.asarray(bounds, top.dtype))
    root = _increasing_root(excess_and_slope, low, high)
    at_bound = (root.at <= low + 1e-3) | (root.at >= high - 1e-3)
    converged = root.done & ~at_bound
    return TemperatureScaling(
        **data.input_kind, temperature=jnp.exp(root.at), at_bound=at_bound, converged=converged
    )


def _log_bounds(data: Training, top: Array) -> tuple[Array, Array]:
    """`BOUNDS`, widened to reach a hundred times beyond the spread of a sample of the logits."""
    stride = len(top) // _SAMPLE_ROWS | 1
    gaps = jax.lax.stop_gradient(top[::stride, None] - data.logits[::stride])
    spread = weighted_mean(jnp.where(gaps < jnp.inf, gaps, 0).max(axis=1), data.weights[::stride])
    spread = jnp.where(spread > 0, spread, 1)
    low, high = jnp.minimum(BOUNDS[0], spread / 100), jnp.maximum(BOUNDS[1], spread * 100)
    return jnp.log(low), jnp.log(high)


class _Root(NamedTuple):
    at: Array
    low: Array
    high: Array
    done: Array
    num_iters: Array


def _increasing_root(
    evaluate: Callable[[Array], tuple[Array, Array]], low: Array, high: Array
) -> _Root:
    """Newton's method kept inside a shrinking bracket. Without a root it ends at a bound."""
    tolerance = np.finfo(low.dtype).eps ** 0.5

    def advance(root: _Root) -> _Root:
        value, slope = jax.lax.stop_gradient(evaluate(root.at))
        value = jnp.where(jnp.isnan(value), 0, value)  # Flat logits: any temperature will do.
        below, above = (
            jnp.where(value < 0, root.at, root.low),
            jnp.where(value > 0, root.at, root.high),
        )
        proposal = root.at - jnp.clip(value / jnp.maximum(slope, 1e-20), -3, 3)
        # Strictly inside, or a step of capped length could bounce between the ends for ever.
        usable = ((proposal > below) & (proposal < above)) | (proposal == root.at)
        at = jnp.where(usable, proposal, (below + above) / 2)
        return _Root(at, below, above, jnp.abs(at - root.at) < tolerance, root.num_iters + 1)

    start = _Root(jnp.clip(0, low, high), low, high, jnp.array(False), jnp.array(0))
    root = jax.lax.while_loop(lambda r: ~r.done & (r.num_iters < _MAX_ITERS), advance, start)
    # Worth nothing, but it carries the root's derivative, and costs a pass only to differentiate.
    return root._replace(at=root.at + _implicit_shift(*evaluate(root.at)))


@jax.custom_jvp
def _implicit_shift(value: Array, slope: Array) -> Array:
    return jnp.zeros_like(value)


@_implicit_shift.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return jnp.zeros_like(primals[0]), -tangents[0] / primals[1]
