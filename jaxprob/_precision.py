"""Products at full precision. By default an accelerator keeps about three digits of a matrix's."""

from typing import cast

import jax
from jax import Array


def exact_products[F](function: F) -> F:
    """Decorate a function so that its matrix products keep full precision on accelerators."""
    return cast(F, jax.default_matmul_precision("highest")(function))


def full_precision() -> str | None:
    """A CPU is exact already, and asking there selects a routine several times slower."""
    return None if jax.default_backend() == "cpu" else "highest"


def high_word(a: Array, b: Array) -> Array:
    """The top 32 bits of a product of `uint32`s. jax 0.11 cannot shard its own `lax.mulhi`."""
    (a_high, a_low), (b_high, b_low) = ((x >> 16, x & 0xFFFF) for x in (a, b))
    middle = a_high * b_low + (a_low * b_low >> 16)
    return a_high * b_high + (middle >> 16) + (a_low * b_high + (middle & 0xFFFF) >> 16)
