"""Isotonic regression and histogram binning: repairs that assume no formula, and need more data.

With more than two classes, each is repaired against the rest and the rows are normalised.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import ArrayLike, nan_unless
from jaxprob._entry import entry
from jaxprob._record import static
from jaxprob._select import sort_order
from jaxprob._weights import bin_sums, ratio
from jaxprob.calibration._bins import Bins, bin_edges, bin_of, binned
from jaxprob.calibration._forecasts import Events
from jaxprob.calibration._repair import FLOOR, Repair, Training, check_training, log_odds

_TIE_BREAK = 1e-3


class IsotonicRegression(Repair):
    """Straight lines through increasing points, a row for each class (one row for an event).

    Attributes:
        knots: Log odds.
        values: The probability at each knot.
        keep_order: Whether a thousandth of the original probability is mixed in to break ties.
    """

    knots: Array
    values: Array
    keep_order: bool = static()

    def _log_probs(self, logits: Array) -> Array:
        odds = log_odds(logits)
        probs = jax.vmap(jnp.interp, (1, 0, 0), 1)(odds, self.knots, self.values)
        if self.keep_order:
            probs += _TIE_BREAK * (jax.nn.sigmoid(odds) - probs)
        return _normalised_logs(probs)


class HistogramBinning(Repair):
    """One probability for each bin, a row for each class (one row for an event)."""

    edges: Array
    values: Array

    def _log_probs(self, logits: Array) -> Array:
        def look_up(probs: Array, edges: Array, values: Array) -> Array:
            return values[bin_of(probs, edges)]

        probs = _class_probs(logits)
        return _normalised_logs(jax.vmap(look_up, (1, 0, 0), 1)(probs, self.edges, self.values))


@entry
def fit_isotonic(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    from_probs: bool | None = None,
    prior: float = 0.5,
    keep_order: bool = True,
    max_knots: int = 10_000,
) -> IsotonicRegression:
    """Fit the increasing map with the least loss. It never predicts exactly 0 or 1.

    Args:
        logits: As for `fit_temperature`.
        labels: Likewise.
        weights: Likewise.
        from_probs: Likewise.
        prior: Static. Imagined rows: this many events at the lowest forecast, and as many
            non-events at the highest. With zero, only a floor of 1e-12 keeps the ends open.
        keep_order: Static. Tilt each step towards its neighbours, by at most its standard
            error, and keep different forecasts different. False gives the textbook staircase.
        max_knots: Static. With more rows than this, neighbours are first pooled in equal groups.
    """
    if not prior >= 0 or max_knots < 2:
        raise ValueError(f"need prior >= 0 and max_knots >= 2; got {prior}, {max_knots}")
    data, source = check_training(logits, labels, weights, from_probs)
    return source.finish(solve_isotonic(data, prior, keep_order, max_knots))


@entry
def fit_histogram(
    logits: ArrayLike,
    labels: ArrayLike,
    num_bins: int = 15,
    *,
    bins: Bins = "mass",
    weights: ArrayLike | None = None,
    from_probs: bool | None = None,
) -> HistogramBinning:
    """Replace each forecast by the frequency in its bin.

    Each bin gets one imagined row at its middle, so an empty bin keeps its meaning and none gives 0
    or 1. `num_bins` and `bins` are as for `ece`, the other arguments as for `fit_temperature`.
    """
    data, source = check_training(logits, labels, weights, from_probs)
    probs = _class_probs(data.logits)
    edges, edges_ok = bin_edges(Events(probs, data.labels, data.weights), num_bins, bins)
    fitted: HistogramBinning = _frequencies(data, probs, edges)
    return source.finish(nan_unless(edges_ok, fitted))


def solve_isotonic(
    data: Training, prior: float = 0.5, keep_order: bool = True, max_knots: int = 10_000
) -> IsotonicRegression:
    """The core of `fit_isotonic`."""
    odds = _odds_to_sort(data)
    order = sort_order(odds)
    fitted: IsotonicRegression = _isotonic(data, odds, order, prior, keep_order, max_knots)
    return fitted


@jax.jit
def _odds_to_sort(data: Training) -> Array:
    """A row for each class, in which rows of weight zero will come last."""
    return jnp.where(data.weights > 0, log_odds(data.logits).T, jnp.inf)


@partial(jax.jit, static_argnames=("keep_order", "max_knots"))
def _isotonic(
    data: Training, odds: Array, order: Array, prior: float, keep_order: bool, max_knots: int
) -> IsotonicRegression:
    count, size = (data.weights > 0).sum(), min(len(data.weights), max_knots)

    def one_class(column: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        x, happened, weights = (
            row.at[column[2]].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for row in (*column[:2], data.weights)
        )
        # Groups of equal size, except that one starts early rather than split a tie.
        starts = jnp.searchsorted(x, x[jnp.arange(1, size) * -(-count // size)])
        groups = jnp.cumsum(jnp.zeros(len(x), jnp.int32).at[starts].add(1))
        x = jnp.where(weights > 0, x, 0)
        rows, events, moment = (bin_sums(weights * v, groups, size) for v in (1, happened, x))
        used = jnp.flatnonzero(rows > 0, size=size, fill_value=0)
        first, last = used[0], used.max()
        padded = rows.at[first].add(prior).at[last].add(prior)
        blocks, values = _pool_violators(events.at[first].add(prior), padded)
        if keep_order:
            values = _tilted(values, blocks, rows)
        centres = ratio(moment, rows)
        knots = jnp.where(rows > 0, centres, centres[first])
        return jax.lax.cummax(knots), values

    knots, values = jax.lax.map(one_class, (odds, _outcomes(data), order))
    return IsotonicRegression(**data.input_kind, knots=knots, values=values, keep_order=keep_order)


def _tilted(values: Array, blocks: Array, rows: Array) -> Array:
    """Join the steps' middle rows by straight lines, moving no value by over its standard error.

    Distance is counted in rows, since a forecast of 0 or 1 is as far away as its floor puts it.
    """
    passed = jnp.cumsum(rows)
    places = jax.lax.cummax(jnp.where(rows > 0, passed - rows / 2, 0))
    sizes, moments = (
        jax.ops.segment_sum(v, blocks, len(rows))[blocks] for v in (rows, rows * places)
    )
    joined = jnp.interp(places, jax.lax.cummax(ratio(moments, sizes)), values)
    errors = jnp.sqrt(ratio(values * (1 - values), sizes))
    return jnp.clip(joined, values - errors, values + errors)


def _pool_violators(events: Array, rows: Array) -> tuple[Array, Array]:
    """Each group's block and fitted value. All neighbours that are out of order merge at once."""

    def fitted(starts: Array) -> tuple[Array, Array]:
        blocks = jnp.maximum(jnp.cumsum(starts) - 1, 0)
        top, bottom = (jax.ops.segment_sum(v, blocks, len(rows)) for v in (events, rows))
        return blocks, ratio(top, bottom)[blocks]

    def merge(state: tuple[Array, Array]) -> tuple[Array, Array]:
        blocks, values = fitted(state[0])
        starts = state[0] & ((values > jnp.roll(values, 1)) | (blocks == 0))
        return starts, (starts != state[0]).any()

    return fitted(jax.lax.while_loop(lambda state: state[1], merge, (rows > 0, jnp.array(True)))[0])


@jax.jit
def _frequencies(data: Training, probs: Array, edges: Array) -> HistogramBinning:
    def one_class(column: tuple[Array, Array, Array]) -> Array:
        rows = binned(*column[:2], data.weights, column[2])
        middles = (column[2][1:] + column[2][:-1]) / 2
        return (rows.total(rows.outcomes) + middles) / (rows.total() + 1)

    edges = jnp.broadcast_to(edges.T, (probs.shape[1], len(edges))).astype(probs.dtype)
    values = jax.lax.map(one_class, (probs.T, _outcomes(data), edges))
    return HistogramBinning(**data.input_kind, edges=edges, values=values)


@jax.jit
def _class_probs(logits: Array) -> Array:
    return jax.nn.sigmoid(log_odds(logits))


def _outcomes(data: Training) -> Array:
    k = data.logits.shape[1]
    return jnp.arange(1 if k == 2 else 0, k)[:, None] == data.labels


def _normalised_logs(probs: Array) -> Array:
    if probs.shape[1] == 1:
        probs = jnp.hstack([1 - probs, probs])
    probs = jnp.maximum(probs, FLOOR)
    below_one = 1 - np.finfo(probs.dtype).eps
    return jnp.log(jnp.minimum(probs / probs.sum(axis=1, keepdims=True), below_one))
