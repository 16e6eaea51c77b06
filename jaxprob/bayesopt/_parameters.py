"""How users describe what to search."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import compress, count
from numbers import Real as Number
from typing import Any

import numpy as np

from jaxprob._arrays import as_floats, require_finite
from jaxprob._record import Record, static

MAX_WHOLE = 2**50


type When = Mapping[str, Any] | None
"""For each parameter that decides whether another exists, the value or values at which it does."""


class Real(Record):
    """A number from `low` to `high` inclusive.

    Attributes:
        log: Search its orders of magnitude evenly.
        step: Suggest only `low`, `low + step` and so on.
        when: It exists only under these choices, such as `{"optimiser": ["sgd", "rms"]}`.
    """

    low: float = static()
    high: float = static()
    log: bool = static(default=False)
    step: float | None = static(default=None)
    when: When = static(default=None)

    def __post_init__(self) -> None:
        _check_range(self)


class Integer(Record):
    """A whole number from `low` to `high` inclusive. The options are those of `Real`."""

    low: int = static()
    high: int = static()
    log: bool = static(default=False)
    step: int = static(default=1)
    when: When = static(default=None)

    def __post_init__(self) -> None:
        _check_range(self)
        if any(end != int(end) or abs(end) > MAX_WHOLE for end in (self.low, self.high)):
            raise ValueError(f"bounds must be whole numbers within 2**50 of zero; got {self}")
        if self.step is None or self.step % 1:
            raise ValueError(f"step must be a whole number; got {self}")


class Categorical(Record):
    """One of `choices`, which have no order and may be any objects.

    Attributes:
        when: As for `Real`.
        descriptors: A table of numbers with a row for each choice, such as a solvent's properties.
            What is learned of one choice then carries over to those that resemble it.
    """

    choices: Sequence[Any] = static()
    when: When = static(default=None)
    descriptors: Any = static(default=None)

    def __post_init__(self) -> None:
        if isinstance(self.choices, str | set | frozenset):
            raise TypeError(f"choices must be a list, whose order is fixed; got {self.choices!r}")
        object.__setattr__(self, "choices", tuple(map(plain, self.choices)))
        if not self.choices:
            raise ValueError("choices must not be empty")
        positions = self.positions()
        for position, choice in enumerate(self.choices):
            if positions[identity(choice)] != position:
                raise ValueError(f"choices must differ; {choice!r} is listed twice")
        if self.descriptors is not None:
            table = np.array(as_floats(self.descriptors, "descriptors", ndim=2), float)
            require_finite(table, "descriptors")
            if len(table) != len(self.choices):
                counts = f"{len(self.choices)} choices; got {len(table)}"
                raise ValueError(f"descriptors need a row for each of the {counts}")
            object.__setattr__(self, "descriptors", table)

    def positions(self) -> dict[Any, int]:
        """The position of each choice, by its `identity`."""
        return {identity(choice): position for position, choice in enumerate(self.choices)}


type Parameter = Real | Integer | Categorical


class Pool(Record):
    """A finite list of candidates, such as the recipes that a laboratory can make.

    Attributes:
        candidates: A list of dicts, a dict of columns, or a pandas or polars frame. Columns of
            numbers are ordered, and all others are categorical. Repeated rows count once.
        log: The columns to model on a log scale. By default, those whose values are spaced
            more like 1, 10, 100 than like 1, 2, 3.
    """

    candidates: Any = static()
    log: Collection[str] | None = static(default=None)

    def __post_init__(self) -> None:
        table = self.candidates
        if isinstance(table, Sequence) and all(isinstance(row, Mapping) for row in table):
            if any(row.keys() != table[0].keys() for row in table):
                raise ValueError("every candidate must have the same names")
            table = {name: [row[name] for row in table] for name in (table[0] if table else ())}
        if not isinstance(table, Mapping) and not hasattr(table, "columns"):
            raise TypeError("candidates must be a list of dicts, a dict of columns or a frame")
        names = table if isinstance(table, Mapping) else table.columns
        columns = {name: list(map(plain, table[name])) for name in names}
        lengths = {len(column) for column in columns.values()}
        if len(lengths) != 1 or lengths == {0}:
            raise ValueError(
                f"candidates need columns of one non-zero length; got {sorted(lengths)}"
            )
        if unknown := set(self.log or ()) - set(columns):
            raise ValueError(f"log names {sorted(unknown)}, which are not among the columns")
        object.__setattr__(self, "candidates", columns)

    def parameters(self) -> dict[str, Parameter]:
        """The parameter that each column spans."""
        return {name: self._spanning(name, column) for name, column in self.candidates.items()}

    def _spanning(self, name: str, column: list[Any]) -> Parameter:
        kinds: set[Any] = set(map(type, column))
        numeric = {kind for kind in kinds - {bool} if issubclass(kind, Number)}
        if numeric:
            gaps = (v is None or (type(v) in numeric and not math.isfinite(v)) for v in column)
            if (row := next(compress(count(), gaps), None)) is not None:
                raise ValueError(f"column {name!r} has a missing or infinite value in row {row}")
        if numeric != kinds:
            return Categorical(list({identity(value): value for value in column}.values()))
        low, high = min(column), max(column)
        log = _spaced_by_factors(column) if self.log is None else name in self.log
        whole = kinds == {int}
        return (Integer if whole else Real)(low, high, log)


def plain(value: Any) -> Any:
    """Turn a NumPy scalar into Python's own."""
    return value.item() if isinstance(value, np.generic) else value


def identity(choice: Any) -> Any:
    """A key that equal choices share, even lists and arrays. True is not 1 here."""
    choice = plain(choice)
    try:
        hash(choice)
    except TypeError:
        return "unhashable", repr(choice)
    return isinstance(choice, bool), choice


def _spaced_by_factors(column: list[float]) -> bool:
    """Whether values span a factor of 10, with their median more central on a log scale."""
    low, median, high = np.quantile(np.unique(column), [0, 0.5, 1])
    if not 0 < 10 * low <= high:
        return False
    linear, log = (median - low) / (high - low), math.log(median / low) / math.log(high / low)
    return bool(abs(log - 0.5) < abs(linear - 0.5))


def _check_range(parameter: Real | Integer) -> None:
    low, high = parameter.low, parameter.high
    if not (isinstance(low, Number) and isinstance(high, Number) and 0 <= high - low < math.inf):
        raise ValueError(f"bounds must be finite numbers with low <= high; got {low!r}, {high!r}")
    if parameter.log and low <= 0:
        raise ValueError(f"a log scale needs a positive lower bound; got {low}")
    step = parameter.step
    if step is not None and not (isinstance(step, Number) and 0 < step < math.inf):
        raise ValueError(f"step must be a positive number; got {step!r}")
