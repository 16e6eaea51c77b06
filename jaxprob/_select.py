"""Order statistics without XLA's sort, which on CPU is a hundred times slower than counting."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxprob._arrays import AnyArray, is_traced

_GUESSES = 16
_SLICES = 16


def sort_order(values: AnyArray) -> AnyArray:
    """`argsort` of floats along the last axis, by NumPy if they are known."""
    if is_traced(values):
        return jnp.argsort(values)
    known = np.asarray(values)
    if known.dtype != np.float32:
        return np.argsort(known)
    # Sorting whole numbers that hold both a value and its place takes half as long.
    bits = known.view(np.int32)
    packed = (bits ^ (bits >> 31 & 0x7FFFFFFF)).astype(np.int64)
    packed <<= 32
    packed |= np.arange(known.shape[-1], dtype=np.int32)
    packed.sort()
    return packed.astype(np.int32)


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


def select(parts: Sequence[Array], rank: Array) -> Array:
    """The `rank`-th smallest value in some vectors, longest first. Infinite beyond the last."""
    size, dtype = sum(map(len, parts)), parts[0].dtype
    known, target = lax.stop_gradient(parts), jnp.minimum(rank, size)
    if size < 2048:
        edge = least_float(lambda probe: count_where(known, lambda x: x <= probe) >= target, dtype)
        above: Array | bool = False
    else:
        found = _search(known, target)
        above = found.passed == target - 1
        edge = _from_key(jnp.where(above, found.low, found.high), dtype)
    # The answer is the nearest value on one side of the edge. Picking it out gives a gradient.
    sign = jnp.where(above, -1, 1).astype(dtype)
    pieces = _fold(parts, lambda x: jnp.where((x > edge) == above, sign * x, -jnp.inf), _larger)
    return jnp.where(rank > size, jnp.inf, sign * reduce(_larger, map(jnp.max, pieces)))


class _Search(NamedTuple):
    low: Array  # The answer's key is in (low, high].
    high: Array
    probe: Array  # The last value tried, and how many are at or below it.
    passed: Array
    spacing: Array  # The estimated gap between neighbouring values near the answer.
    stalled: Array  # Whether the last probe passed no value, as happens between ties.
    step: Array


def _search(parts: Sequence[Array], rank: Array) -> _Search:
    """Bracket the answer by secant steps from a sample's estimate; bisect where they stray."""
    values = parts[0]
    stride = max(64, len(values) // 256) | 1
    sample = jnp.sort(values[::stride])
    reach = max(1, len(sample) // 64)
    last = jnp.maximum(jnp.sum(sample < jnp.inf) - 1, 1)  # Masked rows are infinite.
    places = jnp.clip(jnp.minimum(rank // stride, last) + jnp.array([-reach, 0, reach]), 0, last)
    (below, start, above), keys = sample[places], _to_key(sample)

    def unfinished(search: _Search) -> Array:
        adjacent = (search.passed == rank) | (search.passed == rank - 1)
        return ~adjacent & (search.high - search.low > 1)

    def narrow(search: _Search) -> _Search:
        low, high, last_probe, last_count, spacing, stalled, step = search
        shortfall = jnp.where(step > 0, rank - last_count - 0.5, 0).astype(values.dtype)
        guess = _to_key(last_probe + spacing * shortfall)
        # Values with many ties are in the sample, so its next one is tried after a stall.
        side = jnp.sum(keys <= jnp.where(last_count < rank, low, high)) - (last_count >= rank)
        sampled = keys[jnp.clip(side, 0, len(keys) - 1)]
        guess = jnp.where(stalled & (sampled > low) & (sampled <= high), sampled, guess)
        trusted = (guess >= low) & (guess <= high) & (step < _GUESSES)
        key = jnp.clip(jnp.where(trusted, guess, low + (high - low) // 2), low + 1, high - 1)
        probe = _from_key(key, values.dtype)
        count = count_where(parts, lambda x: x <= probe)
        moved = jnp.where(step > 0, count - last_count, 1)
        spacing = jnp.where(abs(moved) >= 16, (probe - last_probe) / moved, spacing)
        low, high = jnp.where(count < rank, key, low), jnp.where(count < rank, high, key)
        return _Search(low, high, probe, count, spacing * (1 + (moved == 0)), moved == 0, step + 1)

    low, high = _to_key(jnp.array([-jnp.inf, jnp.inf], values.dtype))
    spacing = (above - below) / ((places[2] - places[0]) * stride)
    first = _Search(low - 1, high, start, jnp.int32(-1), spacing, jnp.array(False), jnp.int32(0))
    return lax.while_loop(unfinished, narrow, first)


def count_where(parts: Sequence[Array], holds: Callable[[Array], Array]) -> Array:
    """How many values in some vectors, longest first, pass a test."""
    pieces = _fold(parts, lambda x: holds(x).astype(jnp.int32), jnp.add)
    return reduce(jnp.add, (piece.sum(dtype=jnp.int32) for piece in pieces))


def _fold(
    parts: Sequence[Array], term: Callable[[Array], Array], combine: Callable[[Array, Array], Array]
) -> list[Array]:
    """Shorten `term` of all values by combining slices: a reduction is then 4 times as fast."""
    longest, width = parts[0], len(parts[0]) // _SLICES
    if width > 4096:
        width -= width % 64  # XLA vectorises only a loop that its threads can share evenly.
    folded = reduce(combine, (term(longest[i * width : (i + 1) * width]) for i in range(_SLICES)))
    pieces = [folded, *map(term, [longest[_SLICES * width :], *parts[1:]])]
    return [piece for piece in pieces if len(piece)]


def _larger(first: Array, second: Array) -> Array:
    """A maximum that spends no time on NaN."""
    return jnp.where(first > second, first, second)


def _to_key(value: Array) -> Array:
    """Unsigned integers in the same order as the floats."""
    bits = lax.bitcast_convert_type(value, f"uint{8 * value.dtype.itemsize}")
    return jnp.where(bits >= _sign(bits), ~bits, bits | _sign(bits))


def _from_key(key: Array, dtype: Any) -> Array:
    return lax.bitcast_convert_type(jnp.where(key >= _sign(key), key ^ _sign(key), ~key), dtype)


def _sign(bits: Array) -> Array:
    return jnp.array(1 << (8 * bits.dtype.itemsize - 1), bits.dtype)
