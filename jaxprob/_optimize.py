"""The one gradient optimiser loop: L-BFGS that works under jit and vmap.

Line search and iteration share one loop, which evaluates the loss in one place. So the loss is
compiled once, and under `vmap` no problem waits for another's line search.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular

MEMORY = 10
MAX_TRIES = 20
"""Evaluations after which a line search gives up."""


class Minimum[T](NamedTuple):
    """Where a search ended, and whether it had stopped improving."""

    params: T
    value: Array
    converged: Array
    num_iters: Array


class _Search(NamedTuple):
    best: Minimum[Array]
    grad: Array
    history: Array  # (2, MEMORY, size): recent moves and their changes of gradient, newest last.
    step: Array  # The next trial, relative to the best point.
    tries: Array  # Evaluations since the last accepted step.


def minimize[T](
    loss: Callable[[T], Array],
    start: T,
    *,
    max_iters: int | Array = 200,
    tol: float = 1e-6,
    bounds: tuple[T, T] | None = None,
    max_evals: int | Array | None = None,
) -> Minimum[T]:
    """Minimise a smooth `loss` of a pytree, until a step gains under `tol * (1 + |loss|)`.

    Args:
        loss: Where it or its gradient is not finite, the search backs away.
        start: The first point.
        max_iters: The most steps to take.
        tol: The stopping threshold. A line search that finds no gain has converged too.
        bounds: Lower and upper limits, each shaped like `start`.
        max_evals: The most evaluations of `loss`, for callers that need a fixed cost.
    """
    first, unravel = ravel_pytree(start)
    low, high = (ravel_pytree(end)[0] for end in bounds) if bounds else (-jnp.inf, jnp.inf)
    evaluate = jax.value_and_grad(lambda flat: loss(unravel(flat)).astype(first.dtype))

    def advance(carry: tuple[_Search, Array]) -> tuple[_Search, Array]:
        (best, old_grad, history, step, tries), evals = carry
        point = jnp.clip(best.params + step, low, high)
        value, grad = evaluate(point)
        move, gain, opening = point - best.params, best.value - value, evals == 0
        promised = -jnp.sum(old_grad * move)
        accept = opening | ((gain >= jnp.maximum(1e-4 * promised, 0)) & jnp.isfinite(grad).all())

        pinned = ((point <= low) & (grad > 0)) | ((point >= high) & (grad < 0))
        free_grad, change = jnp.where(pinned, 0, grad), jnp.where(pinned, 0, grad - old_grad)
        curved = jnp.sum(move * change) > 1e-6 * jnp.abs(promised)
        latest = jnp.stack([move, change])[:, None]
        history = jnp.where(accept & curved, jnp.concatenate([history[:, 1:], latest], 1), history)
        # Until the slope has eased the step was too short: go on further along the same line.
        steep = jnp.sum(free_grad * move) < -0.9 * jnp.abs(promised)
        stretch = steep & (tries == 0)
        with jax.default_matmul_precision("highest"):
            newton = jnp.where(pinned, 0, _direction(free_grad, *history))
        onward = jnp.where(stretch, 3 * move, newton)
        # The minimum of the parabola through both values and the first slope.
        shrink = jnp.fmin(jnp.fmax(promised / (2 * (promised - gain)), 0.1), 0.5)

        small = tol * (1 + jnp.abs(best.value))
        settled = ~opening & ~stretch & (tries == 0) & (gain <= small)
        reached = _Search(
            Minimum(point, value, settled, best.num_iters + ~opening),
            grad,
            history,
            onward,
            0 * tries,
        )
        hopeless = (tries >= MAX_TRIES) | (jnp.abs(promised) <= small / 10)
        stuck = best._replace(converged=hopeless & jnp.isfinite(old_grad).all())
        retry = _Search(stuck, old_grad, history, shrink * step, tries + 1)
        return jax.tree.map(lambda a, b: jax.lax.select(accept, a, b), reached, retry), evals + 1

    def unfinished(carry: tuple[_Search, Array]) -> Any:
        (best, _, _, _, tries), evals = carry
        going = ~best.converged & (best.num_iters < max_iters) & ~jnp.isnan(best.value)
        return going & (tries <= MAX_TRIES) & (max_evals is None or evals < max_evals)

    # Deriving the state from `first` batches it from the outset, so vmap traces the loop only once.
    still = 0 * jnp.isnan(first).astype(first.dtype)
    nothing = still.sum()
    zero = nothing.astype(int)
    unknown = Minimum(first, nothing + jnp.inf, nothing > 0, zero)
    search = _Search(unknown, still, jnp.broadcast_to(still, (2, MEMORY, first.size)), still, zero)
    params, *rest = jax.lax.while_loop(unfinished, advance, (search, zero))[0].best
    return Minimum(unravel(params), *rest)


def _direction(grad: Array, moves: Array, changes: Array) -> Array:
    """The quasi-Newton step. Two triangular solves stand for the usual two loops."""
    products = moves @ changes.T
    curvature = jnp.diagonal(products)
    # With no history, a step of at most unit length.
    opening = 1 / jnp.maximum(jnp.linalg.norm(grad), 1)
    scale = jnp.where(curvature[-1] > 0, curvature[-1] / jnp.sum(changes[-1] ** 2), opening)
    products += jnp.diag(curvature == 0)
    backward = solve_triangular(products, moves @ grad)
    scaled = scale * (grad - backward @ changes)
    forward = solve_triangular(products, curvature * backward - changes @ scaled, trans=1)
    return -(scaled + forward @ moves)
