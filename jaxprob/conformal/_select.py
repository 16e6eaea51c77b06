"""Order statistics by counting. On CPU, XLA's sort is a hundred times slower."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

_GUESSES = 16
_SLICES = 32


def first_true(holds: Callable[[Array], Array], low: Array, high: Array, steps: int) -> Array:
    """The least integer in `[low, high)` where a monotone test holds, or else `high`."""

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = low + (high - low) // 2
        found = holds(middle) | (low == high)
        return jnp.where(found, low, middle + 1), jnp.where(found, middle, high)

    least: Array = lax.fori_loop(0, steps, halve, (low, high))[1]
    return least


def least_float(holds: Callable[[Array], Array], dtype: Any) -> Array:
    """The least float where a monotone test holds, or else infinity."""
    low, high = _to_key(jnp.array([-jnp.inf, jnp.inf], dtype))
    key = first_true(lambda key: holds(_from_key(key, dtype)), low, high, 8 * low.dtype.itemsize)
    return _from_key(key, dtype)


def select(values: Array, rank: Array) -> Array:
    """The `rank`-th smallest of `(n,)` values, from 1. Infinite beyond either end."""
    size, known = len(values), lax.stop_gradient(values)
    target = jnp.clip(rank, 1, size)
    if size < 2048:
        edge = least_float(lambda probe: _count(known, probe) >= target, values.dtype)
        chosen = jnp.max(values, where=known <= edge, initial=-jnp.inf)
    else:
        found = _search(known, target)
        low, high = _from_key(found.low, values.dtype), _from_key(found.high, values.dtype)
        chosen = lax.cond(
            found.count == target - 1,
            lambda: _fold(values, lambda x: jnp.where(x > low, x, jnp.inf), jnp.minimum),
            lambda: _fold(values, lambda x: jnp.where(x <= high, x, -jnp.inf), jnp.maximum),
        )
    return jnp.where(rank > size, jnp.inf, jnp.where(rank < 1, -jnp.inf, chosen))


class _Search(NamedTuple):
    low: Array  # The answer's key is in (low, high].
    high: Array
    probe: Array  # The last value tried, and how many are at or below it.
    count: Array
    spacing: Array  # The estimated gap between neighbouring values near the answer.
    step: Array


def _search(values: Array, rank: Array) -> _Search:
    """Bracket the answer by secant steps from a sample's estimate; bisect where they stray."""
    stride = max(64, len(values) // 512) | 1
    sample = jnp.sort(values[::stride])
    reach = max(1, len(sample) // 64)
    places = jnp.clip(rank // stride + jnp.array([-reach, 0, reach]), 0, len(sample) - 1)
    below, start, above = sample[places]

    def unfinished(search: _Search) -> Array:
        adjacent = (search.count == rank) | (search.count == rank - 1)
        return ~adjacent & (search.high - search.low > 1)

    def narrow(search: _Search) -> _Search:
        low, high, last_probe, last_count, spacing, step = search
        shortfall = jnp.where(step > 0, rank - last_count - 0.5, 0).astype(values.dtype)
        guess = _to_key(last_probe + spacing * shortfall)
        trusted = (guess >= low) & (guess <= high) & (step < _GUESSES)
        key = jnp.clip(jnp.where(trusted, guess, low + (high - low) // 2), low + 1, high - 1)
        probe = _from_key(key, values.dtype)
        count = _count(values, probe)
        moved = jnp.where(step > 0, count - last_count, 1)
        spacing = jnp.where(abs(moved) >= 16, (probe - last_probe) / moved, spacing)
        low, high = jnp.where(count < rank, key, low), jnp.where(count < rank, high, key)
        return _Search(low, high, probe, count, spacing * (1 + (moved == 0)), step + 1)

    low, high = _to_key(jnp.array([-jnp.inf, jnp.inf], values.dtype))
    spacing = (above - below) / ((places[2] - places[0]) * stride)
    first = _Search(low - 1, high, start, jnp.int32(-1), spacing, jnp.int32(0))
    return lax.while_loop(unfinished, narrow, first)


def _count(values: Array, probe: Array) -> Array:
    return _fold(values, lambda x: (x <= probe).astype(jnp.int32), jnp.add).astype(jnp.int32)


def _fold(values: Array, term: Callable[[Array], Array], combine: Any) -> Array:
    """Reduce `term(values)`. Combining slices first is four times faster on CPU."""
    width = len(values) // _SLICES
    if width < 64:
        return jnp.asarray(combine.reduce(term(values)))
    slices = (term(values[i * width : (i + 1) * width]) for i in range(_SLICES))
    total: Array = combine.reduce(reduce(combine, slices))
    rest = values[_SLICES * width :]
    return combine(total, combine.reduce(term(rest))) if len(rest) else total


def _to_key(value: Array) -> Array:
    """Unsigned integers in the same order as the floats."""
    bits = lax.bitcast_convert_type(value, f"uint{8 * value.dtype.itemsize}")
    return jnp.where(bits >= _sign(bits), ~bits, bits | _sign(bits))


def _from_key(key: Array, dtype: Any) -> Array:
    return lax.bitcast_convert_type(jnp.where(key >= _sign(key), key ^ _sign(key), ~key), dtype)


def _sign(bits: Array) -> Array:
    return jnp.array(1 << (8 * bits.dtype.itemsize - 1), bits.dtype)
