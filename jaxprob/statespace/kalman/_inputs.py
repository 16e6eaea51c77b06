"""From a user's arrays, with series first, to those of the passes, with series last."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, is_traced
from jaxprob._record import Record, static
from jaxprob.statespace._series import as_resets, require_no_infinity
from jaxprob.statespace._spreading import by_series
from jaxprob.statespace.kalman._passes import Data, System
from jaxprob.statespace.kalman.model import (
    LinearGaussian,
    as_readings,
    checked,
    with_needed_precision,
)


class Inputs(Record):
    """A checked model and its series. `alike` says that all have the same gaps and resets."""

    model: LinearGaussian
    readings: AnyArray
    resets: AnyArray | None
    alike: bool = static()

    @classmethod
    def of(cls, model: LinearGaussian, observations: ArrayLike, resets: ArrayLike | None) -> Self:
        """Convert and check."""
        model, readings = checked(model), as_readings(model, observations, "observations")
        features = len(model.emission)
        if features == 1 and hasattr(observations, "columns") and readings.shape[-1] > 1:
            raise ValueError(
                f"observations is a frame of {readings.shape[-1]} columns, and the model has one "
                "feature; pass one column, or frame.to_numpy().T if each column is a series"
            )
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
        return cls(model, readings, flags, alike)

    def through[T](self, kernel: Callable[[Self], T]) -> T:
        """Apply a compiled kernel, with many series spread over the devices or cores."""

        def apply(inputs: Self) -> T:
            if inputs.readings.ndim < 3:
                return kernel(inputs)
            return by_series(kernel, inputs, ("readings", "resets"), inputs.readings.size)

        return with_needed_precision(apply, self.model, self.readings, self)

    def arrange(self) -> tuple[System, Data]:
        """Inside `jit`: the model in the readings' precision, and the series on the last axis."""
        *_, steps, features = self.readings.shape
        readings = jnp.reshape(self.readings, (-1, steps, features)).transpose(1, 2, 0)
        seen = jnp.ones((steps, features, 1), bool) if self.alike else ~jnp.isnan(readings)
        resets = jnp.arange(steps)[:, None] == 0
        if self.resets is not None:
            resets |= self.resets.reshape(-1, steps).T
        model = jax.tree.map(lambda leaf: leaf.astype(readings.dtype), self.model)
        data = Data(readings, seen, resets)
        return System.for_data(model, data), data

    def restore(self, x: Array) -> Array:
        """Put the series axes of a result first again."""
        return series_first(x, self.readings.shape[:-2])


def series_first(x: Array, batch: tuple[int, ...]) -> Array:
    """From `(..., series or 1)` to `(*batch, ...)`."""
    x = jnp.broadcast_to(jnp.moveaxis(x, -1, 0), (int(np.prod(batch)), *x.shape[:-1]))
    return x.reshape(*batch, *x.shape[1:])
