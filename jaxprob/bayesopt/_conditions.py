"""Spaces in which one parameter's value decides whether another exists."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxprob.bayesopt._cube import Cube
from jaxprob.bayesopt._space import Rows


class _Rule(NamedTuple):
    """A column exists where its gate does, and is nearest to a value at which it has existed."""

    column: int
    gate: int
    values: Rows
    opens: NDArray[np.bool_]


class Conditions:
    """Learns from trials which parameters a point has, so that a model can ignore the others.

    Args:
        cube: The space of all the parameters that any trial has had.
        rows: Finished trials, with NaN for each parameter that a trial did not have.
    """

    def __init__(self, cube: Cube, rows: Rows) -> None:
        self._cube, self._rules = cube, list[_Rule]()
        self._neutral = cube.from_unit(np.where(cube.categorical, 0, 0.5))
        present = ~np.isnan(rows)
        # A gate exists more often than what it opens, so its own rule comes first.
        for column in np.argsort(-present.sum(axis=0), kind="stable"):
            if not present[:, column].all() and (rule := self._explain(int(column), rows)):
                self._rules.append(rule)

    def filled(self, rows: Rows) -> Rows:
        """Rows with one fixed value in place of each NaN."""
        return np.where(np.isnan(rows), self._neutral, rows)

    def pruned(self, rows: Rows) -> Rows:
        """Rows with NaN for each parameter that they are expected to lack."""
        rows = rows.copy()
        for column, gate, values, opens in self._rules:
            gaps = np.abs(rows[:, gate, None] - values)
            exists = opens[gaps.argmin(axis=1)] & ~np.isnan(rows[:, gate])
            if self._cube.categorical[gate]:
                exists &= gaps.min(axis=1) == 0
            rows[~exists, column] = np.nan
        return rows

    def _explain(self, column: int, rows: Rows) -> _Rule | None:
        """The rule whose gate explains every trial, and is least likely to do so by chance."""
        exists, found = ~np.isnan(rows[:, column]), list[tuple[Any, _Rule]]()
        for gate, settings in enumerate(rows.T):
            known = ~np.isnan(settings)
            if (exists & ~known).any() or (exists == known).all():
                continue
            values, codes = np.unique(settings[known], return_inverse=True)
            shares = np.bincount(codes, exists[known]) / np.bincount(codes)
            opens = shares == 1
            # A number may open a parameter from some value up or down, or at one value.
            is_simple = self._cube.categorical[gate] or np.count_nonzero(np.diff(opens)) <= (
                2 if self._cube.discrete[gate] and opens.sum() == 1 else 1
            )
            if is_simple and np.isin(shares, (0, 1)).all():
                rank = not self._cube.discrete[gate], len(values) - known.sum()
                found.append((rank, _Rule(column, gate, values, opens)))
        return min(found, key=lambda pair: pair[0])[1] if found else None
