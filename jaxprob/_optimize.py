"""The one gradient optimiser loop: L-BFGS that works under jit and vmap."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array


class Minimum[T](NamedTuple):
    """Where a search ended, and whether it had stopped improving."""

    params: T
    value: Array
    converged: Array
    num_iters: Array


def minimize[T](
    loss: Callable[[T], Array], start: T, *, max_iters: int = 200, tol: float = 1e-6
) -> Minimum[T]:
    """Minimise a smooth `loss` of a pytree, until a step gains under `tol * (1 + |loss|)`."""
    solver = optax.lbfgs()
    value_and_grad = optax.value_and_grad_from_state(loss)

    def step(carry: tuple[Minimum[T], Any]) -> tuple[Minimum[T], Any]:
        best, state = carry
        value, grad = value_and_grad(best.params, state=state)
        move, state = solver.update(grad, state, best.params, value=value, grad=grad, value_fn=loss)
        reached = optax.tree.get(state, "value")
        params = optax.tree.where(
            reached <= value, optax.apply_updates(best.params, move), best.params
        )
        converged = jnp.abs(value - reached) <= tol * (1 + jnp.abs(value))
        return Minimum(params, jnp.fmin(reached, value), converged, best.num_iters + 1), state

    def unfinished(carry: tuple[Minimum[T], Any]) -> Array:
        best, _ = carry
        return ~best.converged & (best.num_iters < max_iters) & ~jnp.isnan(best.value)

    unknown = jnp.full((), jnp.inf, jax.eval_shape(loss, start).dtype)
    first = Minimum(start, unknown, jnp.array(False), jnp.array(0))
    return jax.lax.while_loop(unfinished, step, (first, solver.init(start)))[0]
