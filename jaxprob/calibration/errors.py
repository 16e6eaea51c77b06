"""How far probabilities are from the frequencies that follow them.

With `(n,)` probabilities these describe the event. With `(n, k)` they describe the top label: the
largest probability against whether its class, the first of any tie, was right.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import ArrayLike, nan_unless
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._record import Record
from jaxprob._weights import bin_sums, or_ones, ratio, weighted_mean
from jaxprob.calibration._bins import Binned, Bins, bin_edges, binned
from jaxprob.calibration._forecasts import Events, Forecasts, check_forecasts

_GRID_STEPS = 2048


@entry
def ece(
    probs: ArrayLike,
    labels: ArrayLike,
    num_bins: int = 15,
    *,
    bins: Bins = "width",
    weights: ArrayLike | None = None,
) -> Array:
    """Expected calibration error: the mean gap between a bin's probability and its frequency.

    Chance alone makes it positive. `reliability_curve` says by how much at this sample size.

    Args:
        probs: `(n,)` probabilities of the event, or `(n, k)` for the error of the top label.
        labels: `(n,)` outcomes, 0 or 1, or column numbers.
        num_bins: Static. Ignored when `bins` lists edges.
        bins: `"width"`, `"mass"` (equal weight in each, ties kept together) or increasing edges.
            Bins are (lo, hi], with the first one closed.
        weights: `(n,)` relative weights.

    Examples:
        >>> print(f"{ece([0.95, 1.0], [1, 0], num_bins=10):.3f}")
        0.475
    """
    return _measure(Binned.ece, check_forecasts(probs, labels, weights), num_bins, bins)


@entry
def max_calibration_error(
    probs: ArrayLike,
    labels: ArrayLike,
    num_bins: int = 15,
    *,
    bins: Bins = "width",
    weights: ArrayLike | None = None,
) -> Array:
    """The largest gap in any bin, however few rows it has. Arguments are as for `ece`."""
    return _measure(_largest_gap, check_forecasts(probs, labels, weights), num_bins, bins)


@entry
def debiased_ece(
    probs: ArrayLike,
    labels: ArrayLike,
    num_bins: int = 15,
    *,
    bins: Bins = "width",
    weights: ArrayLike | None = None,
) -> Array:
    """The root mean squared gap, after taking each bin's sampling variance out of its square.

    It is often zero for a calibrated model. Being a root mean square, it is at least the true ECE
    in a large sample. Bins of one row say nothing and add nothing. Arguments are as for `ece`.
    """
    return _measure(_debiased_gap, check_forecasts(probs, labels, weights), num_bins, bins)


@entry
def classwise_ece(
    probs: ArrayLike,
    labels: ArrayLike,
    num_bins: int = 15,
    *,
    bins: Bins = "width",
    weights: ArrayLike | None = None,
) -> Array:
    """The `(k,)` ECEs of each column of `probs` as a forecast of its class; average them for one.

    Arguments are as for `ece`.
    """
    forecasts = check_forecasts(probs, labels, weights)
    if forecasts.probs.ndim != 2:
        raise ValueError("classwise_ece needs (n, k) probs; use ece for an event")
    return _measure_classes(Binned.ece, forecasts, num_bins, bins)


@entry
def smooth_ece(probs: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """Błasiok and Nakkiran's ECE, which has no bins and is continuous in the probabilities.

    Gaps are smoothed by a Gaussian reflected at 0 and 1, whose width is set equal to the error that
    results, but at least 0.001. Arguments are as for `ece`.
    """
    forecasts = check_forecasts(probs, labels, weights)
    return nan_unless(forecasts.ok, _smooth_error(*forecasts.events))


class BrierDecomposition(Record):
    """`score = reliability - resolution + uncertainty + within_bins`, exactly.

    Attributes:
        score: The Brier score.
        reliability: The mean squared gap in the bins: what recalibration could remove.
        resolution: The variance of the bins' frequencies: how much the forecast tells apart.
        uncertainty: The score of always forecasting the base rate.
        within_bins: What binning hides. Zero when each bin holds one distinct probability.
    """

    score: Array
    reliability: Array
    resolution: Array
    uncertainty: Array
    within_bins: Array


@entry
def brier_decomposition(
    probs: ArrayLike,
    labels: ArrayLike,
    num_bins: int = 15,
    *,
    bins: Bins = "width",
    weights: ArrayLike | None = None,
) -> BrierDecomposition:
    """Murphy's parts of `brier_score`, summed over any classes. Arguments are as for `ece`."""
    forecasts = check_forecasts(probs, labels, weights)
    if forecasts.probs.ndim == 1:
        return _measure(_murphy, forecasts, num_bins, bins)
    parts: BrierDecomposition = jax.tree.map(
        jnp.sum, _measure_classes(_murphy, forecasts, num_bins, bins)
    )
    return parts


def _measure[T](
    statistic: Callable[[Binned], T], forecasts: Forecasts, num_bins: int, bins: Bins
) -> T:
    edges, ok = bin_edges(forecasts.events, num_bins, bins)
    result: T = _of_events(*forecasts.events, edges=edges, statistic=statistic)
    return nan_unless(forecasts.ok & ok, result)


def _measure_classes[T](
    statistic: Callable[[Binned], T], forecasts: Forecasts, num_bins: int, bins: Bins
) -> T:
    events = Events(forecasts.probs, forecasts.labels, forecasts.events.weights)
    edges, ok = bin_edges(events, num_bins, bins)
    result: T = _of_classes(*events, edges=edges, statistic=statistic)
    return nan_unless(forecasts.ok & ok, result)


@kernel("statistic", counts="weights")
def _of_events(
    probs: Array, outcomes: Array, weights: Array | None, *, edges: Array, statistic: Any
) -> Any:
    return statistic(binned(probs, outcomes, weights, edges))


@kernel("statistic", counts="weights")
def _of_classes(
    probs: Array, labels: Array, weights: Array | None, *, edges: Array, statistic: Any
) -> Any:
    def one_class(column: Array) -> Any:
        own_edges = edges if edges.ndim == 1 else edges[:, column]
        return statistic(binned(probs.T[column].clip(0, 1), labels == column, weights, own_edges))

    return jax.lax.map(one_class, jnp.arange(probs.shape[1]))


def _largest_gap(rows: Binned) -> Array:
    return jnp.abs(rows.mean(rows.outcomes - rows.probs)).max()


def _debiased_gap(rows: Binned) -> Array:
    gaps, frequencies = rows.mean(rows.outcomes - rows.probs), rows.mean(rows.outcomes)
    spare = rows.effective_counts() - 1
    squares = jnp.where(spare > 1e-4, gaps**2 - ratio(frequencies * (1 - frequencies), spare), 0)
    square = (rows.shares() * squares).sum()
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)


def _murphy(rows: Binned) -> BrierDecomposition:
    residuals = rows.outcomes - rows.probs
    score = weighted_mean(residuals**2, rows.weights)
    base_rate = weighted_mean(rows.outcomes, rows.weights)
    reliability = (rows.shares() * rows.mean(residuals) ** 2).sum()
    resolution = (rows.shares() * (rows.mean(rows.outcomes) - base_rate) ** 2).sum()
    uncertainty = base_rate * (1 - base_rate)
    within_bins = score - reliability + resolution - uncertainty
    return BrierDecomposition(score, reliability, resolution, uncertainty, within_bins)


@kernel(counts="weights")
def _smooth_error(probs: Array, outcomes: Array, weights: Array | None) -> Array:
    weights = or_ones(weights, probs)
    residuals = weights * (outcomes - probs) / weights.sum()
    # Share each residual between two grid points, on a circle that runs from 0 to 1 and back.
    left = jnp.minimum((probs * _GRID_STEPS).astype(jnp.int32), _GRID_STEPS - 1)
    to_right = residuals * (probs * _GRID_STEPS - left)
    grid = bin_sums(residuals - to_right, left, _GRID_STEPS + 1)
    grid += bin_sums(to_right, left + 1, _GRID_STEPS + 1)
    cosines = jnp.fft.rfft(grid, 2 * _GRID_STEPS).real
    frequencies = jnp.pi * jnp.arange(len(cosines), dtype=probs.dtype)

    def error_at(width: Array) -> Array:
        return jnp.abs(jnp.fft.irfft(cosines * jnp.exp(-0.5 * (frequencies * width) ** 2))).sum()

    def bisect(excess: Callable[[Array], Array], start: Array) -> Array:
        def halve(step: Array, width: Array) -> Array:
            return width + jnp.sign(excess(width)) * jnp.ldexp(start, -step - 1)

        width: Array = jax.lax.fori_loop(0, 24, halve, start)
        return width

    width = jax.lax.custom_root(
        lambda width: error_at(jnp.maximum(width, 1e-3)) - width,
        jnp.array(0.5, probs.dtype),
        bisect,
        lambda slope, value: value / slope(jnp.ones_like(value)),
    )
    return error_at(jnp.maximum(width, 1e-3))
