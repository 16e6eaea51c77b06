"""Resets, padding and checks, which every state-space model treats alike."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, Floats, as_array, as_floats, library, require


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


def as_univariate(observations: ArrayLike) -> Floats:
    """`(time,)` or `(series, time)` readings of one feature, on the host and in float64."""
    y = np.asarray(as_floats(observations, "observations", ndim=(1, 2, 3), gaps=True), float)
    if hasattr(observations, "columns") and y.shape[1] > 1:
        raise ValueError(
            f"observations is a frame of {y.shape[1]} columns; pass one column, or "
            "frame.to_numpy().T if each column is a series"
        )
    y = y[..., 0] if y.ndim > 1 and y.shape[-1] == 1 else y
    if y.ndim > 2 or not y.size:
        raise ValueError(f"observations must be (time,) or (series, time); got {y.shape}")
    require_no_infinity(y)
    return y


def padding(present: Array) -> Array:
    """True after each series' last reading, from `(time, series)` flags of those present."""
    steps = jnp.arange(len(present))[:, None]
    return steps > jnp.where(present, steps, -1).max(0)
