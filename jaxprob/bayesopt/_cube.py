"""The map between parameter values and the unit cube, for NumPy and JAX arrays alike."""

from typing import Any, NamedTuple, Self

import numpy as np


class Cube(NamedTuple):
    """One entry for each parameter. A categorical value is its position among the choices."""

    low: Any
    high: Any
    log: Any
    discrete: Any
    categorical: Any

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
        return xp.clip(xp.where(self.discrete, xp.round(values), values), self.low, self.high)

    def snap(self, unit: Any) -> Any:
        """Move points of the cube to the nearest that stand for valid values."""
        exact = self.varies & ~self.discrete
        return unit.__array_namespace__().where(exact, unit, self.to_unit(self.from_unit(unit)))

    def padded(self, size: int) -> Self:
        """Add constant parameters, so that spaces of similar size share compiled code."""
        return type(self)(*(np.pad(field, (0, size - len(field))) for field in self))

    def _scaled(self, values: Any) -> Any:
        xp = values.__array_namespace__()
        return xp.where(self.log, xp.log(xp.where(self.log, values, 1)), values)

    def _extent(self) -> tuple[Any, Any]:
        margin = (self.discrete & self.varies) / 2
        start = self._scaled(self.low - margin)
        return start, self._scaled(self.high + margin) - start + ~self.varies
