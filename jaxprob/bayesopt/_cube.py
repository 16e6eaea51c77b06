"""The map between parameter values and the unit cube, for NumPy and JAX arrays alike."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

type Rows = NDArray[np.float64]


class Cube(NamedTuple):
    """One entry for each parameter. A categorical value is its position among the choices.

    A `discrete` value is a whole number of times `step` above `low`. For the others, `step` is 1.
    """

    low: Any
    high: Any
    log: Any
    discrete: Any
    categorical: Any
    step: Any

    @property
    def varies(self) -> Any:
        """False for constants and for padding."""
        return self.high > self.low

    def to_unit(self, values: Any) -> Any:
        """Map `(..., d)` values into [0, 1]. Whole numbers sit inside cells of their own."""
        start, span = self._extent()
        return (self._scaled(values) - start) / span

    def from_unit(self, unit: Any) -> Any:
        """The nearest valid values to `(..., d)` points of the cube."""
        xp, (start, span) = unit.__array_namespace__(), self._extent()
        scaled = start + unit * span
        values = xp.where(self.log, xp.exp(scaled * self.log), scaled)
        values = xp.where(unit <= 0, self.low, xp.where(unit >= 1, self.high, values))
        return self.rounded(values)

    def rounded(self, values: Any) -> Any:
        """The nearest valid values to any `(..., d)`."""
        xp = values.__array_namespace__()
        stepped = self.low + self.step * xp.round((values - self.low) / self.step)
        return xp.clip(xp.where(self.discrete, stepped, values), self.low, self.high)

    def snap(self, unit: Any) -> Any:
        """Move points of the cube to the nearest that stand for valid values."""
        exact = self.varies & ~self.discrete
        return unit.__array_namespace__().where(exact, unit, self.to_unit(self.from_unit(unit)))

    def padded(self, size: int) -> Self:
        """Add constant parameters, so that spaces of similar size share compiled code."""
        return self.widened(size - len(self.low), high=0.0)

    def widened(self, count: int, high: float = 1.0) -> Self:
        """Add real parameters from 0 to `high`."""
        axis = 0.0, high, False, False, False, 1.0
        pairs = zip(self, axis, strict=True)
        return type(self)(*(np.append(field, np.full(count, value)) for field, value in pairs))

    def _scaled(self, values: Any) -> Any:
        xp = values.__array_namespace__()
        return xp.where(self.log, xp.log(xp.where(self.log, values, 1)), values)

    def _extent(self) -> tuple[Any, Any]:
        xp, margin = self.low.__array_namespace__(), (self.discrete & self.varies) * self.step / 2
        start = self._scaled(
            self.low - xp.where(self.log, xp.minimum(margin, self.low / 2), margin)
        )
        return start, self._scaled(self.high + margin) - start + ~self.varies
