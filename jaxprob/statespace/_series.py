"""Checks on the series that every state-space model receives."""

import numpy as np

from jaxprob._arrays import AnyArray, ArrayLike, as_array


def as_resets(resets: ArrayLike | None, shape: tuple[int, ...]) -> AnyArray:
    """Check that there is one flag for each time step."""
    flags = np.zeros(shape, bool) if resets is None else as_array(resets, "resets")
    if flags.shape != shape:
        raise ValueError(f"resets must have shape {shape}; got {flags.shape}")
    return flags.astype(bool, copy=False)
