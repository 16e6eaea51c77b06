"""The space as the model sees it."""

from functools import cached_property

import jax
import numpy as np

from jaxprob.bayesopt._cube import Cube, Rows
from jaxprob.bayesopt._descriptors import DescribedChoices, Unnamed, WidePool
from jaxprob.bayesopt._embedding import Embedding

type Projection = Embedding | Unnamed | WidePool | DescribedChoices


class View:
    """A unit cube, perhaps of other coordinates than the parameters, padded to a common width."""

    def __init__(self, full: Cube, projection: Projection | None) -> None:
        self._full, self.projection = full, projection
        inner = projection.cube if projection else full
        self._width = len(inner.low)
        self.cube = inner.padded(-(-self._width // 8) * 8)

    @cached_property
    def device_cube(self) -> Cube:
        """The cube, copied once for compiled code. Ask for it with float64 turned on."""
        on_device: Cube = jax.device_put(self.cube)
        return on_device

    def points(self, rows: Rows) -> Rows:
        """Where `(n, d)` rows lie."""
        unit = self._full.to_unit(rows)
        points = np.zeros((len(rows), len(self.cube.low)))
        points[:, : self._width] = self.projection.project(unit) if self.projection else unit
        return points

    def rows(self, points: Rows) -> Rows:
        """The rows that points stand for. Descriptors cannot be turned back, and never need be."""
        unit = points[..., : self._width]
        unit = self.projection.lift(unit) if isinstance(self.projection, Embedding) else unit
        rows: Rows = self._full.from_unit(unit)
        return rows

    def distances(self, a: Rows, b: Rows) -> Rows:
        """Squared distances between two sets of points; another category is far away."""
        squares = (a[:, None] - b) ** 2
        distances: Rows = np.where(self.cube.categorical, squares > 0, squares).sum(axis=-1)
        return distances
