"""Spaces in which one parameter's value decides whether another exists."""

from collections.abc import Callable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxprob.bayesopt._cube import Cube, Rows
from jaxprob.bayesopt._parameters import Categorical, Parameter, identity


class _Rule(NamedTuple):
    """A column exists where its gate does, and is nearest to one of the `values` that open it.

    If `exact`, the gate must have that very value.
    """

    column: int
    gate: int
    values: Rows
    opens: NDArray[np.bool_]
    exact: bool


class Conditions:
    """Which parameters a point has, so that a model can ignore the others.

    Args:
        cube: The space of all the parameters that any point has.
        rules: Those of a gate come before those of what it opens.
    """

    def __init__(self, cube: Cube, rules: list[_Rule]) -> None:
        self._rules = rules
        self._neutral = cube.from_unit(np.where(cube.categorical, 0, 0.5))

    @staticmethod
    def declared(
        cube: Cube, parameters: Mapping[str, Parameter], number: Callable[[str, Any], float]
    ) -> "Conditions | None":
        """From each parameter's `when`, if any has one. `number` encodes a parameter's value."""
        columns = {name: column for column, name in enumerate(parameters)}
        gates = {name: p.when for name, p in parameters.items() if p.when}
        for name, when in gates.items():
            discrete = [gate for gate, column in columns.items() if cube.discrete[column]]
            if not isinstance(when, Mapping) or not when.keys() <= set(discrete):
                raise ValueError(f"{name}: when must be a dict of some of {discrete}; got {when!r}")
        try:
            order = list(TopologicalSorter(gates).static_order())
        except CycleError as cycle:
            raise ValueError(f"when goes round in a circle: {cycle.args[1]}") from None
        rules = []
        for name in order:
            for gate, wanted in gates.get(name, {}).items():
                values = np.array([number(gate, v) for v in _listed(wanted, parameters[gate])])
                if not len(values):
                    raise ValueError(f"{name}: when lists no value of {gate}")
                opens = np.ones(len(values), bool)
                rules.append(_Rule(columns[name], columns[gate], values, opens, exact=True))
        return Conditions(cube, rules) if rules else None

    @staticmethod
    def learned(cube: Cube, rows: Rows) -> "Conditions":
        """From finished trials, with NaN for each parameter that a trial did not have."""
        present = ~np.isnan(rows)
        # A gate exists more often than what it opens, so its own rule comes first.
        order = np.argsort(-present.sum(axis=0), kind="stable")
        rules = [_explain(cube, int(c), rows) for c in order if not present[:, c].all()]
        return Conditions(cube, [rule for rule in rules if rule])

    def filled(self, rows: Rows) -> Rows:
        """Rows with one fixed value in place of each NaN."""
        return np.where(np.isnan(rows), self._neutral, rows)

    def pruned(self, rows: Rows) -> Rows:
        """Rows with NaN for each parameter that they are expected to lack."""
        rows = rows.copy()
        for column, gate, values, opens, exact in self._rules:
            gaps = np.abs(rows[:, gate, None] - values)
            exists = opens[gaps.argmin(axis=1)] & ~np.isnan(rows[:, gate])
            if exact:
                exists &= gaps.min(axis=1) == 0
            rows[~exists, column] = np.nan
        return rows


def _explain(cube: Cube, column: int, rows: Rows) -> _Rule | None:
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
        is_simple = cube.categorical[gate] or np.count_nonzero(np.diff(opens)) <= (
            2 if cube.discrete[gate] and opens.sum() == 1 else 1
        )
        if is_simple and np.isin(shares, (0, 1)).all():
            rank = not cube.discrete[gate], len(values) - known.sum()
            found.append((rank, _Rule(column, gate, values, opens, cube.categorical[gate])))
    return min(found, key=lambda pair: pair[0])[1] if found else None


def _listed(wanted: Any, gate: Parameter) -> list[Any]:
    """One value or several. A list is one value if it is itself among the gate's choices."""
    is_choice = isinstance(gate, Categorical) and identity(wanted) in gate.positions()
    several = isinstance(wanted, list | tuple | set | range) and not is_choice
    return list(wanted) if several else [wanted]
