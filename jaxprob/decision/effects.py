"""What an action achieves, and what another policy would, from a log of past decisions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_floats,
    as_groups,
    check_level,
    nan_unless,
    require,
    require_finite,
    same_shape,
)
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._record import Record
from jaxprob._weights import on_host

_FREEDOMS = (1e9, 3000, 1000, 500, 300, 200, 150, *range(120, 0, -1))
"""Student's quantile is tabulated here, and is nearly straight in one over the rest."""


class Estimate(Record):
    """A mean outcome, or a difference of two, with an interval. All NaN where it cannot be known.

    Attributes:
        overlap: The share of rows in which the log could have shown what is asked.
    """

    estimate: Array
    low: Array
    high: Array
    overlap: Array

    @property
    def known(self) -> Array:
        """Whether the log says anything."""
        return ~jnp.isnan(self.estimate)


@entry
def action_effect(
    acted: ArrayLike,
    outcomes: ArrayLike,
    propensities: ArrayLike,
    *,
    predictions: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    level: float = 0.95,
) -> Estimate:
    """The mean change in outcome from acting, over the rows where either action was possible.

    Args:
        acted: `(n,)` 0 or 1.
        outcomes: `(n,)`.
        propensities: `(n,)` the chance of acting that the logging policy had in each row.
        predictions: `(n, 2)` a model's outcomes for waiting and for acting. With them the estimate
            is doubly robust; without, it is by inverse propensity.
        clusters: `(n,)` labels, not traced. Rows of one cluster may depend on each other.
        level: Static.

    Examples:
        >>> bool(action_effect([0, 1, 1], [1.0, 5.0, 6.0], [0.0, 1.0, 1.0]).known)
        False
    """
    return _evaluate(acted, outcomes, propensities, None, predictions, clusters, level)


@entry
def policy_value(
    acted: ArrayLike,
    outcomes: ArrayLike,
    propensities: ArrayLike,
    policy: ArrayLike,
    *,
    predictions: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    level: float = 0.95,
) -> Estimate:
    """The mean outcome had `policy`, the `(n,)` chances of acting, decided the same rows.

    It cannot be known if that policy ever does what the logged one never would. Each row is taken
    as it stood, so the effect of one decision on later rows is not counted. Other arguments are as
    for `action_effect`.
    """
    return _evaluate(acted, outcomes, propensities, policy, predictions, clusters, level)


def _evaluate(
    acted: ArrayLike,
    outcomes: ArrayLike,
    propensities: ArrayLike,
    policy: ArrayLike | None,
    predictions: ArrayLike | None,
    clusters: ArrayLike | None,
    level: float,
) -> Estimate:
    check_level(level)
    a, y = on_host(as_floats(acted, "acted", ndim=1)), as_floats(outcomes, "outcomes")
    p = on_host(as_floats(propensities, "propensities"))
    same_shape(acted=a, outcomes=y, propensities=p)
    ok = require((a == 0) | (a == 1), "acted must be 0 or 1") & require_finite(y, "outcomes")
    ok &= require((p >= 0) & (p <= 1), "propensities must be in [0, 1]")
    ok &= require((a - p < 1) & (p - a < 1), "an action was taken whose propensity is 0")
    target = model = codes = None
    if policy is not None:
        target = on_host(as_floats(policy, "policy"))
        same_shape(policy=target, outcomes=y)
        ok &= require((target >= 0) & (target <= 1), "policy must be in [0, 1]")
    if predictions is not None:
        model = as_floats(predictions, "predictions", ndim=2)
        if model.shape != (len(y), 2):
            raise ValueError(f"predictions must have shape {(len(y), 2)}; got {model.shape}")
        ok &= require_finite(model, "predictions")
    if clusters is not None:
        codes = np.unique(as_groups(clusters, "clusters", len(y)), return_inverse=True)[1]
    found = _estimate(y, a == 1, p, target, model, codes, None, quantiles=_t_quantiles(level))
    return nan_unless(ok, found)


def _t_quantiles(level: float) -> AnyArray:
    from scipy.special import stdtrit

    return np.asarray(stdtrit(_FREEDOMS, (1 + level) / 2))


@kernel(counts="mask", float64=True)
def _estimate(
    y: Array,
    acted: Array,
    p: Array,
    policy: Array | None,
    predictions: Array | None,
    codes: Array | None,
    mask: Array | None,
    *,
    quantiles: Array,
) -> Estimate:
    """Arrays `(2, rows)` are for waiting and for acting. With no `policy`, their difference."""
    real = jnp.ones_like(acted) if mask is None else mask
    chances, took = jnp.stack([1 - p, p]), jnp.stack([~acted, acted]) & real
    weights, free = took / jnp.where(chances > 0, chances, 1), (chances > 0).all(0) & real
    if predictions is None:
        # Each arm's weighted mean stands in for a model, which makes the weights self-normalising.
        shared = weights * free
        model = (shared * y).sum(1, keepdims=True) / jnp.maximum(shared.sum(1, keepdims=True), 1)
    else:
        model = predictions.T
    if policy is None:
        mix, rows, known = jnp.array([[-1], [1]]), free, (took & free).any(1).all()
    else:
        mix = jnp.stack([1 - policy, policy])
        rows = ((chances > 0) | (mix == 0)).all(0) & real
        known = (rows == real).all()
    scores, size = (mix * (model + weights * (y - model))).sum(0), rows.sum(dtype=y.dtype)
    mean = (scores * rows).sum() / size

    def by_cluster(values: Any) -> Any:
        return values if codes is None else jax.ops.segment_sum(values, codes, len(y))

    errors, count = by_cluster((scores - mean) * rows), (by_cluster(1 * rows) > 0).sum()
    # An arm that has seen few rare events looks too steady, so each is granted one more.
    used = jnp.abs(mix) * weights * rows
    typical_weight = (used**2).sum(1) / jnp.maximum(used.sum(1), 1)
    unseen = ((typical_weight * (jnp.abs(y - model) * took).max()) ** 2).sum()
    error = jnp.sqrt((errors**2).sum() * count / (count - 1) + unseen) / size
    quantile = jnp.interp(1 / (count - 1), 1 / jnp.array(_FREEDOMS), quantiles)
    reach = jnp.where(count > 1, quantile * error, jnp.inf)
    return Estimate(*nan_unless(known, (mean, mean - reach, mean + reach)), size / real.sum())
