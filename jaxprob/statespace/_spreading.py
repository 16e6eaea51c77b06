"""Independent series, shared among devices, or among a CPU's cores."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxprob._arrays import is_traced
from jaxprob._blocks import aligned_empty
from jaxprob._record import Record
from jaxprob._threads import cores, in_threads
from jaxprob.devices import mesh_for, share

_LARGE = 2**18
"""Steps, over all series, from which spreading them repays its cost."""

_VECTOR = 16


def mesh_for_series(inputs: Any, count: int, work: int) -> Mesh | None:
    """The devices for `count` series, which have `work` steps in all."""
    return mesh_for(inputs, large=work >= _LARGE) if count > 1 else None


def by_series[R: Record, T](
    kernel: Callable[[R], T], inputs: R, fields: tuple[str, ...], work: int, fewest: int = 64
) -> T:
    """`kernel(inputs)`, where `fields` and all results have the series on their first axis.

    Args:
        kernel: Compiled.
        inputs: Its argument.
        fields: Those that hold the series.
        work: The steps in all series together.
        fewest: How many series the kernel needs at a time to fill a CPU's vectors.
    """
    rows = {name: getattr(inputs, name) for name in fields}
    rest, count = inputs.replace(**dict.fromkeys(fields)), len(jax.tree.leaves(rows)[0])
    if mesh := mesh_for_series(inputs, count, work):
        shared: T = _on_devices(kernel, mesh, rest, rows)
        return shared
    # Blocks stay in cache, and spare XLA the fresh pages of large working arrays.
    blocks = min(count // fewest, cores() * math.ceil(work / _LARGE / 2 / cores()))
    if work < _LARGE or blocks < 2 or not _on_one_cpu(inputs):
        return kernel(inputs)
    size = math.ceil(count / blocks / min(fewest, _VECTOR)) * min(fewest, _VECTOR)
    rows = jax.tree.map(np.asarray, rows)

    def block(first: int) -> R:
        return rest.replace(**jax.tree.map(lambda x: x[first : first + size], rows))

    like = jax.eval_shape(kernel, block(0))
    results = jax.tree.map(lambda x: aligned_empty((count, *x.shape[1:]), x.dtype), like)

    def fill(first: int) -> None:
        # The last block overlaps the one before, so that one program serves them all.
        overlap = max(first + size - count, 0)
        parts = kernel(block(first - overlap))
        for whole, part in zip(*map(jax.tree.leaves, (results, parts)), strict=True):
            whole[first : first + size] = np.asarray(part)[overlap:]

    in_threads(fill, range(0, count, size))
    placed: T = jax.device_put(results, may_alias=True)
    return placed


@partial(jax.jit, static_argnums=(0, 1))
def _on_devices(kernel: Callable[..., Any], mesh: Mesh, rest: Record, rows: Any) -> Any:
    return share(lambda rest, rows: kernel(rest.replace(**rows)), mesh, rest, rows)


def _on_one_cpu(inputs: Any) -> bool:
    if is_traced(inputs) or jax.default_backend() != "cpu":
        return False
    return not any(isinstance(x, jax.Array) and x.committed for x in jax.tree.leaves(inputs))
