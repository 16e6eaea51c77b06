"""The one optimiser loop, which works under jit and vmap, with L-BFGS or Newton steps.

Line search and iteration share the loop, which evaluates the loss in one place. So the loss is
compiled once, and under `vmap` no problem waits for another's line search.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular

from jaxprob._precision import exact_products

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
    curvature: Array  # The Hessian, or `(2, MEMORY, size)` moves and their changes of gradient.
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
    """Minimise a smooth `loss` of a pytree by L-BFGS, until a step gains under `tol (1 + |loss|)`.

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

    def visit(search: _Search, point: Array) -> tuple[_Search, Array | bool]:
        best, old_grad, history, _, tries = search
        value, grad = evaluate(point)
        move, gain = point - best.params, best.value - value
        promised = jnp.abs(jnp.sum(old_grad * move))
        pinned = ((point <= low) & (grad > 0)) | ((point >= high) & (grad < 0))
        free_grad, change = jnp.where(pinned, 0, grad), jnp.where(pinned, 0, grad - old_grad)
        curved = jnp.sum(move * change) > 1e-6 * promised
        latest = jnp.stack([move, change])[:, None]
        history = jnp.where(curved, jnp.concatenate([history[:, 1:], latest], 1), history)
        # Until the slope has eased the step was too short: go on further along the same line.
        stretch = (jnp.sum(free_grad * move) < -0.9 * promised) & (tries == 0)
        onward = jnp.where(stretch, 3 * move, jnp.where(pinned, 0, _direction(free_grad, *history)))
        small = jnp.isfinite(gain) & (gain <= tol * (1 + jnp.abs(best.value)))
        reached = Minimum(point, value, small & ~stretch & (tries == 0), best.num_iters)
        return _Search(reached, grad, history, onward, tries), False

    limits = _Limits(max_iters, max_evals, MAX_TRIES, tol, low, high)
    params, *rest = _descend(visit, first, (2, MEMORY, first.size), limits).best
    return Minimum(unravel(params), *rest)


def newton(
    derivatives: Callable[[Array], tuple[Array, Array, Array]],
    start: Array,
    *,
    max_iters: int = 100,
) -> tuple[Minimum[Array], Array, Array]:
    """Minimise until the next step is under a thousandth of a standard error, then take it.

    This suits a few parameters, in any units, whose curvature is wanted or cheap.

    Args:
        derivatives: Maps a vector to a loss in nats, its gradient and its Hessian.
        start: The first point.
        max_iters: The most evaluations.

    Returns:
        The minimum, the Hessian there and the last step. The minimum's `params` can be
        differentiated with respect to what `derivatives` closes over.
    """
    eps = np.finfo(start.dtype).eps

    def visit(search: _Search, point: Array) -> tuple[_Search, Array | bool]:
        value, grad, hessian = jax.lax.stop_gradient(derivatives(point))
        best, step = search.best, _newton_step(grad, hessian)
        decrement = -jnp.sum(grad * step)
        value = jnp.where(jnp.isfinite(value + decrement), value, jnp.nan)
        # Near the end the loss changes by less than its rounding, and the decrement decides.
        level = value <= best.value + 100 * eps * jnp.abs(best.value)
        closer = level & (decrement < -jnp.sum(search.grad * search.step))
        settled = (decrement < 1e-6) | (jnp.abs(step) <= 4 * eps * jnp.abs(point)).all()
        reached = Minimum(point, value, settled, best.num_iters)
        return _Search(reached, grad, hessian, step, search.tries), closer

    limits = _Limits(max_iters, max_iters, max_iters)
    end = _descend(visit, jax.lax.stop_gradient(start), start.shape * 2, limits)
    # Taken outside the loop, this step also carries the solution's implicit derivative.
    last = _newton_step(derivatives(end.best.params)[1], end.curvature)
    converged = end.best.converged & (end.tries == 0)  # Not merely stuck.
    params = end.best.params + jnp.where(converged, last, 0)
    return end.best._replace(params=params, converged=converged), end.curvature, end.step


class _Limits(NamedTuple):
    iters: int | Array
    evals: int | Array | None
    tries: int
    tol: float = 0.0
    low: Array | float = -jnp.inf
    high: Array | float = jnp.inf


def _descend(
    visit: Callable[[_Search, Array], tuple[_Search, Array | bool]],
    first: Array,
    curvature_shape: tuple[int, ...],
    limits: _Limits,
) -> _Search:
    """Move to each trial point that gains enough, and else shorten the step.

    `visit` gives the search as it would stand at a point, and whether to move there regardless.
    """

    def advance(carry: tuple[_Search, Array]) -> tuple[_Search, Array]:
        search, evals = carry
        best, opening = search.best, evals == 0
        point = jnp.clip(best.params + search.step, limits.low, limits.high)
        reached, closer = visit(search, point)
        gain = best.value - reached.best.value
        promised = -jnp.sum(search.grad * (point - best.params))
        enough = (gain >= jnp.maximum(1e-4 * promised, 0)) | closer
        accept = opening | (enough & jnp.isfinite(reached.grad).all())
        counted = reached.best._replace(num_iters=best.num_iters + ~opening)
        reached = reached._replace(best=counted, tries=0 * search.tries)

        # The minimum of the parabola through both values and the first slope.
        shrink = jnp.fmin(jnp.fmax(promised / (2 * (promised - gain)), 0.1), 0.5)
        small = limits.tol * (1 + jnp.abs(best.value))
        hopeless = (search.tries >= limits.tries) | (jnp.abs(promised) <= small / 10)
        stuck = best._replace(converged=hopeless & jnp.isfinite(search.grad).all())
        retry = search._replace(best=stuck, step=shrink * search.step, tries=search.tries + 1)
        return jax.tree.map(lambda a, b: jax.lax.select(accept, a, b), reached, retry), evals + 1

    def unfinished(carry: tuple[_Search, Array]) -> Any:
        (best, _, _, _, tries), evals = carry
        going = ~best.converged & (best.num_iters < limits.iters) & ~jnp.isnan(best.value)
        return going & (tries <= limits.tries) & (limits.evals is None or evals < limits.evals)

    # Deriving the state from `first` batches it from the outset, so vmap traces the loop only once.
    still = 0 * jnp.isnan(first).astype(first.dtype)
    nothing = still.sum()
    zero = nothing.astype(int)
    unknown = Minimum(first, nothing + jnp.inf, nothing > 0, zero)
    search = _Search(unknown, still, jnp.broadcast_to(still, curvature_shape), still, zero)
    end: _Search = jax.lax.while_loop(unfinished, advance, (search, zero))[0]
    return end


@exact_products
def _newton_step(grad: Array, hessian: Array) -> Array:
    """Newton's step, turned downhill where the curvature is negative, in any units."""
    diagonal = jnp.abs(jnp.diag(hessian))
    scale = jnp.where(diagonal > 0, jax.lax.rsqrt(diagonal), 1)
    curvatures, axes = jnp.linalg.eigh(scale[:, None] * hessian * scale)
    floor = 4 * np.finfo(grad.dtype).eps
    step: Array = -scale * (axes @ ((scale * grad) @ axes / jnp.abs(curvatures).clip(floor)))
    return step


@exact_products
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
