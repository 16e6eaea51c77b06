"""Statistics that put up with gaps and wild values."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from jaxprob._arrays import Floats

# The standard deviation of a normal, in median absolute deviations.
_NORMAL_SCALE = 1.4826


@contextmanager
def empty_slices_allowed() -> Iterator[None]:
    """Let NumPy give NaN for a sensor with no readings, without a warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def spread(values: Floats) -> Floats:
    """A standard deviation down the first axis that ignores wild values."""
    deviations = np.abs(values - np.nanmedian(values, axis=0))
    return np.array(_NORMAL_SCALE * np.nanmedian(deviations, axis=0))
