"""From a user's arrays, with series first, to those of the passes, with series last."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, is_traced
from jaxprob._record import Record, static
from jaxprob.statespace._series import as_resets, require_no_infinity
from jaxprob.statespace._spreading import by_series
from jaxprob.statespace.kalman._passes import Data, System
from jaxprob.statespace.kalman.model import LinearGaussian, checked


class Inputs(Record):
    """A checked model and its series. `alike` says that all have the same gaps and resets."""

    model: LinearGaussian
    readings: AnyArray
    resets: AnyArray | None
    alike: bool = static()

    @classmethod
    def of(cls, model: LinearGaussian, observations: ArrayLike, resets: ArrayLike | None) -> Self:
        """Convert and check."""
        model, readings = checked(model), as_floats(observations, "observations")
        features = len(model.emission)
        if features == 1 and (readings.ndim == 1 or readings.shape[-1:] != (1,)):
            readings = readings[..., None]
        if readings.ndim < 2 or readings.shape[-1] != features or readings.size == 0:
            wanted = f"(..., time, {features}) and not empty"
            raise ValueError(f"observations must be {wanted}; got {readings.shape}")
        flags = None if resets is None else as_resets(resets, readings.shape[:-1])
        alike = False
        if not is_traced(readings):
            values = np.asarray(readings)
            alike = flags is None and bool(np.isfinite(values).all())
            if not alike:
                require_no_infinity(values)
            _require_precision(values, model.emission_cov)
        return cls(model, readings, flags, alike)

    def through[T](self, kernel: Callable[[Self], T]) -> T:
        """Apply a compiled kernel, with many series spread over the devices or cores."""
        if self.readings.ndim < 3:
            return kernel(self)
        return by_series(kernel, self, ("readings", "resets"), self.readings.size)

    def arrange(self) -> tuple[System, Data]:
        """Inside `jit`: the model in the readings' precision, and the series on the last axis."""
        *_, steps, features = self.readings.shape
        readings = jnp.reshape(self.readings, (-1, steps, features)).transpose(1, 2, 0)
        seen = jnp.ones((steps, features, 1), bool) if self.alike else ~jnp.isnan(readings)
        resets = jnp.arange(steps)[:, None] == 0
        if self.resets is not None:
            resets |= self.resets.reshape(-1, steps).T
        model = jax.tree.map(lambda leaf: leaf.astype(readings.dtype), self.model)
        return System.of(model), Data(readings, seen, resets)

    def restore(self, x: Array) -> Array:
        """Put the series axes of a result first again."""
        return series_first(x, self.readings.shape[:-2])


def series_first(x: Array, batch: tuple[int, ...]) -> Array:
    """From `(..., series or 1)` to `(*batch, ...)`."""
    x = jnp.broadcast_to(jnp.moveaxis(x, -1, 0), (int(np.prod(batch)), *x.shape[:-1]))
    return x.reshape(*batch, *x.shape[1:])


def _require_precision(readings: np.ndarray, noise: AnyArray) -> None:
    if jax.dtypes.canonicalize_dtype(readings.dtype) == readings.dtype or is_traced(noise):
        return
    variances = np.asarray(noise if noise.ndim == 1 else noise.diagonal())
    largest = np.fmax.reduce(np.abs(readings).reshape(-1, len(variances)), axis=0)
    if ((variances > 0) & (largest * np.finfo(np.float32).eps > 0.1 * np.sqrt(variances))).any():
        raise ValueError(
            "the observations are so far from 0 that float32 would round their noise away: "
            "subtract an offset, or work under jax.enable_x64(True)"
        )
