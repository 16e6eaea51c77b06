"""One component of every asset at one moment, and what the service rule makes of each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxprob import decision
from jaxprob._arrays import Floats
from jaxprob.fleet.policy.rule import Kind, ServiceRule, Solution

# Units share one solution if they agree to these steps: of logs, and for chances of the chance.
_HAZARD_STEP, _COST_STEP, _PREMIUM_STEP, _CHANCE_STEP = 0.15, 0.03, 0.2, 0.02


class Terms(NamedTuple):
    """What a service can expect at a later plan. See `Kind`, but `premium` is money here.

    Attributes:
        shared: One chance for all, or `(assets,)`.
    """

    shared: Floats | float = 0.0
    full: float = 0.0
    premium: float = 0.0


class Worth(NamedTuple):
    """`(assets,)` arrays.

    Attributes:
        saving: From ordering a service now, against deciding again at the next plan. It is money,
            before the cost of any trip.
        look: The gain from an inspection before that choice.
        due: As `Solution.due`.
    """

    saving: Floats
    look: Floats
    due: Floats


@dataclass(frozen=True)
class Units:
    """Arrays are `(assets,)`, and hazards are within the horizon of the fit."""

    rule: ServiceRule
    hazard: Floats
    lasting: Floats
    service_cost: Floats
    failure_cost: Floats

    def worth(self, terms: Terms) -> Worth:
        """What a service and a look are worth now, and when a service will be due."""
        grades, (kinds, kind_of) = self.rule.grades, self._kinds(terms)
        found, logs = np.zeros((3, len(self.hazard))), np.log(grades.factors)
        for number, kind in enumerate(kinds):
            own, (savings, due) = kind_of == number, self.rule.solve(kind)
            factor = self.hazard[own] / kind.lasting
            grade = grades.nearest(factor)
            found[0, own], found[2, own] = np.interp(np.log(factor), logs, savings), due[grade]
            if self.rule.config.costs.inspection:
                seen = np.log(factor[:, None] * self.rule.findings[grade])
                revealed = np.interp(seen, logs, savings) - kind.visit
                found[1, own] = decision.value_of_looking(revealed, grades.moves[grade])
        return Worth(self.service_cost * found[0], self.service_cost * found[1], found[2])

    def savings(self, terms: Terms) -> Floats:
        """`(assets, grades)` what `Worth.saving` would be in each grade."""
        kinds, kind_of = self._kinds(terms)
        solved: list[Solution] = [self.rule.solve(kind) for kind in kinds]
        return self.service_cost[:, None] * np.array([each.savings for each in solved])[kind_of]

    def position(self) -> Floats:
        """`(assets,)` each unit's grade, with the chance of the next one up as its fraction."""
        factors = self.rule.grades.factors
        return np.array(np.interp(self.hazard / self.lasting, factors, np.arange(len(factors))))

    def grade_probs(self) -> Floats:
        """`(assets, grades)` the same, as probabilities."""
        grades = np.arange(len(self.rule.grades.factors))
        return np.array(np.maximum(1 - np.abs(grades - self.position()[:, None]), 0))

    def _kinds(self, terms: Terms) -> tuple[list[Kind], NDArray[np.intp]]:
        """The few kinds that the units are rounded to, and each unit's."""
        costs, service = self.rule.config.costs, self.service_cost
        columns = np.broadcast_arrays(
            _rounded(self.lasting, _HAZARD_STEP),
            _rounded(self.failure_cost / service, _COST_STEP, costs.failure / costs.service),
            _rounded(costs.visit / service, _COST_STEP, costs.visit / costs.service or 1),
            np.round(np.divide(terms.shared, _CHANCE_STEP)) * _CHANCE_STEP,
            round(terms.full / _CHANCE_STEP) * _CHANCE_STEP,
            _rounded(terms.premium / service, _PREMIUM_STEP),
        )
        kind_of = np.zeros(len(service), np.intp)
        for column in columns:
            values, codes = np.unique(column, return_inverse=True)
            kind_of = kind_of * len(values) + codes
        _, first, kind_of = np.unique(kind_of, return_index=True, return_inverse=True)
        return [Kind(*row) for row in np.column_stack(columns)[first].tolist()], kind_of


def _rounded(values: Floats, step: float, exact: float = 1.0) -> Floats:
    """To a `step` of their logs, on a grid that holds 0 and `exact`."""
    with np.errstate(divide="ignore"):
        return np.array(exact * np.exp(np.round(np.log(values / exact) / step) * step))
