"""Reductions and loops over a short first axis, written out so that XLA fuses them."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

MOST_UNROLLED = 8
_LONGEST_SWEEP = 4


def _fold(
    pairwise: Callable[[Array, Array], Array], whole: Callable[..., Array], x: Array
) -> Array:
    return reduce(pairwise, list(x)) if len(x) <= MOST_UNROLLED else whole(x, axis=0)


def total(x: Array) -> Array:
    """Sum over the first axis."""
    return _fold(jnp.add, jnp.sum, x)


def largest(x: Array) -> Array:
    """Maximum over the first axis."""
    return _fold(jnp.maximum, jnp.max, x)


def position_of_largest(x: Array) -> Array:
    """`argmax` over the first axis."""
    if len(x) > MOST_UNROLLED:
        return jnp.argmax(x, axis=0)
    top, position = largest(x), jnp.full(x.shape[1:], len(x) - 1, int)
    for i in reversed(range(len(x) - 1)):
        position = jnp.where(x[i] == top, i, position)
    return position


def pick(columns: Array, positions: Array) -> Array:
    """`(size, series)`: for each series, its own of the `(count, size)` columns."""
    if len(columns) > MOST_UNROLLED:
        return columns[positions].T
    return total(
        jnp.where(jnp.arange(len(columns))[:, None, None] == positions, columns[..., None], 0)
    )


def barrier[T](value: T) -> T:
    """Have `value` computed once. XLA may otherwise repeat the work inside each of its uses."""
    kept: T = jax.lax.optimization_barrier(value)  # type: ignore[no-untyped-call]
    return kept


def sweep(body: Callable[[Any, Any], Any], carry: Any, xs: Any, reverse: bool = False) -> Any:
    """`lax.scan`, written out where it is short."""
    length = len(jax.tree.leaves(xs)[0])
    if length > _LONGEST_SWEEP:
        return jax.lax.scan(body, carry, xs, reverse=reverse)
    outputs = [None] * length
    for i in range(length)[:: -1 if reverse else 1]:
        carry, outputs[i] = body(carry, jax.tree.map(lambda x, i=i: x[i], xs))
    return carry, jax.tree.map(lambda *parts: jnp.stack(parts), *outputs)
