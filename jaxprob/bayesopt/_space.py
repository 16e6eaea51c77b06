"""A search space as rows of numbers, which is how the optimiser stores and models trials."""

import copy
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Self

import numpy as np

from jaxprob._arrays import is_missing
from jaxprob.bayesopt._choices import description, label
from jaxprob.bayesopt._conditions import Conditions
from jaxprob.bayesopt._cube import Cube, Rows
from jaxprob.bayesopt._linear import AS_WEIGHED, Linear, Region
from jaxprob.bayesopt._parameters import Categorical, Integer, Parameter, Pool, Real, identity

type Params = dict[str, Any]
type SearchSpace = Mapping[str, Parameter] | Pool

MAX_PARAMETERS, MAX_POOL_COLUMNS = 256, 8192
MAX_LISTED = 4096
"""A discrete space up to this size is scored point by point, like a pool."""
_ON_A_STEP = 1e-6
"""A value within this share of a step of one is taken to be on it."""


class Space:
    """Checks parameter dicts, and converts them to and from rows.

    In a row, a parameter that the point lacks has the fixed value that `conditions` fill in.

    Attributes:
        parameters: By name, in the order of the columns.
        cube: The map from rows to the unit cube.
        conditions: Which parameters a point has, unless all have all.
        descriptors: Those of categoricals, by column.
        listed: Every point of a pool or a small discrete space; otherwise None.
    """

    def __init__(self, space: SearchSpace, subject_to: Linear | Sequence[Linear] = ()) -> None:
        self.parameters = _parameters(space)
        named = list(self.parameters.items())
        self._decimals = {i: _decimals(p) for i, (_, p) in enumerate(named) if _has_fine_steps(p)}
        self.cube = Cube(*map(np.array, zip(*(_axis(p) for _, p in named), strict=True)))
        self._positions = {name: p.positions() for name, p in named if isinstance(p, Categorical)}
        tables = {i: getattr(p, "descriptors", None) for i, (_, p) in enumerate(named)}
        self.descriptors = {i: table for i, table in tables.items() if table is not None}
        self.conditions = Conditions.declared(self.cube, self.parameters, self._number)
        self.subject_to = (subject_to,) if isinstance(subject_to, Linear) else tuple(subject_to)
        self._region = None
        if self.subject_to:
            self._region = Region(self.subject_to, list(self.parameters), self.cube)
        self.is_pool = isinstance(space, Pool)
        self._grid = self._pooled(space) if isinstance(space, Pool) else self._small_grid()
        self.listed = None if self._grid is None else self._allowed(self._grid)
        if self._region and not len(self.some_points(np.random.default_rng(0))):
            raise ValueError(f"no point of the space satisfies {list(self.subject_to)}")

    @property
    def has_rules(self) -> bool:
        """Whether some points of the cube are not valid, or are not where the model sees them."""
        return bool(self.conditions or self._region or self.descriptors)

    def under(self, conditions: Conditions | None) -> Self:
        """This space, with conditions that were learned from trials."""
        changed = copy.copy(self)
        changed.conditions = conditions
        changed.listed = None if self._grid is None else changed._allowed(self._grid)
        return changed

    def encode(self, params: Mapping[str, Any], *, anywhere: bool = False) -> Rows:
        """The row for `params`. Raises ValueError if they are not a point of the space.

        With `anywhere`, numbers may be out of bounds, and values of absent parameters are ignored.
        """
        if not isinstance(params, Mapping) or not params.keys() <= self.parameters.keys():
            raise ValueError(f"params must be a dict of {list(self.parameters)}; got {params!r}")
        row, errors = np.full(len(self.parameters), np.nan), {}
        for column, name in enumerate(self.parameters):
            try:
                row[column] = self._number(name, params[name], anywhere)
            except KeyError:
                errors[column] = f"params must be a dict of {list(self.parameters)}; got {params!r}"
            except ValueError as error:
                errors[column] = str(error)
        exists = self._exists(row)
        for column, name in enumerate(self.parameters):
            if exists[column] and column in errors:
                raise ValueError(errors[column])
            if not (exists[column] or anywhere or is_missing(params.get(name))):
                raise ValueError(f"{name} exists only when {self.parameters[name].when}")
        return self._filled(np.where(exists, self._snapped(row), np.nan))

    def decode(self, row: Rows) -> Params:
        """The parameters that `row` stands for, as plain Python values."""
        cells = zip(self.parameters.items(), row.tolist(), self._exists(row), strict=True)
        return {name: _value(p, number) for (name, p), number, exists in cells if exists}

    def is_outside(self, row: Rows) -> bool:
        """Whether a reported point is out of bounds, or breaks a constraint beyond rounding."""
        ends = [getattr(p, "high", np.inf) for p in self.parameters.values()]
        if (row < self.cube.low).any() or (row > ends).any():
            return True
        return bool(self._region and not self._region.contains(self._pruned(row[None]), AS_WEIGHED))

    def offers(self, row: Rows) -> bool:
        """Whether a point could be suggested."""
        if self.listed is not None:
            return bool((self.listed == row).all(axis=1).any())
        return np.array_equal(self._allowed(self.tidied(self.cube.rounded(row[None]))), row[None])

    def valid(self, rows: Rows, rng: np.random.Generator) -> Rows:
        """Distinct points of the space near points of the cube. There may be fewer."""
        if self._region:
            rows = self._filled(self._region.nearby(self._pruned(rows), rng))
        return self._allowed(self.tidied(rows))

    def some_points(self, rng: np.random.Generator) -> Rows:
        """Points of the space, found by trying hard. There are none if its constraints conflict."""
        if self.listed is not None:
            return self.listed
        found = self.valid(self.cube.from_unit(rng.random((MAX_LISTED, len(self.cube.low)))), rng)
        if len(found) or not self._region:
            return found
        return self.valid(self._region.corners(rng), rng)

    def tidied(self, rows: Rows) -> Rows:
        """Rows whose steps are as a person would write them: 0.3, and not 0.30000000000000004."""
        rows = rows.copy()
        for column, decimals in self._decimals.items():
            rows[..., column] = rows[..., column].round(decimals) + 0.0
        return rows

    def describe(self) -> dict[str, list[Any]]:
        """Plain values that tell one space from another, for a saved study."""
        return {
            name: list(map(label, p.choices))
            if isinstance(p, Categorical)
            else [float(p.low), float(p.high), bool(p.log), isinstance(p, Integer), False]
            for name, p in self.parameters.items()
        }

    def describe_choices(self) -> dict[str, list[str]]:
        """Likewise, for choices whose short names may be alike."""
        return {
            name: list(map(description, p.choices))
            for name, p in self.parameters.items()
            if isinstance(p, Categorical)
        }

    def describe_conditions(self) -> dict[str, str]:
        """Likewise, for the parameters that exist only under some choice."""
        return {name: description(dict(p.when)) for name, p in self.parameters.items() if p.when}

    def _exists(self, row: Rows) -> Any:
        if self.conditions is None:
            return np.ones(len(row), bool)
        return ~np.isnan(self.conditions.pruned(self.conditions.filled(row[None]))[0])

    def _pruned(self, rows: Rows) -> Rows:
        return self.conditions.pruned(rows) if self.conditions else rows

    def _filled(self, rows: Rows) -> Rows:
        return self.tidied(self.conditions.filled(rows)) if self.conditions else rows

    def _allowed(self, rows: Rows) -> Rows:
        """The distinct points among `rows` that meet the constraints."""
        if not self.conditions and not self._region:
            return rows
        rows = self._pruned(rows)
        rows = rows[self._region.contains(rows)] if self._region else rows
        return np.unique(self._filled(rows), axis=0)

    def _snapped(self, row: Rows) -> Rows:
        """The row with values that are all but on a step put exactly on it."""
        nearest = self.tidied(self.cube.rounded(row))
        close = self.cube.discrete & (np.abs(row - nearest) < _ON_A_STEP * self.cube.step)
        return np.where(close, nearest, row)

    def _pooled(self, pool: Pool) -> Rows:
        columns = [
            [self._number(name, v) for v in column] if name in self._positions else column
            for name, column in pool.candidates.items()
        ]
        return np.unique(np.array(columns, float).T, axis=0)

    def _small_grid(self) -> Rows | None:
        cube = self.cube
        counts = [round(steps) + 1 for steps in (cube.high - cube.low) / cube.step]
        if not (cube.discrete | ~cube.varies).all() or math.prod(counts) > MAX_LISTED:
            return None
        positions = np.arange(math.prod(counts))[:, None] // np.cumprod([1, *counts[:-1]])
        return self.tidied(cube.low + cube.step * (positions % counts))

    def _number(self, name: str, value: Any, anywhere: bool = False) -> float:
        parameter = self.parameters[name]
        if isinstance(parameter, Categorical):
            if (position := self._positions[name].get(identity(value))) is None:
                raise ValueError(f"{name} must be one of {list(parameter.choices)}; got {value!r}")
            return float(position)
        number, whole = (
            float(value) if hasattr(value, "__float__") else math.nan,
            isinstance(parameter, Integer),
        )
        # A bound that went through float32 may come back just outside.
        slack = 0 if whole else 1e-7 * abs(number)
        usable = math.isfinite(number) and not (whole and number % 1)
        if usable and parameter.low - slack <= number <= parameter.high + slack:
            return float(min(max(number, parameter.low), parameter.high))
        if usable and anywhere and (number > 0 or not parameter.log):
            return number
        span = f"from {parameter.low} to {parameter.high}"
        raise ValueError(f"{name} must be a {'whole ' * whole}number {span}; got {value!r}")


def _parameters(space: SearchSpace) -> dict[str, Parameter]:
    parameters = space.parameters() if isinstance(space, Pool) else space
    if not isinstance(parameters, Mapping):
        raise TypeError(f"space must be a dict of parameters or a Pool; got {space!r}")
    most = MAX_POOL_COLUMNS if isinstance(space, Pool) else MAX_PARAMETERS
    if not 1 <= len(parameters) <= most:
        raise ValueError(f"space must have 1 to {most} parameters; got {len(parameters)}")
    for name, parameter in parameters.items():
        if not isinstance(parameter, Real | Integer | Categorical):
            raise TypeError(f"{name} must be a Real, Integer or Categorical; got {parameter!r}")
    return dict(parameters)


def _axis(parameter: Parameter) -> tuple[float, float, bool, bool, bool, float]:
    if isinstance(parameter, Categorical):
        return 0.0, len(parameter.choices) - 1.0, False, True, True, 1.0
    low, high, step = float(parameter.low), float(parameter.high), parameter.step
    if step is not None:
        last = low + step * math.floor((high - low) / step + _ON_A_STEP)
        high = min(round(last, _decimals(parameter)), high)
    return low, high, bool(parameter.log), step is not None, False, float(step or 1)


def _has_fine_steps(parameter: Parameter) -> bool:
    return isinstance(parameter, Real) and parameter.step is not None


def _decimals(parameter: Any) -> int:
    """The decimal places in which its steps are written."""
    exponents = (
        Decimal(str(float(x))).as_tuple().exponent for x in (parameter.low, parameter.step)
    )
    return max(-int(exponent) for exponent in exponents)


def _value(parameter: Parameter, number: float) -> Any:
    if isinstance(parameter, Categorical):
        return parameter.choices[int(number)]
    return int(number) if isinstance(parameter, Integer) else number
