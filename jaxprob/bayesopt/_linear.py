"""Linear constraints on the parameters, which every suggestion satisfies."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real as Number

import numpy as np
from numpy.typing import NDArray

from jaxprob._record import Record, static
from jaxprob.bayesopt._cube import Cube, Rows

EXACT = 1e-10
"""The share of a sum's range by which arithmetic may leave a suggestion outside a constraint."""
AS_WEIGHED = 2e-3
"""Likewise for a point that a person reports, such as three shares of 0.333."""
_INSIDE = 1e-13
_RIDGE = 1e-14


class Linear(Record):
    """`low <= sum(coefficient * parameter) <= high`. For a mixture, give both the same value.

    Attributes:
        coefficients: By the parameter's name. One that a point lacks counts as 0.
        low: None for no lower bound.
        high: None for no upper bound.

    Examples:
        >>> Linear({"oil": 1, "water": 1}, low=1, high=1)
        Linear(coefficients={'oil': 1, 'water': 1}, low=1, high=1)
    """

    coefficients: Mapping[str, float] = static()
    low: float | None = static(default=None)
    high: float | None = static(default=None)

    def __post_init__(self) -> None:
        if not isinstance(self.coefficients, Mapping):
            raise TypeError(f"coefficients must be a dict by name; got {self.coefficients!r}")
        object.__setattr__(self, "coefficients", dict(self.coefficients))
        weights = self.coefficients.values()
        if not all(isinstance(w, Number) and math.isfinite(w) for w in weights) or not any(weights):
            raise ValueError(f"coefficients must be finite numbers, not all 0; got {self}")
        if self.low is None and self.high is None:
            raise ValueError(f"give low, high or both; got {self}")
        if not self.bounds[0] <= self.bounds[1]:
            raise ValueError(f"low must not exceed high; got {self}")

    @property
    def bounds(self) -> tuple[float, float]:
        """`low` and `high`, infinite where they were left out."""
        return (
            -math.inf if self.low is None else self.low,
            math.inf if self.high is None else self.high,
        )


class Region:
    """The part of a space that meets its constraints. In rows, NaN is a parameter that is absent.

    Args:
        constraints: At least one.
        names: Of the columns.
        cube: Their bounds and steps.
    """

    def __init__(self, constraints: Sequence[Linear], names: list[str], cube: Cube) -> None:
        numeric = [name for name, words in zip(names, cube.categorical, strict=True) if not words]
        for constraint in constraints:
            if not isinstance(constraint, Linear):
                raise TypeError(f"subject_to must be a list of Linear; got {constraint!r}")
            if unknown := [name for name in constraint.coefficients if name not in numeric]:
                raise ValueError(
                    f"subject_to names {unknown}; the numeric parameters are {numeric}"
                )
        weights = np.array([[c.coefficients.get(name, 0) for name in names] for c in constraints])
        self._cube, self._spans = cube, cube.high - cube.low
        # Each sum is measured in its own range, so that one tolerance serves all.
        ranges = np.abs(weights) @ np.where(cube.varies, self._spans, np.abs(cube.high) + 1e-300)
        self._weights = weights / ranges[:, None]
        self._low, self._high = np.transpose([c.bounds for c in constraints]) / ranges
        self._rounding = 8 * np.finfo(float).eps * (np.abs(self._weights) @ np.abs(cube.high))
        self._used = (weights != 0).any(axis=0)

    def contains(self, rows: Rows, tolerance: float = EXACT) -> NDArray[np.bool_]:
        """Which of `(n, d)` rows meet every constraint."""
        sums, slack = np.nan_to_num(rows) @ self._weights.T, tolerance + self._rounding
        met: NDArray[np.bool_] = (self._low - slack <= sums) & (sums <= self._high + slack)
        return met.all(axis=1)

    def nearby(self, rows: Rows, rng: np.random.Generator) -> Rows:
        """Move rows into the region, a short way. Some may not get there: check with `contains`."""
        free = ~np.isnan(rows) & self._used & self._cube.varies
        moved = self._projected(np.nan_to_num(rows), free)
        # Steps are taken one parameter at a time, and those that remain make up the difference.
        for column in rng.permutation(np.flatnonzero(self._used & self._cube.discrete)):
            moved[:, column] = self._cube.rounded(moved)[:, column]
            free[:, column] = False
            moved = self._projected(moved, free)
        return np.where(np.isnan(rows), np.nan, moved)

    def corners(self, rng: np.random.Generator, count: int = 8) -> Rows:
        """Points of the region by integer programming, for steps that `nearby` cannot combine."""
        from scipy.optimize import milp

        cube = self._cube
        units = np.where(cube.discrete, cube.step, np.where(cube.varies, self._spans, 1))
        # Its own tolerance is 1e-6, so the sums are scaled up.
        start, scale = self._weights @ cube.low, 1e6
        sums = self._weights * units, self._low - start, self._high - start
        options = {
            "integrality": cube.discrete,
            "bounds": (0, np.round(self._spans / units)),
            "constraints": tuple(scale * part for part in sums),
            "options": {"time_limit": 1},
        }
        found = [milp(rng.normal(size=len(units)), **options).x for _ in range(count)]
        places = np.reshape([x for x in found if x is not None], (-1, len(units)))
        return self.nearby(cube.rounded(cube.low + units * places), rng)

    def _projected(self, rows: Rows, free: NDArray[np.bool_]) -> Rows:
        """Least-squares steps onto the constraints that rows have broken, within the bounds.

        A constraint that was broken stays binding, and a value that hit a bound stays there.
        """
        rows, free, cube = rows.copy(), free.copy(), self._cube
        margin = np.minimum(_INSIDE, (self._high - self._low) / 2)
        binding = np.zeros((len(rows), len(margin)), bool)
        for _ in range(self._used.sum() + len(margin) + 1):
            sums = rows @ self._weights.T
            gaps = np.clip(sums, self._low + margin, self._high - margin) - sums
            binding |= gaps != 0
            astray = (np.abs(gaps) > _INSIDE / 2).any(axis=1) & free.any(axis=1)
            if not astray.any():
                break
            slopes = self._weights * self._spans * binding[astray, :, None] * free[astray, None]
            products = slopes @ slopes.mT + _RIDGE * np.eye(len(margin))
            steps = (np.linalg.solve(products, gaps[astray, :, None]) * slopes).sum(axis=1)
            wanted = rows[astray] + steps * self._spans
            rows[astray] = np.where(free[astray], np.clip(wanted, cube.low, cube.high), wanted)
            free[astray] &= rows[astray] == wanted
        return rows
