"""A normal approximation to a posterior, by stochastic gradients with Optax.

The search runs in rounds. Each works in the coordinates that the last round's answer whitens, so
that neither the learning rate nor the stopping rule depends on the parameters' units.
"""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.sharding import Mesh
from numpy.typing import NDArray

from jaxprob._precision import full_precision
from jaxprob._progress import progress
from jaxprob.devices import mesh_for, split
from jaxprob.inference._batches import Batches
from jaxprob.inference._problem import Problem

MOST_CORRELATED = 400
"""With more parameters than this, the approximation treats them as independent."""

_MANY_ROWS = 100_000
_FASTEST, _SLOWEST = 0.1, 0.003
_SETTLED = 0.05
"""A round that moves the approximation by under this many standard deviations ends the search."""


class Normal(NamedTuple):
    """`mean + root @ white`. `root` is lower triangular, or a vector for a diagonal."""

    mean: Any
    root: Any

    def colour(self, white: Any) -> Any:
        """Map `(..., size)` standard normal draws to draws of this distribution."""
        return self.mean + (white * self.root if self.root.ndim == 1 else white @ self.root.T)

    def whiten(self, draws: Array) -> Array:
        """Undo `colour`, for `(count, size)`."""
        centred: Array = draws - self.mean
        if self.root.ndim == 1:
            return jnp.divide(centred, self.root)
        return solve_triangular(self.root, centred.T, lower=True).T

    def draw(self, rng: np.random.Generator, number: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Draws, and their log densities."""
        white = rng.standard_normal((number, len(self.mean)))
        scales = self.root if self.root.ndim == 1 else self.root.diagonal()
        log_q = -0.5 * (white**2 + np.log(2 * np.pi)).sum(1) - np.log(scales).sum()
        return self.colour(white).astype(self.mean.dtype), log_q


class _Round(NamedTuple):
    steps: int
    rate: float
    reach: Any  # How many standard deviations one unit of the mean's search spans.


def _clip_outliers() -> Any:
    """Hold each gradient to a few times the recent ones' length, and drop one that overflowed.

    A normal's tail can reach where the density is vastly steeper, and one such draw stalls Adam.
    """

    def update(grads: Any, usual: Any, params: Any = None) -> tuple[Any, Any]:
        def clip(grad: Array, usual: Array) -> tuple[Array, Array]:
            largest = jnp.abs(grad).max()
            ok = jnp.isfinite(largest) & (largest > 0)
            length = largest * jnp.linalg.norm(grad / largest)
            usual = jnp.where(ok & (usual == 0), jnp.minimum(length, 1e3), usual)
            held = jnp.minimum(length, 5 * usual)
            clipped = jnp.where(ok, grad * (held / length), 0)
            return clipped, jnp.where(ok, 0.9 * usual + 0.1 * held, usual)

        return tuple(zip(*map(clip, grads, usual), strict=True))  # type: ignore[return-value]

    return optax.GradientTransformation(lambda params: (jnp.zeros(()),) * len(params), update)


@partial(jax.jit, static_argnames=("rows", "mesh"))
def _search(
    problem: Problem,
    batches: Batches | None,
    last: Normal,
    plan: _Round,
    seed: Array,
    rows: int,
    mesh: Mesh | None,
) -> tuple[Normal, Array]:
    """One round. Returns its answer in whitened coordinates, and how many steps were usable."""
    problem = jax.tree.map(lambda x: split(x, mesh) if x.shape[:1] == (rows,) else x, problem)
    size, key = len(last.mean), jax.random.wrap_key_data(seed, impl="threefry2x32")
    optimiser = optax.chain(_clip_outliers(), optax.adam(plan.rate, b2=0.99))

    def normal(params: tuple[Array, Array]) -> Normal:
        shift, shape = params
        if shape.ndim == 1:
            return Normal(plan.reach * shift, jnp.exp(shape))
        root = jnp.tril(shape, -1) / np.sqrt(size) + jnp.diag(jnp.exp(shape.diagonal()))
        return Normal(plan.reach * shift, root)

    @jax.default_matmul_precision(full_precision())  # type: ignore[untyped-decorator]
    def loss(params: tuple[Array, Array], key: Array, row: Array) -> Array:
        """A stand-in for minus the ELBO, with the same gradient."""
        q, white = normal(params), jax.random.normal(key, (size,))
        batch = split(batches.take(row), mesh) if batches else None

        def density(position: Array) -> Any:
            if batches:
                return batches.log_density(position, batch)[0] + problem.tether(position)
            return problem.log_density(position)

        # Mirrored draws cancel a batch's noise. Holding q's own density fixed cancels the rest.
        draws, held = q.colour(jnp.stack([white, -white])), jax.lax.stop_gradient(q)
        points = last.colour(draws)
        slopes = jax.lax.map(jax.grad(density), jax.lax.stop_gradient(points))
        return -jnp.sum(slopes * points + 0.5 * held.whiten(draws) ** 2)

    def step(index: Array, carry: Any) -> Any:
        params, state, total, usable, row = carry
        grads = jax.grad(loss)(params, jax.random.fold_in(key, index), row)
        updates, state = optimiser.update(grads, state)
        params = optax.apply_updates(params, updates)
        total = optax.tree.add_scale(total, index >= plan.steps // 2, params)
        row = (row + batches.size) % batches.rows if batches else row
        return params, state, total, usable + jnp.isfinite(grads[0]).all(), row

    zeros = jnp.zeros_like(last.mean), jnp.zeros_like(last.root)
    start = (
        zeros,
        optimiser.init(zeros),
        zeros,
        0,
        (seed[0] % batches.rows if batches else seed[0]).astype(int),
    )
    _, _, total, usable, _ = jax.lax.fori_loop(0, plan.steps, step, start)
    average = optax.tree.scale(1 / (plan.steps - plan.steps // 2), total)
    return split((normal(average), usable), mesh, None)


def prepare(
    problem: Problem, position: NDArray[Any], batches: Batches | None, rows: int
) -> Callable[..., Any]:
    """Compile the search, or find it in the cache. Many `rows` are divided among the devices."""
    mesh = mesh_for(problem, large=(batches.size if batches else rows) >= _MANY_ROWS)
    plan, seed = _Round(0, 0.0, position), np.zeros(2, np.uint32)
    lowered = _search.lower(problem, batches, _around(position), plan, seed, rows, mesh)
    return partial(lowered.compile(), problem, batches)


def _around(position: NDArray[Any]) -> Normal:
    scales = np.full_like(position, 0.1)
    return Normal(position, scales if len(position) > MOST_CORRELATED else np.diag(scales))


def approximate(
    search: Callable[..., Any], start: NDArray[Any], rng: np.random.Generator, max_steps: int
) -> tuple[Normal, bool, int]:
    """Return the approximation, whether it had settled, and the steps taken."""
    best, heading, taken = _around(start), np.zeros_like(start), 0
    plan = _Round(100, _FASTEST, np.ones_like(start))
    for _ in progress(count(), "SVI"):
        if taken >= max_steps:
            break
        steps, seed = (
            min(plan.steps, max_steps - taken),
            rng.integers(2**32, size=2, dtype=np.uint32),
        )
        found, usable = jax.device_get(search(best, plan._replace(steps=steps), seed))
        taken += steps
        if usable < 0.8 * steps:  # It strayed to where the model overflows: try again, gently.
            best = best._replace(root=best.root / 10)
            plan = _Round(plan.steps, max(plan.rate / 2, _SLOWEST), np.ones_like(start))
            continue
        if found.root.ndim == 1:
            widths, root = found.root, best.root * found.root
        else:
            widths, root = np.linalg.norm(found.root, axis=1), best.root @ found.root
        best, move = Normal(best.colour(found.mean), root), np.append(found.mean, np.log(widths))
        distance = np.sqrt(np.mean(move**2))
        if distance < _SETTLED and np.abs(move).max() < 8 * _SETTLED and steps == plan.steps:
            return best, True, taken
        rate, lengths = plan.rate, np.linalg.norm(found.mean) * np.linalg.norm(heading)
        if found.mean @ heading < 0.5 * lengths or distance < 0.3:
            # No longer travelling one way: move less, and average for longer.
            steps, rate = min(3 * steps // 2, 3000), max(rate / 1.5, _SLOWEST)
        heading = found.mean
        plan = _Round(steps, rate, np.clip(np.abs(found.mean / widths) / 2, 1, 1e4))
    return best, False, taken
