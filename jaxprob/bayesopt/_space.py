"""A search space as rows of numbers, which is how the optimiser stores and models trials."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxprob.bayesopt._choices import description, label
from jaxprob.bayesopt._cube import Cube
from jaxprob.bayesopt._parameters import Categorical, Integer, Parameter, Pool, Real, identity

type Params = dict[str, Any]
type Rows = NDArray[np.float64]
type SearchSpace = Mapping[str, Parameter] | Pool

MAX_PARAMETERS = 256
MAX_LISTED = 4096
"""A discrete space up to this size is scored point by point, like a pool."""


class Space:
    """Checks parameter dicts, and converts them to and from rows.

    Attributes:
        parameters: By name, in the order of the columns.
        cube: The map from rows to the unit cube.
        listed: Every point of a pool or a small discrete space; otherwise None.
    """

    def __init__(self, space: SearchSpace) -> None:
        self.parameters = _parameters(space)
        self.cube = Cube(*map(np.array, zip(*map(_axis, self.parameters.values()), strict=True)))
        self._positions = {
            name: p.positions() for name, p in self.parameters.items() if isinstance(p, Categorical)
        }
        self.listed: Rows | None = None
        counts = [int(count) + 1 for count in self.cube.high - self.cube.low]
        if isinstance(space, Pool):
            columns = [
                [self._number(n, v) for v in column] for n, column in space.candidates.items()
            ]
            self.listed = np.unique(np.transpose(columns), axis=0)
        elif (self.cube.discrete | ~self.cube.varies).all() and math.prod(counts) <= MAX_LISTED:
            positions = np.arange(math.prod(counts))[:, None] // np.cumprod([1, *counts[:-1]])
            self.listed = self.cube.low + positions % counts

    def encode(self, params: Mapping[str, Any]) -> Rows:
        """The row for `params`. Raises ValueError if they are not a point of the space."""
        if not isinstance(params, Mapping) or params.keys() != self.parameters.keys():
            raise ValueError(f"params must be a dict of {list(self.parameters)}; got {params!r}")
        return np.array([self._number(name, params[name]) for name in self.parameters])

    def decode(self, row: Rows) -> Params:
        """The parameters that `row` stands for, as plain Python values."""
        return {
            name: p.choices[int(v)]
            if isinstance(p, Categorical)
            else int(v)
            if isinstance(p, Integer)
            else v
            for (name, p), v in zip(self.parameters.items(), row.tolist(), strict=True)
        }

    def describe(self) -> dict[str, list[Any]]:
        """Plain values that tell one space from another, for a saved study."""
        return {
            name: list(map(label, p.choices)) if isinstance(p, Categorical) else list(_axis(p))
            for name, p in self.parameters.items()
        }

    def describe_choices(self) -> dict[str, list[str]]:
        """Likewise, for choices whose short names may be alike."""
        return {
            name: list(map(description, p.choices))
            for name, p in self.parameters.items()
            if isinstance(p, Categorical)
        }

    def _number(self, name: str, value: Any) -> float:
        parameter = self.parameters[name]
        if isinstance(parameter, Categorical):
            if (position := self._positions[name].get(identity(value))) is None:
                raise ValueError(f"{name} must be one of {list(parameter.choices)}; got {value!r}")
            return float(position)
        number = float(value) if hasattr(value, "__float__") else math.nan
        # A bound that went through float32 may come back just outside.
        slack = 0 if isinstance(parameter, Integer) else 1e-7 * abs(number)
        inside = math.isfinite(number) and parameter.low - slack <= number <= parameter.high + slack
        if not inside or (isinstance(parameter, Integer) and number % 1):
            kind = "whole number" if isinstance(parameter, Integer) else "number"
            span = f"from {parameter.low} to {parameter.high}"
            raise ValueError(f"{name} must be a {kind} {span}; got {value!r}")
        return float(min(max(number, parameter.low), parameter.high))


def _parameters(space: SearchSpace) -> dict[str, Parameter]:
    parameters = space.parameters() if isinstance(space, Pool) else space
    if not isinstance(parameters, Mapping):
        raise TypeError(f"space must be a dict of parameters or a Pool; got {space!r}")
    if not 1 <= len(parameters) <= MAX_PARAMETERS:
        raise ValueError(f"space must have 1 to {MAX_PARAMETERS} parameters; got {len(parameters)}")
    for name, parameter in parameters.items():
        if not isinstance(parameter, Real | Integer | Categorical):
            raise TypeError(f"{name} must be a Real, Integer or Categorical; got {parameter!r}")
    return dict(parameters)


def _axis(parameter: Parameter) -> tuple[float, float, bool, bool, bool]:
    if isinstance(parameter, Categorical):
        return 0.0, len(parameter.choices) - 1.0, False, True, True
    whole = isinstance(parameter, Integer)
    return float(parameter.low), float(parameter.high), bool(parameter.log), whole, False
