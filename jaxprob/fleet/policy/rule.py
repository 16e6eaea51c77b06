"""When a service pays, by optimal stopping on the grades of a component."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxprob import decision
from jaxprob._arrays import Floats
from jaxprob.fleet.config import Config
from jaxprob.fleet.policy.grades import Grades

# How many plans ahead a decision looks, and how many ahead a date is given for a service.
_PLANS_AHEAD, _PLANS_DATED = 512, 156
# So small a hazard that failures are in proportion to it.
_TINY_HAZARD = 1e-12
PLANS_BETWEEN_LOOKS = 4


class Step(NamedTuple):
    """What becomes of a unit left alone for a while.

    Attributes:
        moves: `(grades, grades)` the chance of being still in service, in each grade.
        failures: `(grades,)` how many to expect.
    """

    moves: Floats
    failures: Floats


class Kind(NamedTuple):
    """All that the best rule for a unit depends on. Costs are in units of one service's.

    Attributes:
        lasting: Its hazard within a horizon, from all that a service would leave as it is.
        failure: The cost of one.
        visit: The cost of a trip to its station.
        shared: The chance, at a later plan, that the trip is made anyway.
        full: The chance that the crew is then fully booked.
        premium: The saving that it would then displace.
    """

    lasting: float
    failure: float
    visit: float = 0.0
    shared: float = 0.0
    full: float = 0.0
    premium: float = 0.0


class Solution(NamedTuple):
    """`(grades,)` arrays.

    Attributes:
        savings: From a service now, against deciding again at the next plan, before its trip.
        due: In how many horizons it will probably be worth a trip of its own, or infinity.
    """

    savings: Floats
    due: Floats


@dataclass
class ServiceRule:
    """Solves `decision.optimal_replacement` once for each kind of unit.

    Attributes:
        fitted_horizon: In periods: the step of `grades`, and the span of the hazards given here.
    """

    grades: Grades
    config: Config
    fitted_horizon: int
    _solved: dict[Kind, Solution] = field(default_factory=dict)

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

    @cached_property
    def moves(self) -> Floats:
        """`(grades, grades)` from one plan to the next, for a unit that does not fail."""
        return self.step(0, self.config.horizon).moves

    def exposure(self, length: float) -> Floats:
        """`(grades,)` the hazard over a `length` of time, as a multiple of the lasting hazard."""
        return self.step(_TINY_HAZARD, length).failures / _TINY_HAZARD

    def solve(self, kind: Kind) -> Solution:
        """The best rule for a unit of this kind."""
        if kind not in self._solved:
            horizon, lead = self.config.horizon, self.config.crew.lead_time
            ahead, mended = (
                self.step(kind.lasting, horizon),
                self.config.after_failure == "repaired",
            )
            rule = decision.optimal_replacement(
                self.grades.initial,
                ahead.moves,
                np.ones(_PLANS_AHEAD),
                replace_cost=1.0,
                failure_cost=kind.failure,
                lead_survival=self.step(kind.lasting, lead).moves.sum(1).clip(max=1),
                lead_time=lead / horizon,
                running_cost=mended * kind.failure * ahead.failures,
                surcharges=np.add.outer([kind.visit, 0], [kind.premium, 0]).ravel(),
                surcharge_probs=np.outer(
                    [1 - kind.shared, kind.shared], [kind.full, 1 - kind.full]
                ).ravel(),
            )
            savings = np.asarray(rule.savings, float)[0]
            risks = ahead.failures
            due = wants_service(savings - kind.visit, risks, self.config.policy.service_above)
            self._solved[kind] = Solution(savings, self._median_wait(due))
        return self._solved[kind]

    def _median_wait(self, due: Floats) -> Floats:
        """`(grades,)` the median number of horizons until a unit first enters a `due` grade."""
        reached, wait = due.astype(float), np.zeros(len(due))
        for _ in range(_PLANS_DATED):
            wait += reached < 0.5
            reached = np.where(due, 1, self.moves @ reached)
        return np.where(reached < 0.5, np.inf, wait)

    @property
    def findings(self) -> Floats:
        """`(grades, grades)` by how much a look multiplies the hazard, for each grade it can find.

        A look is taken to show now the grade that the readings would show only at the next plan.
        """
        return np.array(self.grades.factors / (self.grades.moves @ self.grades.factors)[:, None])


def wants_service(saving: Any, risk: Any, service_above: float | None) -> Any:
    """The rule: service where it saves money or, if a threshold is set, where risk is above it."""
    return saving > 0 if service_above is None else risk > service_above
