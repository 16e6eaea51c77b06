"""The rank ceil((n + 1)(1 - alpha)), in exact integer arithmetic even when n is traced."""

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, is_traced, require
from jaxprob._precision import high_word


class Alpha(NamedTuple):
    """Miscoverage rates, with the two 32-bit halves of ceil(alpha * 2**64).

    Fractions with denominators below 2**32 lie more than 2**-64 apart, so rounding up cannot
    move (n + 1) * alpha across a whole number.
    """

    value: AnyArray
    high: AnyArray
    low: AnyArray


def parse_alpha(alpha: ArrayLike, *, tails: int = 1) -> Alpha:
    """Check rates and share each among `tails`. A bad traced rate gets the value NaN."""
    if type(alpha) is not float:
        return _parse(alpha, tails)
    # A copy, since JAX remembers by identity the precision in which it has seen an array.
    value, high, low = _parse_once(alpha, tails)
    return Alpha(value.copy(), high, low)


def _parse(alpha: ArrayLike, tails: int) -> Alpha:
    rates = as_floats(alpha, "alpha", ndim=(0, 1))
    valid = (rates > 0) & (rates < 1)
    require(valid, "alpha must be strictly between 0 and 1, such as 0.1 for 90% coverage")
    if is_traced(rates):
        # Tracing has rounded the rate, perhaps downwards, which would move whole ranks up.
        scaled = jnp.nextafter(lax.stop_gradient(rates), 1) / tails * 2.0**32
        high, low = scaled.astype(jnp.uint32), (scaled % 1 * 2.0**32).astype(jnp.uint32)
        return Alpha(jnp.where(valid, rates / tails, jnp.nan), high, low)
    exact = [_intended(rate) / tails for rate in np.asarray(rates).flat]
    fixed = np.array([math.ceil(rate * 2**64) for rate in exact], np.uint64).reshape(rates.shape)
    value = np.array(exact, float).reshape(rates.shape)
    return Alpha(value, (fixed >> 32).astype(np.uint32), fixed.astype(np.uint32))


_parse_once = lru_cache(maxsize=256)(_parse)


@lru_cache(maxsize=256, typed=True)
def _intended(rate: np.floating[Any]) -> Fraction:
    """The decimal as typed, or the simple fraction that `1 - 0.9` or `1 / 3` just misses."""
    eps = float(np.finfo(rate.dtype).eps)
    typed = Fraction(str(rate))
    simple = typed.limit_denominator(int(eps**-0.4))
    return simple if 0 < simple < 1 and abs(simple - typed) <= eps else typed


def rank(count: ArrayLike, alpha: Alpha) -> Array:
    """Which smallest of `count` scores is the conformal quantile; `count + 1` if none is."""
    size = jnp.asarray(count).astype(jnp.uint32) + 1
    high, low = jnp.asarray(alpha.high), jnp.asarray(alpha.low)
    middle = size * high
    carry = middle + high_word(size, low) < middle
    allowed_misses = high_word(size, high) + carry
    return (size - allowed_misses).astype(jnp.int32)


def points_needed(alpha: Alpha) -> int:
    """The fewest points that give a finite quantile at every one of the known rates."""
    halves = zip(alpha.high.ravel().tolist(), alpha.low.ravel().tolist(), strict=True)
    return max(((2**64 - 1) // (high << 32 | low) for high, low in halves), default=0)
