"""Conformal p-values."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import ArrayLike, nan_unless
from jaxprob._blocks import each_row
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob.conformal._inputs import Rows
from jaxprob.conformal._table import ScoreTable, in_order, tabulate

_tabulate = kernel("num_groups", counts="mask", float64=True)(tabulate)


@entry
def p_values(
    scores: ArrayLike,
    test_scores: ArrayLike,
    *,
    key: Array | None = None,
    mask: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    test_groups: ArrayLike | None = None,
    num_groups: int | None = None,
    weights: ArrayLike | None = None,
    test_weights: ArrayLike | None = None,
) -> Array:
    """The share of points, the test point included, that score at least as high as it does.

    For a test point exchangeable with the calibration points, P(p <= alpha) <= alpha.

    Args:
        scores: `(n,)` calibration scores, such as absolute residuals.
        test_scores: `(m,)` scores of the points, or candidate targets, to be tested.
        key: Breaks ties at random, which makes the p-values exactly uniform.
        mask: `(n,)` true for the calibration rows that count.
        groups: `(n,)` labels. Each test point is then compared with its own group only.
        test_groups: `(m,)` labels, given with `groups`.
        num_groups: Static. Declares the groups to be codes from 0; needed when they are traced.
        weights: `(n,)` ratios of test to calibration density.
        test_weights: `(m,)` such ratios, given with `weights`.

    Examples:
        >>> p_values([1, 2, 3], [0.5, 2, 9]).tolist()
        [1.0, 0.75, 0.25]
    """
    if (groups is None) != (test_groups is None) or (weights is None) != (test_weights is None):
        raise ValueError("groups and weights must be given for both sets of points, or neither")
    rows, test = Rows(mask), Rows(single=True)
    values = rows.floats(scores, "scores", finite=False)
    codes, names = rows.groups(groups, num_groups)
    size = len(names or [0])
    columns = in_order(values, rows.mask, codes, rows.weights(weights), size)
    table = _tabulate(*columns, num_groups=size)
    result = _p_values(
        test.floats(test_scores, "test_scores", finite=False),
        None if names is None else test.codes(test_groups, "test_groups", names),
        test.weights(test_weights, "test_weights"),
        table=table,
        key=key,
    )
    return nan_unless(rows.ok & test.ok, result)


@kernel(row_axis=-1, float64=True)
def _p_values(
    scores: Array,
    codes: Array | None,
    weights: Array | None,
    *,
    table: ScoreTable,
    key: Array | None,
) -> Array:
    def one(score: Array, code: Array | None, weight: Array | None, share: Array | None) -> Array:
        group, own = 0 if code is None else code, 1 if weight is None else table.relative(weight)
        mass = own + table.weight_from(group, table.find(group, lambda i: table.scores[i] >= score))
        if share is not None:
            higher = table.weight_from(group, table.find(group, lambda i: table.scores[i] > score))
            mass = higher + share * (mass - higher)
        return mass / (own + table.weight_from(group, table.starts[group]))

    shares = None if key is None else 1 - jax.random.uniform(key, scores.shape, jnp.float32)
    return each_row(one, scores, codes, weights, shares)
