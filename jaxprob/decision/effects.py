"""What an action achieves, and what another policy would, from a log of past decisions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from jaxprob._arrays import ArrayLike, as_floats, nan_unless, require, require_finite, same_shape
from jaxprob._record import Record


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


class _Log(NamedTuple):
    """Arrays `(2, rows)` for waiting and for acting. Each score's mean is that arm's outcome."""

    chances: Array
    weights: Array
    scores: Array
    largest_error: Array
    ok: Array | bool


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
    log = _scored(acted, outcomes, propensities, predictions)
    usable = (log.chances > 0).all(0)
    found = _mean(log, jnp.array([[-1], [1]]), usable, clusters, level)
    took = jnp.asarray(as_floats(acted, "acted")) == 1
    seen_both = (usable & took).any() & (usable & ~took).any()
    return Estimate(*nan_unless(log.ok & seen_both, found), overlap=usable.mean())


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
    log, target = _scored(acted, outcomes, propensities, predictions), as_floats(policy, "policy")
    same_shape(policy=target, outcomes=log.chances[0])
    ok = log.ok & require((target >= 0) & (target <= 1), "policy must be in [0, 1]")
    wanted = jnp.stack([1 - target, target])
    usable = ((log.chances > 0) | (wanted == 0)).all(0)
    found = _mean(log, wanted, usable, clusters, level)
    return Estimate(*nan_unless(ok & usable.all(), found), overlap=usable.mean())


def _scored(
    acted: ArrayLike, outcomes: ArrayLike, propensities: ArrayLike, predictions: ArrayLike | None
) -> _Log:
    a, y = as_floats(acted, "acted", ndim=1), as_floats(outcomes, "outcomes")
    p = as_floats(propensities, "propensities")
    same_shape(acted=a, outcomes=y, propensities=p)
    ok = require((a == 0) | (a == 1), "acted must be 0 or 1") & require_finite(y, "outcomes")
    ok &= require((p >= 0) & (p <= 1), "propensities must be in [0, 1]")
    ok &= require((a - p < 1) & (p - a < 1), "an action was taken whose propensity is 0")
    chances = jnp.stack([1 - p, p])
    weights = jnp.stack([1 - a, a]) / jnp.where(chances > 0, chances, 1)
    if predictions is None:
        # Each arm's weighted mean stands in for a model, which makes the weights self-normalising.
        shared = weights * (chances > 0).all(0)
        model = (shared * y).sum(1, keepdims=True) / jnp.maximum(shared.sum(1, keepdims=True), 1)
    else:
        model = jnp.asarray(as_floats(predictions, "predictions", ndim=2)).T
        same_shape(predictions=model.T, expected=chances.T)
        ok &= require_finite(model.T, "predictions")
    largest_error = (jnp.abs(y - model) * (weights > 0)).max()
    return _Log(chances, weights, model + weights * (y - model), largest_error, ok)


def _mean(
    log: _Log, mix: Array, rows: Array, clusters: Any, level: float
) -> tuple[Array, Array, Array]:
    """The mean over `rows` of a mix of the arms, and a t interval from the clusters' errors."""
    scores, weights = (mix * log.scores).sum(0), jnp.abs(mix) * log.weights * rows
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1; got {level}")
    labels = np.arange(len(scores)) if clusters is None else np.asarray(clusters)
    same_shape(clusters=labels, outcomes=scores)
    names, codes = np.unique(labels, return_inverse=True)
    mean = (scores * rows).sum() / rows.sum()
    errors = jax.ops.segment_sum((scores - mean) * rows, codes, len(names))
    count = (jax.ops.segment_sum(1.0 * rows, codes, len(names)) > 0).sum()
    quantiles = stats.t.ppf((1 + level) / 2, np.arange(1, len(names) + 1))
    # An arm that has seen few rare events looks too steady, so each is granted one more.
    typical_weight = (weights**2).sum(1) / jnp.maximum(weights.sum(1), 1)
    unseen = ((typical_weight * log.largest_error) ** 2).sum()
    error = jnp.sqrt((errors**2).sum() * count / (count - 1) + unseen) / rows.sum()
    reach = jnp.where(count > 1, jnp.asarray(quantiles)[count - 2] * error, jnp.inf)
    return mean, mean - reach, mean + reach
