"""Points to score one by one, in a space whose rules a climb up the gradient would break."""

import numpy as np

from jaxprob.bayesopt._cube import Cube, Rows
from jaxprob.bayesopt._history import History

CHUNK = 1024
"""Points are scored this many at a time."""


def shortlist(history: History, cube: Cube, rng: np.random.Generator) -> Rows:
    """Random points, and steps from good trials."""
    anywhere: Rows = cube.from_unit(rng.random((CHUNK, len(cube.low))))
    if not len(history.rows):
        return anywhere
    ranked = history.rows[history.ranking()]
    places = rng.geometric(0.15, CHUNK)
    # Half start from the best trial, unless there is a front, and the rest mostly from near it.
    places = places - 1 if history.losses.shape[1] > 1 else places * (np.arange(CHUNK) % 2)
    return np.vstack([anywhere, _steps(ranked[places % len(ranked)], cube, rng, (-2.5, -0.5))])


def around(leaders: Rows, cube: Cube, rng: np.random.Generator) -> Rows:
    """Short steps from the points that scored best."""
    return _steps(np.resize(leaders, (CHUNK, len(cube.low))), cube, rng, (-3.5, -1))


def without(rows: Rows, taken: Rows) -> Rows:
    """The rows that are not among those `taken`."""

    def keys(array: Rows) -> Rows:
        # Adding zero turns -0.0, which has other bytes, into 0.0.
        return np.ascontiguousarray(array + 0.0).view(f"V{8 * array.shape[1]}")[:, 0]

    return rows[~np.isin(keys(rows), keys(taken))]


def _steps(rows: Rows, cube: Cube, rng: np.random.Generator, decades: tuple[float, float]) -> Rows:
    unit = cube.to_unit(rows)
    steps = 10 ** rng.uniform(*decades, (len(unit), 1)) * rng.normal(size=unit.shape)
    near = np.where(cube.categorical, unit, unit + steps)
    near = np.where(rng.random(unit.shape) < 0.5 / unit.shape[1], rng.random(unit.shape), near)
    moved: Rows = cube.from_unit(np.clip(near, 0, 1))
    return moved
