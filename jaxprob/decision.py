"""From probabilities and costs to actions."""

import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import ArrayLike, as_floats, nan_unless, require, require_finite


def one_step_saving(risk: ArrayLike, *, action_cost: ArrayLike, event_cost: ArrayLike) -> Array:
    """Expected saving from acting now, looking one period ahead.

    It is positive exactly when `risk > action_cost / event_cost`. That rule is the best one for a
    single decision. For an asset that wears it acts too late, because one left alone must still be
    dealt with next period: use `optimal_replacement` there.

    Args:
        risk: Probabilities of the event that acting prevents.
        action_cost: The cost of acting, a scalar or one for each risk.
        event_cost: The cost of the event, likewise.

    Examples:
        >>> one_step_saving([0.05, 0.25], action_cost=1, event_cost=10).tolist()
        [-0.5, 1.5]
    """
    p = as_floats(risk, "risk")
    action, event = as_floats(action_cost, "action_cost"), as_floats(event_cost, "event_cost")
    if {action.shape, event.shape} - {(), p.shape}:
        raise ValueError(f"costs must be scalars or {p.shape}; got {action.shape}, {event.shape}")
    ok = require((p >= 0) & (p <= 1), "risk must be in [0, 1]")
    ok &= require_finite(action, "action_cost") & require_finite(event, "event_cost")
    return nan_unless(ok, jnp.asarray(p * event - action))
