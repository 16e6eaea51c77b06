"""The conformal quantile: plain, by group and weighted."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxprob._arrays import AnyArray, ArrayLike, epsilon, is_traced, nan_unless
from jaxprob._blocks import each_row, split_for_sharing
from jaxprob._entry import entry, warn
from jaxprob._kernel import kernel
from jaxprob._record import Record, static
from jaxprob._select import count_where, select
from jaxprob.conformal._inputs import Names, Rows, brief
from jaxprob.conformal._rank import Alpha, parse_alpha, points_needed, rank
from jaxprob.conformal._table import ScoreTable, in_order, tabulate

_FEW_GROUPS = 64
"""Up to so many, a selection for each group is cheaper than one sort of everything."""


class InfiniteBoundWarning(UserWarning):
    """The calibration data are too few for a finite bound at the requested `alpha`."""


class Threshold(Record):
    """The largest score that a test point may have.

    Attributes:
        alpha: The miscoverage rate, or `(a,)` of them.
        value: The quantile, shaped like `alpha`, with a last axis if there are groups. None when
            weighted, because it then depends on the test point's weight.
        table: The weighted scores, or None.
        groups: The groups' names, or None.
    """

    alpha: Array
    value: Array | None
    table: ScoreTable | None
    groups: Names | None = static(default=None)

    def locate(
        self, rows: Rows, groups: Any, weights: ArrayLike | None
    ) -> tuple[AnyArray | None, AnyArray | None]:
        """Check test points' groups and weights against the fit, and convert them for `at`."""
        require_as_fitted("groups", groups, self.groups is not None)
        require_as_fitted("weights", weights, self.table is not None)
        codes = None if self.groups is None else rows.codes(groups, "groups", self.groups)
        masses = rows.weights(weights)
        self.warn_if_outweighed(codes, masses)
        return codes, masses

    def at(self, code: Array | None, weight: AnyArray | None) -> Array:
        """The threshold of one test point, shaped like `alpha`."""
        if self.value is not None:
            return self.value if code is None else self.value[..., code]
        assert self.table is not None
        assert weight is not None
        table, group = self.table, 0 if code is None else code
        own = table.relative(weight)
        total = table.weight_from(group, table.starts[group]) + own

        def one(alpha: Array) -> Array:
            # The slack keeps rounding from moving equal weights off the exact rank.
            budget = alpha * total * (1 + 4 * epsilon(alpha, table.tail, own)) - own
            place = table.find(group, lambda i: table.weight_from(group, i + 1) <= budget)
            score = jnp.where(total > 0, table.score_at(group, place), jnp.inf)
            return jnp.where(jnp.isnan(budget), jnp.nan, score)

        return jnp.asarray(jnp.vectorize(one)(self.alpha))

    def warn_if_outweighed(self, codes: AnyArray | None, weights: AnyArray | None) -> None:
        """Warn if known test weights are so large that their thresholds are infinite."""
        if self.table is None or weights is None or is_traced(self, codes, weights):
            return
        table = jax.device_get(self.table)
        totals = -np.diff(table.tail[table.starts])[0 if codes is None else codes] * table.unit
        alpha = np.min(np.asarray(self.alpha))
        if heavy := np.sum(weights > alpha * (totals + weights) * (1 + 1e-6)):
            _warn(
                f"{heavy} of {weights.size} test weights exceed alpha={alpha:.4g} of the total "
                "weight, so their bounds are infinite; add calibration points that resemble them"
            )


@entry
def quantile(
    scores: ArrayLike,
    alpha: ArrayLike = 0.1,
    *,
    mask: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    num_groups: int | None = None,
    weights: ArrayLike | None = None,
    test_weights: ArrayLike | None = None,
) -> Array:
    """The ceil((n + 1)(1 - alpha))-th smallest score.

    A new score, exchangeable with these, is at most the result with probability at least
    `1 - alpha`, and under `1 - alpha + 1 / (n + 1)` if there are no ties.

    Args:
        scores: `(n,)` nonconformity scores of held-out points; larger is stranger.
        alpha: The miscoverage rate, or `(a,)` of them.
        mask: `(n,)` true for the rows that count. The others may hold anything.
        groups: `(n,)` labels, for one quantile a group, in sorted order of the labels.
        num_groups: Static. Declares `groups` to be codes from 0; needed when they are traced.
        weights: `(n,)` ratios of test to calibration density, up to a constant.
        test_weights: That ratio at the test point, or `(m,)` at several. Goes with `weights`.

    Returns:
        An array with the axes of `alpha`, the groups and `test_weights`, in that order. It is
        infinite, with an `InfiniteBoundWarning`, where there are too few points.

    Examples:
        >>> quantile(range(1, 100), [0.1, 0.45]).tolist()
        [90.0, 55.0]
    """
    if (weights is None) != (test_weights is None):
        raise ValueError("give weights and test_weights together: the test point has mass too")
    rows = Rows(mask)
    values = rows.floats(scores, "scores", finite=False)
    codes, names = rows.groups(groups, num_groups)
    threshold = calibrate(values, parse_alpha(alpha), rows, codes, names, rows.weights(weights))
    if threshold.value is not None:
        return threshold.value
    test = Rows(single=True)
    masses = test.weights(test_weights, "test_weights")
    if names is None:
        threshold.warn_if_outweighed(None, masses)
    return nan_unless(test.ok, _weighted_quantiles(masses, threshold=threshold))


def calibrate(
    scores: AnyArray,
    alpha: Alpha,
    rows: Rows,
    codes: AnyArray | None = None,
    names: Names | None = None,
    weights: AnyArray | None = None,
    *,
    noun: str = "group",
) -> Threshold:
    """Find the threshold of checked scores. `noun` is what a warning calls a group."""
    if len(scores) == 0:
        raise ValueError("there are no calibration points")
    if weights is None:
        warn_if_too_few(len(scores), alpha, rows.mask, codes, names, noun)
    size, rest = len(names or [0]), None
    columns = [scores, rows.mask, codes, weights]
    if weights is not None or size > _FEW_GROUPS:
        top = 1.0 if is_traced(alpha) else float(alpha.value.max())
        columns = in_order(scores, rows.mask, codes, weights, size, top)
    elif rows.mask is None and codes is None:
        columns[0], rest = split_for_sharing(scores)
    threshold = _calibrate(*columns, rest=rest, alpha=alpha, size=size)
    return nan_unless(rows.ok, threshold.replace(groups=names))


def require_as_fitted(name: str, value: Any, fitted: bool) -> None:
    """Raise unless an argument is given to `predict` exactly when it was to the fit."""
    if fitted and value is None:
        raise ValueError(f"this was fitted with {name}, so predict needs the test points' {name}")
    if value is not None and not fitted:
        raise ValueError(f"this was fitted without {name}, so predict cannot use {name}")


def warn_if_too_few(
    size: int,
    alpha: Alpha,
    mask: AnyArray | None = None,
    codes: AnyArray | None = None,
    names: Names | None = None,
    noun: str = "group",
) -> None:
    """Warn where known counts are too small for a finite quantile."""
    if is_traced(alpha, mask, codes):
        return
    needed = points_needed(alpha)
    if codes is None or names is None:
        count = size if mask is None else np.count_nonzero(mask)
        if count < needed:
            _warn(f"{needed} calibration points are needed for a finite bound; got {count}")
        return
    counts = np.bincount(codes, mask, minlength=len(names))
    if short := [name for name, count in zip(names, counts, strict=True) if count < needed]:
        _warn(
            f"{needed} calibration points are needed in each {noun} for a finite bound; "
            f"too few in {noun} {brief(short)}"
        )


def _warn(message: str) -> None:
    warn(message, InfiniteBoundWarning)


@kernel("size", counts="mask", float64=True)
def _calibrate(
    scores: Array,
    mask: Array | None,
    codes: Array | None,
    weights: Array | None,
    *,
    rest: Array | None,
    alpha: Alpha,
    size: int,
) -> Threshold:
    rates = jnp.asarray(alpha.value, scores.dtype)
    if weights is not None:
        return Threshold(rates, None, tabulate(scores, mask, codes, weights, size))

    def among(members: Array | None, alpha: Alpha) -> Array:
        if members is None:
            parts = [scores] if rest is None else [scores, rest]
            return select(parts, rank(sum(map(len, parts)), alpha))
        count = count_where([members], jnp.asarray)
        return select([jnp.where(members, scores, jnp.inf)], rank(count, alpha))

    def one(alpha: Alpha) -> Array:
        if codes is None:
            value = among(mask, alpha)
        elif size <= _FEW_GROUPS:
            kept = codes if mask is None else jnp.where(mask, codes, size)
            value = lax.map(lambda group: among(kept == group, alpha), jnp.arange(size))
        else:
            table = tabulate(scores, mask, codes, None, size)
            places = table.starts[:-1] + rank(jnp.diff(table.starts), alpha) - 1
            value = table.score_at(jnp.arange(size), places)
        return jnp.where(jnp.isnan(alpha.value), jnp.nan, value)

    return Threshold(rates, lax.map(one, alpha) if rates.ndim else one(alpha), None)


@kernel(row_axis=-1, float64=True)
def _weighted_quantiles(weights: Array, *, threshold: Threshold) -> Array:
    def one(weight: Array) -> Array:
        if threshold.groups is None:
            return threshold.at(None, weight)
        return jax.vmap(threshold.at, (0, None), -1)(jnp.arange(len(threshold.groups)), weight)

    return each_row(one, weights)
