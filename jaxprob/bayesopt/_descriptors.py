"""Many descriptors as a few coordinates, since few trials cannot fit a length scale for each."""

import numpy as np
from numpy.typing import NDArray

from jaxprob.bayesopt._cube import Cube, Rows
from jaxprob.bayesopt._space import Space

MOST_COLUMNS = 32
"""A pool with more columns of numbers than this is modelled through fewer."""
POOL_COMPONENTS, CHOICE_COMPONENTS, SCREENED = 16, 8, 8
_MOST_ROWS = 4096


class Components:
    """The leading principal components of standardised columns, each within 0 to 1.

    Attributes:
        count: How many there are.
        unexplained: The share of each column's variance that they leave out.
    """

    def __init__(self, table: Rows, most: int) -> None:
        self._centre, spread = table.mean(axis=0), table.std(axis=0)
        spread = np.where(np.ptp(table, axis=0) > 0, spread, np.inf)
        rows = np.random.default_rng(0).permutation(len(table))[:_MOST_ROWS]
        standard = (table[rows] - self._centre) / spread
        _, sizes, axes = np.linalg.svd(standard / len(rows) ** 0.5, full_matrices=False)
        self.count = min(most, int(np.sum(sizes > 1e-6 * sizes[0])))
        sizes, axes = sizes[: self.count], axes[: self.count]
        self.unexplained = standard.var(axis=0) - sizes**2 @ axes**2
        basis = (axes / spread).T
        reach = 2 * np.abs((table - self._centre) @ basis).max(axis=0)
        # Halfway between equal ranges, which lose who resembles whom, and the raw ones, in which
        # a hundred descriptors of one thing drown the only one of another.
        self._basis = basis / reach * np.sqrt(sizes / sizes[:1])

    def __call__(self, table: Rows) -> Rows:
        """The `(n, count)` coordinates of rows."""
        coordinates: Rows = 0.5 + (table - self._centre) @ self._basis
        return coordinates


class Unnamed:
    """A pool without its columns of names, since one candidate's says nothing about another.

    Attributes:
        cube: The space that the model sees.
    """

    def __init__(self, cube: Cube, names: NDArray[np.bool_]) -> None:
        self._kept = ~names
        self.cube = Cube(*(field[self._kept] for field in cube))

    def project(self, unit: Rows) -> Rows:
        """The coordinates of points of the full cube."""
        return unit[:, self._kept]


class WidePool:
    """Principal components, the categoricals, and the few other columns that look most telling.

    Args:
        cube: The pool's columns.
        names: Those to leave out, as for `Unnamed`.
        unit: Its candidates, in that cube.

    Attributes:
        cube: The space that the model sees.
    """

    def __init__(self, cube: Cube, names: NDArray[np.bool_], unit: Rows) -> None:
        self._numeric = ~cube.categorical
        self._components = Components(unit[:, self._numeric], POOL_COMPONENTS)
        self._left_out = np.flatnonzero(self._numeric)[self._components.unexplained > 0.5]
        self._labels = np.flatnonzero(cube.categorical & ~names)
        self._screened = self._left_out[:SCREENED]
        extra = self._components.count + len(self._screened)
        self.cube = Cube(*(field[self._labels] for field in cube)).widened(extra)

    @property
    def screens(self) -> bool:
        """Whether the columns that the model sees depend on the trials."""
        return len(self._left_out) > SCREENED

    def screen(self, unit: Rows, losses: Rows) -> None:
        """Pick the columns whose line or parabola best explains what the earlier picks do not."""
        known = ~np.isnan(losses).any(axis=1)
        if self.screens and known.sum() > 2:
            picks = _forward_selection(unit[known][:, self._left_out], losses[known])
            self._screened = self._left_out[picks]

    def project(self, unit: Rows) -> Rows:
        """The coordinates of points of the full cube."""
        summary = self._components(unit[:, self._numeric])
        return np.hstack([unit[:, self._labels], summary, unit[:, self._screened]])


class DescribedChoices:
    """A space in which a categorical's choices are placed by their descriptors.

    Args:
        cube: The space.
        tables: `(choices, descriptors)`, by the categorical's column.

    Attributes:
        cube: The space that the model sees.
    """

    def __init__(self, cube: Cube, tables: dict[int, Rows]) -> None:
        self._places = {i: Components(t, CHOICE_COMPONENTS)(t) for i, t in tables.items()}
        # The choice itself stands for what descriptors miss, if there are few enough to learn that.
        self._kept = [i for i in range(len(cube.low)) if len(tables.get(i, ())) <= MOST_COLUMNS]
        extra = sum(places.shape[1] for places in self._places.values())
        self.cube = Cube(*(field[self._kept] for field in cube)).widened(extra)

    def project(self, unit: Rows) -> Rows:
        """The coordinates of points of the full cube."""
        placed = [p[(unit[:, i] * len(p)).astype(int)] for i, p in self._places.items()]
        return np.hstack([unit[:, self._kept], *placed])


def summary_of(space: Space) -> Unnamed | WidePool | DescribedChoices | None:
    """The coordinates that the model should see in place of the parameters, if any."""
    cube = space.cube
    if space.descriptors:
        return DescribedChoices(cube, space.descriptors)
    if space.listed is None:
        return None
    names = cube.categorical & (cube.high + 1 >= len(space.listed)) & space.is_pool
    if np.sum(cube.varies & ~cube.categorical) > MOST_COLUMNS:
        return WidePool(cube, names, cube.to_unit(space.listed))
    return Unnamed(cube, names) if names.any() and (cube.varies & ~names).any() else None


def _forward_selection(columns: Rows, losses: Rows) -> NDArray[np.intp]:
    ranks = losses.argsort(axis=0).argsort(axis=0)
    rest = ranks - ranks.mean(axis=0)
    shapes = np.hstack([columns, (columns - 0.5) ** 2])
    shapes -= shapes.mean(axis=0)
    picks: list[int] = []
    while len(picks) < SCREENED:
        directions = shapes / (np.linalg.norm(shapes, axis=0) + 1e-12)
        gains = ((directions.T @ rest) ** 2).sum(axis=1).reshape(2, -1)
        gains[:, picks] = -1
        best = int(gains.argmax())
        picks.append(best % columns.shape[1])
        taken = directions[:, best, None]
        rest, shapes = rest - taken @ (taken.T @ rest), shapes - taken @ (taken.T @ shapes)
    return np.array(picks)
