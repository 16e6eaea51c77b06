"""Newton's method, for losses of a few parameters whose curvature is wanted or cheap."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

type Derivatives = Callable[[Array], tuple[Array, Array, Array]]
"""Maps a vector to a loss in nats, its gradient and its Hessian."""


class Search(NamedTuple):
    """The best point so far, and the step that Newton's method proposes from it."""

    params: Array
    loss: Array
    hessian: Array
    step: Array
    decrement: Array
    reach: Array
    num_iters: Array
    converged: Array


def newton(derivatives: Derivatives, start: Array, *, max_iters: int = 100) -> Search:
    """Minimise until the next step is under a thousandth of a standard error, then take it.

    The result's `params` can be differentiated with respect to what `derivatives` closes over.
    """
    eps = np.finfo(start.dtype).eps

    def advance(best: Search) -> Search:
        params = best.params + best.reach * best.step
        loss, gradient, hessian = jax.lax.stop_gradient(derivatives(params))
        step = _descent(gradient, hessian)
        decrement = -(gradient * step).sum()
        converged = (decrement < 1e-6) | (jnp.abs(step) <= 4 * eps * jnp.abs(params)).all()
        count = best.num_iters + 1
        moved = Search(
            params, loss, hessian, step, decrement, jnp.ones_like(loss), count, converged
        )
        # Near the end the loss changes by less than its rounding, and the decrement decides.
        level = (loss <= best.loss + 100 * eps * jnp.abs(best.loss)) & (decrement < best.decrement)
        better = ((loss < best.loss) | level) & jnp.isfinite(loss + decrement)
        stayed = best._replace(reach=best.reach / 4, num_iters=count)
        return jax.tree.map(lambda a, b: jnp.where(better, a, b), moved, stayed)  # type: ignore[no-any-return]

    def unfinished(best: Search) -> Array:
        return ~best.converged & (best.num_iters < max_iters) & (best.reach > 1e-30)

    start = jax.lax.stop_gradient(start)
    zero, inf = jnp.zeros_like(start), jnp.array(jnp.inf, start.dtype)
    unknown, one = jnp.outer(zero, zero), jnp.ones_like(inf)
    first = Search(start, inf, unknown, zero, inf, one, jnp.array(0), jnp.array(False))
    with jax.default_matmul_precision("highest"):
        end = jax.lax.while_loop(unfinished, advance, first)
        # Taken outside the loop, this step also carries the solution's implicit derivative.
        last = _descent(derivatives(end.params)[1], end.hessian)
    return end._replace(params=end.params + jnp.where(end.converged, last, 0))


def _descent(gradient: Array, hessian: Array) -> Array:
    """Newton's step, turned downhill where the curvature is negative, in any units."""
    diagonal = jnp.abs(jnp.diag(hessian))
    scale = jnp.where(diagonal > 0, jax.lax.rsqrt(diagonal), 1)
    curvatures, axes = jnp.linalg.eigh(scale[:, None] * hessian * scale)
    floor = 4 * np.finfo(gradient.dtype).eps
    step: Array = -scale * (axes @ ((scale * gradient) @ axes / jnp.abs(curvatures).clip(floor)))
    return step
