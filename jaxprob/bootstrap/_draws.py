"""Random numbers for resampling, where making them is most of the work."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray
from jaxprob._precision import high_word


def random_bits(seed: Array, counters: Array) -> Array:
    """Hash counters to uniform 32-bit words, under a `(..., 2)` seed from `jax.random.bits`.

    It is one vectorised pass, which JAX's own generator is not on CPU.
    """
    return _mix(_mix(counters.astype(jnp.uint32) + seed[..., 0]) ^ seed[..., 1])


def random_below(seed: Array, counters: Array, limits: AnyArray | int) -> Array:
    """Whole numbers below `limits`, equally likely to within a share of `limits / 2**32`."""
    return high_word(random_bits(seed, counters), jnp.uint32(limits)).astype(jnp.int32)


def _mix(word: Array) -> Array:
    # Wellons's "lowbias32" constants: each bit in flips each bit out half the time.
    word = (word ^ (word >> 16)) * np.uint32(0x7FEB352D)
    word = (word ^ (word >> 15)) * np.uint32(0x846CA68B)
    return word ^ (word >> 16)
