"""Lives laid end to end in a few lanes, so that the filter is never idle and seldom compiles."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jaxprob import devices
from jaxprob._arrays import Floats, padded_size
from jaxprob._threads import in_threads
from jaxprob.statespace.wear.lives import Lives

# A batch this size stays in cache, and its smoother needs little memory.
_WIDTH, _STEPS = 64, 512

type Divide = Callable[[Callable[[range], list[Any]], int], list[Any]]
"""Given work on a range and a size, has it done on all of `range(size)` and joins the results."""


class Lanes(NamedTuple):
    """Arrays `(batches, steps, lanes, ...)`. Every life lies within one lane.

    Attributes:
        real: False in the padding.
        resets: True at each life's start, and in the padding.
        to_failure: As `Lives.steps_to_failure`.
        to_end: Steps until the life is last watched.
    """

    reading: Floats
    failed: Floats
    real: Floats
    resets: Floats
    to_failure: Floats
    to_end: Floats


def pack(index: Floats, lives: Lives) -> Lanes:
    """Fill the lanes evenly, longest life first."""

    def watched(values: Floats) -> Floats:
        return np.asarray(values.swapaxes(0, 1)[lives.watched.T])

    starts = watched(lives.starts)
    first, position = np.flatnonzero(starts), np.arange(len(starts))
    lengths = np.diff(first, append=len(starts))
    # Even a small fleet gets two batches, for two cores.
    width = min(_WIDTH, padded_size(len(starts) // int(lengths.max()) // 2))
    steps = padded_size(max(int(lengths.max()), min(_STEPS, len(starts) // width // 2)))
    batches = int(1.02 * len(starts) / (steps * width)) + 1
    filled, places = np.zeros(batches * width, int), np.empty((2, len(first)), int)
    for life in np.argsort(-lengths, kind="stable"):
        emptiest = filled.argmin()
        places[:, life] = filled[emptiest] - first[life], emptiest
        filled[emptiest] += lengths[life]
    shift, lane = np.repeat(places, lengths, axis=1)

    def laid_out(values: Any, padding: Any) -> Floats:
        shape = batches, padded_size(int(filled.max())), width, *np.shape(values)[1:]
        grid = np.full(shape, padding, np.float32 if isinstance(padding, float) else type(padding))
        grid[lane // width, shift + position, lane % width] = values
        return grid

    return Lanes(
        reading=laid_out(watched(index), np.nan),
        failed=laid_out(watched(lives.failed), False),
        real=laid_out(True, False),
        resets=laid_out(starts, True),
        to_failure=laid_out(watched(lives.steps_to_failure), np.inf),
        to_end=laid_out(np.repeat(first + lengths - 1, lengths) - position, -1.0),
    )


def alone(work: Callable[[range], list[Any]], size: int) -> list[Any]:
    """The `Divide` of a single process."""
    return work(range(size))


def summed[T](kernel: Callable[[Any, Any], T], common: Any, lanes: Lanes, divide: Divide) -> T:
    """The sum of a compiled `kernel(common, batch)` over the batches.

    Devices, or else threads, share them. The sum is taken on the host, in float64 and in one
    order, so that it does not depend on who did which.
    """

    def batches(which: int | slice) -> Any:
        return jax.tree.map(lambda x: x[which], lanes)

    def work(own: range) -> list[Any]:
        if len(own) and (mesh := devices.mesh_for(common, large=len(own) > 1)):
            stacked = _on_devices(kernel, mesh, common, batches(slice(own.start, own.stop)))
            return list(zip(*jax.tree.leaves(jax.device_get(stacked)), strict=True))
        results = in_threads(partial(kernel, common), map(batches, own))
        return [jax.tree.leaves(result) for result in jax.device_get(results)]

    leaves = zip(*divide(work, len(lanes.real)), strict=True)
    structure = jax.tree.structure(jax.eval_shape(kernel, common, batches(0)))
    total: T = jax.tree.unflatten(structure, [np.sum(x, axis=0, dtype=float) for x in leaves])
    return total


@partial(jax.jit, static_argnums=(0, 1))
def _on_devices(kernel: Callable[[Any, Any], Any], mesh: Mesh, common: Any, lanes: Lanes) -> Any:
    return devices.share(lambda c, own: jax.lax.map(partial(kernel, c), own), mesh, common, lanes)
