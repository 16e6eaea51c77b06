"""From probabilities and costs to actions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import ArrayLike, as_floats, nan_unless, require, require_finite, same_shape
from jaxprob._blocks import on_device
from jaxprob._entry import entry
from jaxprob._record import Record
from jaxprob._weights import on_host

_ROUNDS = 7


@entry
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
    p = on_host(as_floats(risk, "risk"))
    action, event = as_floats(action_cost, "action_cost"), as_floats(event_cost, "event_cost")
    if {action.shape, event.shape} - {(), p.shape}:
        raise ValueError(f"costs must be scalars or {p.shape}; got {action.shape}, {event.shape}")
    ok = require((p >= 0) & (p <= 1), "risk must be in [0, 1]")
    ok &= require_finite(action, "action_cost") & require_finite(event, "event_cost")
    return nan_unless(ok, on_device(p * event - action))


class Replacement(Record):
    """The best rule for replacing a unit that wears, and what it costs.

    Attributes:
        savings: `(ages, states)` the expected long-run saving from ordering a replacement now
            rather than deciding again in a step. Average it over the state's probabilities, and
            replace where the result is positive.
        cost_rate: The long-run cost of each step under that rule, were the state known.
    """

    savings: Array
    cost_rate: Array


@entry
def optimal_replacement(
    initial: ArrayLike,
    surviving: ArrayLike,
    age_survival: ArrayLike,
    *,
    replace_cost: ArrayLike,
    failure_cost: ArrayLike,
    lead_survival: ArrayLike | None = None,
    lead_time: float = 0.0,
    running_cost: ArrayLike | None = None,
    surcharges: ArrayLike = (0.0,),
    surcharge_probs: ArrayLike = (1.0,),
) -> Replacement:
    """Minimise the long-run cost of replacements and failures, both of which renew the unit.

    A risk that a new unit runs as well, such as a constant rate of sudden failure, is no reason to
    replace, and this gives it no weight. A failure is taken to come halfway through its step.

    Args:
        initial: `(states,)` a new unit's state.
        surviving: `(states, states)` the chance of not failing by wear during a step, and of ending
            it in each state. Rows sum to at most 1.
        age_survival: `(ages,)` the chance of escaping all other causes during the step at each age.
            A unit that outlives the last age counts as new, so extend it well past those in use.
        replace_cost: A scalar.
        failure_cost: A scalar: all that a failure costs, its repair included.
        lead_survival: `(states,)` the chance of not failing by wear before an order is carried out.
        lead_time: How many steps that takes.
        running_cost: `(states,)` the cost of a step spent in each state, such as that of failures
            which are mended and renew nothing. By default, none.
        surcharges: `(kinds,)` what a replacement may cost on top, such as a trip that nothing else
            shares. One is drawn afresh at each step, and is known before the decision.
        surcharge_probs: `(kinds,)` the chance of each.

    Returns:
        The saving from a replacement at each age and state, and the long-run cost of a step. A
        saving is before that step's surcharge.

    Examples:
        >>> wear = [[0.98, 0.02], [0.0, 0.95]]  # Once worn, 5% fail in each step.
        >>> rule = optimal_replacement([1, 0], wear, [1] * 500, replace_cost=1, failure_cost=10)
        >>> (rule.savings[0] > 0).tolist()
        [False, True]
    """
    start, moves = as_floats(initial, "initial", ndim=1), as_floats(surviving, "surviving", ndim=2)
    escapes = as_floats(age_survival, "age_survival", ndim=1)
    lasts = as_floats(
        np.ones(len(start)) if lead_survival is None else lead_survival, "lead_survival"
    )
    running = as_floats(
        np.zeros(len(start)) if running_cost is None else running_cost, "running_cost"
    )
    same_shape(initial=start, running_cost=running)
    if moves.shape != start.shape * 2 or lasts.shape != start.shape:
        shapes = f"{start.shape}, {moves.shape} and {lasts.shape}"
        raise ValueError(
            f"initial, surviving, lead_survival must be (k,), (k, k), (k,); got {shapes}"
        )
    replace = as_floats(replace_cost, "replace_cost", ndim=0)
    failure = as_floats(failure_cost, "failure_cost", ndim=0)
    ok = require((replace > 0) & (failure > 0), "costs must be positive")
    ok &= require(
        (moves >= 0).all(1) & (moves.sum(1) <= 1.001), "surviving must hold probabilities"
    )
    ok &= require_finite(running, "running_cost")
    ok &= require((escapes >= 0) & (escapes <= 1), "age_survival must be in [0, 1]")
    extra = as_floats(surcharges, "surcharges", ndim=1)
    chances = as_floats(surcharge_probs, "surcharge_probs", ndim=1)
    same_shape(surcharges=extra, surcharge_probs=chances)
    ok &= require_finite(extra, "surcharges")
    ok &= require(
        (chances >= 0) & (abs(chances.sum() - 1) < 1e-3),
        "surcharge_probs must be probabilities that sum to 1",
    )
    rule: Replacement = _replacement(
        start, moves, escapes, lasts, lead_time, replace, failure, running, extra, chances
    )
    return nan_unless(ok, rule)


@jax.jit
def _replacement(
    initial: Array,
    surviving: Array,
    age_survival: Array,
    lead_survival: Array,
    lead_time: float,
    replace_cost: Array,
    failure_cost: Array,
    running_cost: Array,
    surcharges: Array,
    surcharge_probs: Array,
) -> Replacement:
    """Dinkelbach's method: price a step of life, stop optimally at that price, and price again."""

    def over(survival: Array, steps: float, cost_if_alive: Array | float) -> Array:
        cost = survival * cost_if_alive + (1 - survival) * failure_cost
        lived = steps * (1 + survival) / 2
        return jnp.stack([cost + lived * running_cost, lived])

    def improve(rule: Replacement) -> Replacement:
        def earlier(later: Array, escape: Array) -> tuple[Array, Array]:
            # Rows: the expected cost, and the expected steps, until the life ends.
            onward = escape * jnp.matmul(later, surviving.T, precision="highest")
            wait = over(escape * surviving.sum(1), 1, 0) + onward
            order = over(escape**lead_time * lead_survival, lead_time, replace_cost)
            saving = (wait[0] - order[0]) - rule.cost_rate * (wait[1] - order[1])
            ordered = surcharge_probs[:, None] * (saving > surcharges[:, None])
            mixed = ordered.sum(0) * order + (1 - ordered.sum(0)) * wait
            return mixed.at[0].add((ordered * surcharges[:, None]).sum(0)), saving

        end = jnp.zeros((2, len(initial)), rule.savings.dtype)
        new, savings = jax.lax.scan(earlier, end, age_survival, reverse=True)
        cost, steps = (new * initial).sum(1)
        return Replacement(savings, cost / steps)

    costs = failure_cost, surcharges, surcharge_probs
    dtype = jnp.result_type(initial, surviving, age_survival, lead_survival, *costs)
    savings = jnp.zeros((len(age_survival), len(initial)), dtype)
    # At an endless price no life is cut short, which gives the cost of running to failure.
    start = Replacement(savings, jnp.asarray(1e6 * failure_cost, dtype))
    solved: Replacement = jax.lax.fori_loop(0, _ROUNDS, lambda _, rule: improve(rule), start)
    return solved


@entry
def value_of_looking(savings: ArrayLike, probs: ArrayLike) -> Array:
    """The expected gain from learning the state before deciding whether to act.

    Args:
        savings: `(..., states)` from acting rather than waiting.
        probs: `(..., states)` the state's probabilities.

    Examples:
        >>> float(value_of_looking([-1.0, 3.0], [0.75, 0.25]))
        0.75
    """
    gain, p = on_host(as_floats(savings, "savings")), on_host(as_floats(probs, "probs"))
    same_shape(savings=gain, probs=p)
    return on_device((p * gain.clip(min=0)).sum(-1) - (p * gain).sum(-1).clip(min=0))
