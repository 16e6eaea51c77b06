"""A random low-dimensional subspace, which grows with the study."""

import numpy as np

from jaxprob.bayesopt._cube import Cube, Rows

FIRST_SIZE, TRIALS_PER_DIMENSION = 8, 6


class Embedding:
    """Ties real parameters into groups that move together, each up or down at random.

    The groups split in two as trials accumulate, so earlier trials stay inside the subspace.
    Discrete parameters keep their own coordinates.

    Attributes:
        cube: The space that the model sees.
    """

    def __init__(self, cube: Cube, rng: np.random.Generator, num_trials: int) -> None:
        real = cube.varies & ~cube.discrete
        size = FIRST_SIZE
        while num_trials >= size * TRIALS_PER_DIMENSION:
            size *= 2
        labels = size + np.arange(len(real))
        labels[real] = rng.permutation(real.sum()) % size
        _, first, groups = np.unique(labels, return_index=True, return_inverse=True)
        signs = np.where(real, rng.choice([-1, 1], len(real)), 1)
        self._basis = np.eye(len(first))[groups].T * signs
        self.cube = Cube(*(field[first] for field in cube))

    def project(self, unit: Rows) -> Rows:
        """The coordinates of the nearest points in the subspace."""
        nearest: Rows = 0.5 + (unit - 0.5) @ self._basis.T / np.abs(self._basis).sum(axis=1)
        return nearest

    def lift(self, coordinates: Rows) -> Rows:
        """The points of the full cube."""
        unit: Rows = 0.5 + (coordinates - 0.5) @ self._basis
        return unit
