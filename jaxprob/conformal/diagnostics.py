"""How intervals and sets did on labelled test points."""

from collections.abc import Hashable, Sequence
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_array,
    as_floats,
    check_level,
    nan_unless,
    same_shape,
)
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._record import Record, static
from jaxprob._select import count_where
from jaxprob.conformal._inputs import Names, Rows, class_names
from jaxprob.conformal._rank import parse_alpha, rank


class Coverage(Record):
    """An observed coverage. Any groups are on the last axis.

    Attributes:
        rate: The share of points covered; NaN where there are none.
        low: The lower end of a Wilson interval for the rate, which assumes independent points.
        high: Its upper end.
        count: How many points there are.
        groups: The groups' names, or None.
    """

    rate: Array
    low: Array
    high: Array
    count: Array
    groups: Names | None = static(default=None)


class IntervalReport(Record):
    """Intervals against their targets.

    Attributes:
        coverage: Over all points.
        width: The mean width. An interval with `lower > upper` is empty and has width 0.
        interval_score: The mean of the width plus `2 / alpha` times the distance missed by.
        infinite_rate: The share of intervals with infinite width.
        by_group: Coverage within each group, if groups were given.
    """

    coverage: Coverage
    width: Array
    interval_score: Array
    infinite_rate: Array
    by_group: Coverage | None


class SetReport(Record):
    """Label sets against the true labels.

    Attributes:
        coverage: Over all points.
        size: The mean number of labels in a set.
        empty_rate: The share of empty sets.
        by_size: Coverage among the sets of each size from 0 to k.
        by_class: Coverage within each true class.
        by_group: Coverage within each group, if groups were given.
    """

    coverage: Coverage
    size: Array
    empty_rate: Array
    by_size: Coverage
    by_class: Coverage
    by_group: Coverage | None


@entry
def coverage(
    covered: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    num_groups: int | None = None,
    mask: ArrayLike | None = None,
    level: float = 0.95,
) -> Coverage:
    """The rate of `(m,)` booleans, or one for each group, with an interval at a static `level`.

    Examples:
        >>> coverage([True, True, False, True], groups=["a", "a", "b", "b"]).rate.tolist()
        [1.0, 0.5]
    """
    rows = Rows(mask)
    hits = rows.flags(covered, "covered")
    codes, names = rows.groups(groups, num_groups)
    result = _tally_rows(hits, _mask(rows, hits), codes, names=names, z=_z(level))
    return nan_unless(rows.ok, result)


@entry
def evaluate_intervals(
    lower: ArrayLike,
    upper: ArrayLike,
    targets: ArrayLike,
    alpha: ArrayLike = 0.1,
    *,
    groups: ArrayLike | None = None,
    num_groups: int | None = None,
    mask: ArrayLike | None = None,
    level: float = 0.95,
) -> IntervalReport:
    """Coverage, width and interval score.

    Args:
        lower: `(m,)` bounds, possibly infinite, or `(a, m)` for several alphas.
        upper: Likewise.
        targets: `(m,)` true values.
        alpha: The rate, or `(a,)` rates, that the intervals were made for.
        groups: `(m,)` labels, for coverage by group.
        num_groups: Static. Declares `groups` to be codes from 0; needed when they are traced.
        mask: `(m,)` true for the rows that count.
        level: Static. The confidence level of the intervals for coverage.
    """
    rows, rate = Rows(mask), parse_alpha(alpha).value
    truth = rows.floats(targets, "targets")
    low, high = as_floats(lower, "lower", ndim=(1, 2)), as_floats(upper, "upper", ndim=(1, 2))
    same_shape(lower=low, upper=high)
    if rate.shape not in ((), low.shape[:-1]):
        raise ValueError(f"alpha {rate.shape} must have one rate for each row of {low.shape}")
    if low.ndim == 1:
        low, high = (
            rows.floats(low, "lower", finite=False),
            rows.floats(high, "upper", finite=False),
        )
    else:
        low, high = rows.table(low.T, "bounds"), rows.table(high.T, "bounds")
        rows.require((low == low) & (high == high), "bounds must not be NaN")
    codes, names = rows.groups(groups, num_groups)
    columns = *_outcomes(low, high, truth, alpha=rate), _mask(rows, truth), codes
    return nan_unless(rows.ok, _interval_report(*columns, names=names, z=_z(level)))


@entry
def evaluate_sets(
    sets: ArrayLike,
    labels: ArrayLike,
    *,
    classes: Sequence[Hashable] | ArrayLike | None = None,
    groups: ArrayLike | None = None,
    num_groups: int | None = None,
    mask: ArrayLike | None = None,
    level: float = 0.95,
) -> SetReport:
    """Coverage, size and the rate of empty sets, for `(m, k)` or `(a, m, k)` booleans.

    `labels` are `(m,)` column numbers, or members of `classes`. The other arguments are those of
    `evaluate_intervals`.
    """
    rows, members = Rows(mask), as_array(sets, "sets", ndim=(2, 3))
    if members.dtype != bool:
        rows.require((members == 0) | (members == 1), "sets must be true or false")
    columns = class_names(classes, members.shape[-1])
    truth = rows.codes(labels, "labels", columns)
    if members.shape[-2] != len(truth):
        raise ValueError(f"rows must match; got sets {members.shape}, labels {truth.shape}")
    codes, names = rows.groups(groups, num_groups)
    data = (
        members if members.ndim == 2 else members.swapaxes(0, 1),
        truth,
        _mask(rows, truth),
        codes,
    )
    return nan_unless(rows.ok, _set_report(*data, classes=columns, names=names, z=_z(level)))


def coverage_band(
    num_calibration: int, num_test: int, alpha: float = 0.1, *, level: float = 0.95
) -> tuple[float, float]:
    """The range in which a correct split-conformal method's observed coverage falls.

    It counts the luck of both samples: for untied scores, the number of test points covered is
    beta-binomial. The band holds at least `level` of that distribution. Arguments are static.

    Examples:
        >>> coverage_band(500, 1000, alpha=0.1)
        (0.866, 0.93)
    """
    from scipy.stats import betabinom

    if min(num_calibration, num_test) < 1:
        raise ValueError(f"both sizes must be at least 1; got {num_calibration}, {num_test}")
    tail = NormalDist().cdf(-_z(level))
    with jax.ensure_compile_time_eval():
        order = int(rank(num_calibration, parse_alpha(alpha)))
    if order > num_calibration:
        return 1.0, 1.0
    chances = betabinom.pmf(np.arange(num_test + 1), num_test, order, num_calibration + 1 - order)
    low, high = np.searchsorted(np.cumsum(chances), [tail, 1 - tail]) / num_test
    return float(low), float(high)


def _z(level: float) -> float:
    check_level(level)
    return NormalDist().inv_cdf((1 + level) / 2)


def _mask(rows: Rows, column: AnyArray) -> AnyArray | None:
    if len(column) == 0:
        raise ValueError("there are no test points")
    return rows.mask


def _tally(
    covered: Array, mask: Array | None, codes: Array | None, names: Names | None, z: float
) -> Coverage:
    def total(flags: Array) -> Array:
        if codes is None or names is None:
            return count_where([flags], jnp.asarray)
        return jax.ops.segment_sum(flags.astype(int), codes, len(names))

    mask = jnp.ones_like(covered) if mask is None else mask
    hits, count = total(covered & mask), total(mask)
    centre = (hits + z**2 / 2) / (count + z**2)
    reach = z * jnp.sqrt(hits / jnp.maximum(count, 1) * (count - hits) + z**2 / 4) / (count + z**2)
    low, high = jnp.where(hits > 0, centre - reach, 0), jnp.where(hits < count, centre + reach, 1)
    return Coverage(hits / count, low, high, count, names)


_tally_rows = kernel("names", counts="mask")(_tally)


@kernel(row_axis=0, stream=True, float64=True, interim=True)
def _outcomes(lower: Array, upper: Array, targets: Array, *, alpha: Array) -> tuple[Array, ...]:
    """Whether each interval covers, its width and its score. Any rates are on the last axis."""
    targets = targets[:, None] if lower.ndim == 2 else targets
    width = jnp.where(upper > lower, upper - lower, 0)
    miss = jnp.maximum(jnp.maximum(lower - targets, targets - upper), 0)
    return (lower <= targets) & (targets <= upper), width, width + 2 / alpha * miss


@kernel("names", counts="mask", float64=True)
def _interval_report(
    covered: Array,
    widths: Array,
    scores: Array,
    mask: Array | None,
    codes: Array | None,
    *,
    names: Names | None,
    z: float,
) -> IntervalReport:
    def one(covered: Array, widths: Array, scores: Array) -> IntervalReport:
        return IntervalReport(
            _tally(covered, mask, None, None, z),
            jnp.mean(widths, where=mask),
            jnp.mean(scores, where=mask),
            _tally(jnp.isinf(widths), mask, None, None, z).rate,
            None if names is None else _tally(covered, mask, codes, names, z),
        )

    return (jax.vmap(one, 1) if covered.ndim == 2 else one)(covered, widths, scores)


@kernel("classes", "names", counts="mask")
def _set_report(
    sets: Array,
    labels: Array,
    mask: Array | None,
    codes: Array | None,
    *,
    classes: Names,
    names: Names | None,
    z: float,
) -> SetReport:
    def one(sets: Array) -> SetReport:
        covered, sizes = sets[jnp.arange(len(labels)), labels], sets.sum(axis=1)
        return SetReport(
            _tally(covered, mask, None, None, z),
            jnp.mean(sizes, where=mask),
            jnp.mean(sizes == 0, where=mask),
            _tally(covered, mask, sizes, tuple(range(len(classes) + 1)), z),
            _tally(covered, mask, labels, classes, z),
            None if names is None else _tally(covered, mask, codes, names, z),
        )

    return (jax.vmap(one, 1) if sets.ndim == 3 else one)(sets.astype(bool))
