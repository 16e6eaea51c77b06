"""The first trials, chosen before there is anything to model."""

from typing import Any

from jaxprob.bayesopt._cube import Cube


def design_size(cube: Cube) -> int:
    """Few, since the model guides better than chance, but enough to try each category."""
    categories = int(((cube.high + 1) * cube.categorical).max())
    return max(min(4 + int(cube.varies.sum()), 10), min(categories, 16))


def design(draws: Any, cube: Cube) -> Any:
    """A Latin hypercube from `(2, size, d)` uniform draws, in NumPy or JAX.

    The first point is near the centre: in many dimensions that is far closer to an unknown optimum
    than a random point is.
    """
    xp, size = draws.__array_namespace__(), draws.shape[1]
    offsets = xp.where(cube.categorical, draws[1, 0], draws[1])
    spread = (xp.argsort(draws[0], axis=0) + offsets) / size
    central = (xp.arange(size) == 0)[:, None] & ~cube.categorical
    return cube.snap(xp.where(central, 0.45 + 0.1 * draws[1], spread))
