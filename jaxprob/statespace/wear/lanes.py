"""Lives laid end to end in a few lanes, so that the filter is never idle and seldom compiles."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import Floats, padded_size
from jaxprob.statespace.wear.lives import Lives

_MOST_LANES = 128


class Lanes(NamedTuple):
    """Arrays `(steps, lanes, ...)`.

    Attributes:
        real: False in the padding.
        resets: True at each life's start, and in the padding.
        to_failure: As `Lives.steps_to_failure`.
        to_end: Steps until the life is last watched.
    """

    reading: Array
    failed: Array
    real: Array
    resets: Array
    to_failure: Array
    to_end: Array


def pack(index: Floats, lives: Lives) -> Lanes:
    """Fill the lanes evenly, longest life first."""

    def watched(values: Floats) -> Floats:
        return np.asarray(values.swapaxes(0, 1)[lives.watched.T])

    starts = watched(lives.starts)
    first, position = np.flatnonzero(starts), np.arange(len(starts))
    lengths = np.diff(first, append=len(starts))
    lanes = min(_MOST_LANES, padded_size(len(starts) // int(lengths.max())))
    filled, places = np.zeros(lanes, int), np.empty((2, len(first)), int)
    for life in np.argsort(-lengths, kind="stable"):
        emptiest = filled.argmin()
        places[:, life] = filled[emptiest] - first[life], emptiest
        filled[emptiest] += lengths[life]
    shift, lane = np.repeat(places, lengths, axis=1)

    def laid_out(values: Any, padding: Any) -> Array:
        grid = np.full((padded_size(int(filled.max())), lanes, *np.shape(values)[1:]), padding)
        grid[shift + position, lane] = values
        return jnp.asarray(grid)

    return Lanes(
        reading=laid_out(watched(index), np.nan),
        failed=laid_out(watched(lives.failed), False),
        real=laid_out(True, False),
        resets=laid_out(starts, True),
        to_failure=laid_out(watched(lives.steps_to_failure), np.inf),
        to_end=laid_out(np.repeat(first + lengths - 1, lengths) - position, -1),
    )
