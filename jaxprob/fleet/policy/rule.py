"""When a service pays, by optimal stopping on the grades of a component."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxprob import decision
from jaxprob._arrays import Floats
from jaxprob.fleet.config import Config
from jaxprob.fleet.policy.grades import Grades

# How many plans ahead a decision looks.
_PLANS_AHEAD = 512
# Units whose lasting hazards, and cost ratios, agree to these log steps share one solution.
_HAZARD_STEP, _COST_STEP = 0.15, 0.03
PLANS_BETWEEN_LOOKS = 4


class Step(NamedTuple):
    """What becomes of a unit left alone for a while.

    Attributes:
        moves: `(grades, grades)` the chance of being still in service, in each grade.
        failures: `(grades,)` how many to expect.
    """

    moves: Floats
    failures: Floats


class Worth(NamedTuple):
    """`(assets,)` arrays, in units of one service's cost.

    Attributes:
        saving: From ordering a service now, against deciding again at the next plan.
        look: The gain from an inspection before that choice.
    """

    saving: Floats
    look: Floats


@dataclass
class ServiceRule:
    """Solves `decision.optimal_replacement` once for each kind of unit.

    Attributes:
        fitted_horizon: In periods: the step of `grades`, and the span of the hazards given here.
    """

    grades: Grades
    config: Config
    fitted_horizon: int
    _solved: dict[tuple[float, float], Floats] = field(default_factory=dict)

    def step(self, lasting: float, length: float) -> Step:
        """For a unit of this lasting hazard, over a `length` of time on the fleet's clock."""
        whole, part = divmod(length / self.config.period / self.fitted_horizon, 1)
        size, mended = len(self.grades.factors), self.config.after_failure == "repaired"
        moves, failures = np.eye(size), np.zeros(size)
        for share in [1.0] * int(whole) + [part]:
            hazard = share * lasting * self.grades.factors
            onward = (1 - share) * np.eye(size) + share * self.grades.moves
            failures = failures + moves @ (hazard if mended else -np.expm1(-hazard))
            moves = moves @ (onward if mended else np.exp(-hazard)[:, None] * onward)
        return Step(moves, failures)

    def savings(self, lasting: float, cost_ratio: float) -> Floats:
        """`(grades,)` from ordering a service now, in units of its cost."""
        if (lasting, cost_ratio) not in self._solved:
            horizon, lead = self.config.horizon, self.config.crew.lead_time
            ahead, mended = self.step(lasting, horizon), self.config.after_failure == "repaired"
            solution = decision.optimal_replacement(
                self.grades.initial,
                ahead.moves,
                np.ones(_PLANS_AHEAD),
                replace_cost=1.0,
                failure_cost=cost_ratio,
                lead_survival=self.step(lasting, lead).moves.sum(1).clip(max=1),
                lead_time=lead / horizon,
                running_cost=mended * cost_ratio * ahead.failures,
            )
            self._solved[lasting, cost_ratio] = np.asarray(solution.savings, float)[0]
        return self._solved[lasting, cost_ratio]

    def kinds(self, lasting: Floats, cost_ratio: Floats) -> tuple[Floats, np.ndarray]:
        """`(kinds, 2)` rounded lasting hazards and cost ratios, and each unit's kind."""
        steps = np.array([_HAZARD_STEP, _COST_STEP])
        usual = np.array([1, self.config.costs.failure / self.config.costs.service])
        rounded = np.round(np.log(np.column_stack([lasting, cost_ratio]) / usual) / steps)
        distinct, kind = np.unique(rounded[:, 0] + 1j * rounded[:, 1], return_inverse=True)
        return usual * np.exp(np.column_stack([distinct.real, distinct.imag]) * steps), kind

    def worth(self, hazard: Floats, lasting: Floats, cost_ratio: Floats) -> Worth:
        """What a service and a look are worth, from each unit's `(assets,)` hazards."""
        saving, look = np.zeros(len(hazard)), np.zeros(len(hazard))
        kinds, kind = self.kinds(lasting, cost_ratio)
        logs = np.log(self.grades.factors)
        for number, (own_lasting, own_ratio) in enumerate(kinds):
            units, table = kind == number, self.savings(own_lasting, own_ratio)
            factor = hazard[units] / own_lasting
            saving[units] = np.interp(np.log(factor), logs, table)
            if self.config.costs.inspection:
                grade = self.grades.nearest(factor)
                revealed = np.interp(np.log(factor[:, None] * self.findings[grade]), logs, table)
                look[units] = decision.value_of_looking(revealed, self.grades.moves[grade])
        return Worth(saving, look)

    @property
    def findings(self) -> Floats:
        """`(grades, grades)` by how much a look multiplies the hazard, for each grade it can find.

        A look is taken to show now the grade that the readings would show only at the next plan.
        """
        return np.array(self.grades.factors / (self.grades.moves @ self.grades.factors)[:, None])


def wants_service(saving: Any, risk: Any, service_above: float | None) -> Any:
    """The rule: service where it saves money or, if a threshold is set, where risk is above it."""
    return saving > 0 if service_above is None else risk > service_above
