"""Evaluate a statistic on resamples, a bounded batch at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh

from jaxprob import devices
from jaxprob._arrays import is_traced
from jaxprob._precision import exact_products
from jaxprob._progress import progress
from jaxprob._threads import cores, in_threads
from jaxprob._traced import Traced, in_order, trace
from jaxprob._weights import ratio
from jaxprob.bootstrap._bounds import contrast
from jaxprob.bootstrap._designs import Design

_BATCH_CELLS = 2**19
_ROUND_CELLS, _SPREAD_CELLS = 2**30, 2**24
_INFLUENCE_RESAMPLES = 2000


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Flattened:
    """A statistic as a function from a tuple of models' data to `(outputs, models)` floats."""

    by_model: tuple[Traced, ...]
    is_median: bool = field(metadata={"static": True})

    @classmethod
    def of(
        cls, statistic: Callable[[Any], Any], models: tuple[Any, ...], given: tuple[Any, ...]
    ) -> Self:
        """The statistic as it is now, for data like `models`, with dicts in the order `given`."""

        def traced(data: Any, like: Any) -> Traced:
            return trace(lambda rows: statistic(in_order(rows, like)), data)

        return cls(tuple(map(traced, models, given)), statistic is jnp.median)

    def __call__(self, models: tuple[Any, ...]) -> Array:
        results = (statistic(data) for statistic, data in zip(self.by_model, models, strict=True))
        values = jnp.stack([ravel_pytree(result)[0] for result in results], axis=1)
        is_float = jnp.issubdtype(values.dtype, jnp.floating)
        return values.astype(jnp.promote_types(values.dtype, jnp.float32) if is_float else float)


@partial(jax.jit, static_argnums=1)
def draw_seeds(key: Array, num_resamples: int) -> Array:
    """One seed for each resample."""
    return jax.random.bits(key, (num_resamples, 2), jnp.uint32)


def replicate(statistic: Flattened, models: tuple[Any, ...], seeds: Array, design: Design) -> Array:
    """The `(outputs, models, resamples)` replicates."""
    cells = sum(leaf.size for leaf in jax.tree.leaves(models))
    count, batch = len(seeds), max(1, _BATCH_CELLS // max(cells, 1))
    large = count * cells >= _SPREAD_CELLS
    mesh = devices.mesh_for((statistic, models, seeds, design), large=large)
    resample = partial(_replicate, statistic, models, design=design, batch=batch, mesh=mesh)
    if not large or is_traced(statistic, models, seeds, design):
        resampled: Array = resample(seeds)
        return resampled
    # Long work goes in rounds, to show progress and to heed an interrupt, and on every core.
    width = cores() if mesh is None and jax.default_backend() == "cpu" else 1
    rounds = min(count, -(-count * cells // _ROUND_CELLS))
    shares = np.resize(np.asarray(seeds), (rounds, width, -(-count // (rounds * width)), 2))
    parts = [x for some in progress(shares, "Resampling") for x in in_threads(resample, some)]
    return jnp.concatenate(parts, axis=-1)[..., :count]


@partial(jax.jit, static_argnames=("batch", "mesh"))
def _replicate(
    statistic: Flattened,
    models: tuple[Any, ...],
    seeds: Array,
    design: Design,
    batch: int,
    mesh: Mesh | None,
) -> Array:
    def on_one_device(common: tuple[Flattened, tuple[Any, ...], Design], seeds: Array) -> Array:
        statistic, models, design = common
        of_rows = _on_rows(statistic, models)

        def of_batch(some: Array) -> Array:
            # Fused into the gather, the draws are not vectorised, and all takes 4 times as long.
            drawn = jax.lax.optimization_barrier(jax.vmap(design.rows)(some))  # type: ignore[no-untyped-call]
            return jax.vmap(of_rows)(drawn)

        # Whole batches only: a remainder would compile the statistic again.
        count = len(seeds)
        num_batches = -(-count // batch)
        batches = jnp.pad(seeds, ((0, -count % num_batches), (0, 0))).reshape(num_batches, -1, 2)
        found = jax.lax.map(of_batch, batches)
        return jax.lax.collapse(found, 0, 2)[:count]

    resampled = devices.share(on_one_device, mesh, (statistic, models, design), seeds)
    return jnp.moveaxis(devices.split(resampled, mesh, None), 0, -1)


def _on_rows(statistic: Flattened, models: tuple[Any, ...]) -> Callable[[Array], Array]:
    """The statistic as a function of which rows were picked."""
    if statistic.is_median and all(x.ndim == 1 and len(x) < 2**24 for x in models):
        # Sorting every resample is slow on CPU. Sort once, and count up to the middle.
        orders = [jnp.argsort(values) for values in models]
        return lambda rows: jnp.stack(list(map(partial(_median, rows), models, orders)))[None]

    def take(rows: Array, leaf: Array) -> Array:
        return leaf.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return lambda rows: statistic(jax.tree.map(partial(take, rows), models))


def _median(rows: Array, values: Array, order: Array) -> Array:
    count = len(values)
    picked = jnp.zeros(count, jnp.float32).at[rows].add(1, mode="promise_in_bounds")
    so_far = jnp.cumsum(picked[order])
    low, high = (values[order[(so_far <= rank).sum()]] for rank in ((count - 1) // 2, count // 2))
    return low / 2 + high / 2


@partial(jax.jit, static_argnames="accelerate")
def describe(
    statistic: Flattened,
    models: tuple[Any, ...],
    resampled: Array,
    seeds: Array,
    design: Design,
    accelerate: bool,
) -> tuple[Array, Array]:
    """The `(outputs, models)` estimates, and each output's acceleration for BCa."""
    estimates = statistic(models)
    if not accelerate:
        return estimates, jnp.zeros_like(estimates[:, 0])
    # Outputs go a few at a time, since each needs a number for every unit.
    of_output = partial(_acceleration, seeds=seeds, design=design)
    return estimates, jax.lax.map(of_output, resampled, batch_size=min(len(resampled), 16))


def _acceleration(resampled: Array, seeds: Array, design: Design) -> Array:
    """A sixth of the skewness of the statistic's linear part.

    A unit's influence is the covariance of the statistic with how often the unit was picked. Unlike
    the jackknife, that takes no more evaluations of the statistic, and suits every design.
    """
    batch = max(1, min(_BATCH_CELLS // design.count, len(seeds), 100))
    used = min(len(seeds), _INFLUENCE_RESAMPLES) // batch * batch
    replicates = contrast(resampled)[:used]
    defined = jnp.isfinite(replicates)
    centred = jnp.where(defined, replicates - replicates.mean(where=defined), 0)
    scores, nothing = ratio(centred, centred.std()), jnp.zeros(design.num_units, centred.dtype)

    def count_picks(seed: Array) -> Array:
        return nothing.at[design.picks(seed)].add(1, mode="drop", wrap_negative_indices=False)

    @exact_products
    def add(influence: Array, some: tuple[Array, Array]) -> tuple[Array, None]:
        return influence + some[0] @ jax.vmap(count_picks)(some[1]), None

    batches = scores.reshape(-1, batch), seeds[:used].reshape(-1, batch, 2)
    influence = jax.lax.scan(add, nothing, batches)[0] / used
    acceleration = design.units_per_pick() ** 2 * (influence**3).sum() / 6
    # Too few resamples for so many units leave only noise: shrink that to nothing.
    noise = (15 * design.num_units * design.units_per_pick() / used**3) ** 0.5 / 6
    shrunk: Array = acceleration / (1 + (noise / 0.02) ** 2)
    return shrunk
