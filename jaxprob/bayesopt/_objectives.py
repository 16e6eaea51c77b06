"""What a study optimises, and how an outcome that a user reports becomes a trial's fields."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from jaxprob._arrays import ArrayLike, as_floats
from jaxprob._record import Record
from jaxprob.bayesopt._cube import Rows

if TYPE_CHECKING:
    from jaxprob.bayesopt._trials import Trial

type Directions = Mapping[str, Literal["min", "max"]]

MAX_OBJECTIVES = 4
UNNAMED = "value"
"""What the one objective of a study is called, if it was given no name."""
_SIGNS = {"min": 1, "minimize": 1, "max": -1, "maximize": -1}


class Measurement(Record):
    """A value with the known standard deviation of its noise, to give in place of a number."""

    value: float
    std: float


type Value = ArrayLike | Measurement | None
type Outcome = Value | Mapping[str, Value] | Exception


class Objectives:
    """The names and directions of a study's objectives.

    Attributes:
        names: In the order given.
        signs: What turns each into a loss.
        named: Whether the user named them, so that outcomes come as dicts.
    """

    def __init__(self, directions: Directions | None, *, maximize: bool = False) -> None:
        self.named = directions is not None
        if directions is None:
            directions = {UNNAMED: "max" if maximize else "min"}
        elif maximize:
            raise ValueError('with objectives, say "max" for each one to maximise')
        if not isinstance(directions, Mapping) or not all(
            isinstance(direction, str) and direction in _SIGNS for direction in directions.values()
        ):
            raise ValueError(f'objectives must map names to "min" or "max"; got {directions!r}')
        if not 1 <= len(directions) <= MAX_OBJECTIVES:
            raise ValueError(
                f"there must be 1 to {MAX_OBJECTIVES} objectives; got {len(directions)}. Make the "
                "others constraints"
            )
        self.names = list(directions)
        self.signs = np.array([_SIGNS[direction] for direction in directions.values()], float)

    @property
    def several(self) -> bool:
        """Whether there is a front to find."""
        return len(self.names) > 1

    @property
    def directions(self) -> Directions | None:
        """As the user would give them."""
        pairs = zip(self.names, self.signs, strict=True)
        return {name: "min" if sign > 0 else "max" for name, sign in pairs} if self.named else None

    def position(self, name: str | None) -> int:
        """Which objective `name` is. It may be left out if there is only one."""
        if name not in self.names and (name is not None or self.several):
            raise ValueError(f"objective must be one of {self.names}; got {name!r}")
        return 0 if name is None else self.names.index(name)

    def as_losses(self, point: Mapping[str, float]) -> Rows:
        """A value for each objective, such as a reference point, as losses."""
        if not isinstance(point, Mapping) or set(point) != set(self.names):
            raise ValueError(f"reference must be a dict of {self.names}; got {point!r}")
        losses: Rows = self.signs * [number(point[name], name) for name in self.names]
        if not np.isfinite(losses).all():
            raise ValueError(f"reference must be finite; got {point!r}")
        return losses

    def fields(self, outcome: Outcome) -> dict[str, Any]:
        """The `state` of a trial with this outcome, and its values."""
        if outcome is None or isinstance(outcome, Exception):
            return {"state": "failed", "error": None if outcome is None else repr(outcome)}
        given = self._by_name(outcome)
        stds = {name: _std(x, name) for name, x in given.items() if isinstance(x, Measurement)}
        values = {
            name: number(x.value if isinstance(x, Measurement) else x, name)
            for name, x in given.items()
        }
        complete = all(math.isfinite(values[name]) for name in self.names)
        return {
            "state": "complete" if complete else "failed",
            "value": values[self.names[0]] if complete and not self.several else math.nan,
            "values": values if self.named else {},
            "stds": stds,
        }

    def losses(self, trials: Sequence["Trial"]) -> Rows:
        """`(n, objectives)`; NaN unless a trial is complete."""
        table = np.full((len(trials), len(self.names)), np.nan)
        for row, trial in zip(table, trials, strict=True):
            if trial.state == "complete":
                row[:] = (
                    [trial.values[name] for name in self.names] if self.several else trial.value
                )
        table *= self.signs
        return table

    def stds(self, trials: Sequence["Trial"]) -> Rows:
        """Likewise, the known standard deviations."""
        known = [[trial.stds.get(name, np.nan) for name in self.names] for trial in trials]
        return np.reshape(known, (len(trials), len(self.names))).astype(float)

    def _by_name(self, outcome: Any) -> Mapping[str, Any]:
        if not isinstance(outcome, Mapping):
            if not self.several:
                return {self.names[0]: outcome}
            if isinstance(outcome, float | np.floating) and not math.isfinite(outcome):
                return dict.fromkeys(self.names, outcome)
            raise ValueError(f"the outcome must be a dict of {self.names}; got {outcome!r}")
        if not self.named:
            example = dict.fromkeys(outcome, "min")
            raise ValueError(f"the outcome is a dict, so pass objectives, such as {example}")
        if absent := [name for name in self.names if name not in outcome]:
            raise ValueError(f"the outcome lacks the objectives {absent}; it has {list(outcome)}")
        return outcome


def number(value: ArrayLike | None, name: str) -> float:
    """One number, of any kind. None is NaN."""
    array = as_floats(math.nan if value is None else value, name)
    if array.size != 1:
        raise ValueError(f"{name} must be one number; got shape {array.shape}")
    return float(array.item())


def _std(measurement: Measurement, name: str) -> float:
    std = number(measurement.std, f"the std of {name}")
    if not 0 <= std < math.inf:
        raise ValueError(f"the std of {name} must be finite and not negative; got {std}")
    return std
