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
