"""The TOML file that describes an experiment."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field, model_validator

from jaxprob import bayesopt, tables
from jaxprob.bayesopt._parameters import Parameter

MAX_BATCH = 384
_DIRECTIONS = {f"{end}{tail}": end for end in ("min", "max") for tail in ("", "imise", "imize")}


def _direction(word: Any) -> Any:
    return _DIRECTIONS.get(str(word).strip().lower(), word)


def _weights(terms: Any) -> Any:
    return dict.fromkeys(terms, 1) if isinstance(terms, list) else terms


class _Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Range(_Section):
    """Bounds on a measured outcome, or on a sum."""

    low: float | None = None
    high: float | None = None

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.low is None and self.high is None:
            raise ValueError("give low, high or both")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError("low must not exceed high")
        return self

    def excesses(self, value: float) -> list[float]:
        """How far `value` is past each bound; negative within it."""
        ends = (-1, self.low), (1, self.high)
        return [sign * (value - end) for sign, end in ends if end is not None]


class Sum(Range):
    """Bounds on a weighted sum of parameters."""

    sum: Annotated[dict[str, float], BeforeValidator(_weights)]


class Setting(_Section):
    """One thing that can be set: a range of numbers, or a list of choices."""

    low: float | None = None
    high: float | None = None
    step: float | None = None
    log: bool = False
    choices: list[bool | int | float | str] | None = None
    when: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        self.parameter()
        return self

    def parameter(self) -> Parameter:
        """As the optimiser takes it."""
        if self.choices is not None and self.model_fields_set <= {"choices", "when"}:
            return bayesopt.Categorical(self.choices, self.when)
        if self.choices is not None or self.low is None or self.high is None:
            raise ValueError("give either low and high, or choices")
        return bayesopt.Real(self.low, self.high, self.log, self.step, self.when)


class Candidates(_Section):
    """A table of all that could be tried, and the columns that say which row was."""

    file: str
    key: Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)] = []


class Settings(_Section):
    """The whole file."""

    objectives: dict[str, Annotated[Literal["min", "max"], BeforeValidator(_direction)]]
    parameters: dict[str, Setting] = {}
    pool: Candidates | None = None
    limits: dict[str, Range] = {}
    constraints: list[Sum] = []
    batch: Annotated[int, Field(ge=1, le=MAX_BATCH)] = 4
    noisy: bool = False
    decimal: Literal[".", ","] | None = None

    @property
    def outcomes(self) -> list[str]:
        """The columns that are measured."""
        return list(self.objectives | self.limits)

    @property
    def subject_to(self) -> list[bayesopt.Linear]:
        """The constraints, as the optimiser takes them."""
        return [bayesopt.Linear(c.sum, c.low, c.high) for c in self.constraints]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if bool(self.parameters) == bool(self.pool):
            raise ValueError("give either [parameters] or [pool]")
        names = [tables.fold(name) for name in (*self.parameters, *self.outcomes)]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two parameters or outcomes are named like {repeated[0]!r}")
        return self


def read_settings(path: Path) -> Settings:
    """Read and check the file, reporting all of its mistakes at once."""
    if not path.is_file():
        raise tables.InputError(f"{path}: no such file")
    return tables.from_toml(Settings, tables.decode(path.read_bytes(), path), path)
