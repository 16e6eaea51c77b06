"""Resets and padding, which every state-space model treats alike."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, as_array, library, require


def as_resets(resets: ArrayLike | None, shape: tuple[int, ...]) -> AnyArray:
    """Check that there is one flag for each time step."""
    flags = np.zeros(shape, bool) if resets is None else as_array(resets, "resets")
    if flags.shape != shape:
        raise ValueError(f"resets must have shape {shape}; got {flags.shape}")
    return flags.astype(bool, copy=False)


def require_no_infinity(readings: AnyArray) -> Array | bool:
    """`require` that every reading is finite or missing."""
    infinite = library(readings).isinf(readings)
    return require(~infinite, "observations must be finite, or NaN where missing")


def padding(present: Array) -> Array:
    """True after each series' last reading, from `(time, series)` flags of those present."""
    steps = jnp.arange(len(present))[:, None]
    return steps > jnp.where(present, steps, -1).max(0)
