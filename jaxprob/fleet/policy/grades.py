"""How a unit's risk moves from one plan to the next, which is what a decision must look ahead to.

A unit's hazard is its lasting hazard, which a service leaves as it is, times a factor for its
condition. That factor is cut into grades, and the history shows how units move between them.
"""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob._record import Record
from jaxprob.fleet.risk import Landmarks

_GRADES = 32
# A grade seen this many times has as much say in its own moves as its neighbours have.
_BORROWED = 3.0
_FEWEST_NEW = 10


class Grades(Record):
    """A Markov chain of one component's condition, with a step each horizon.

    Attributes:
        factors: `(grades,)` increasing: the hazard in each, over the lasting hazard.
        initial: `(grades,)` where a unit stands just after a service.
        moves: `(grades, grades)` for a unit that is still in service a horizon later.
    """

    factors: Floats
    initial: Floats
    moves: Floats

    @classmethod
    def fit(cls, landmarks: Landmarks, factor: Floats, component: int, horizon: int) -> Self:
        """Count the moves between landmarks one horizon apart, given each one's `factor`."""
        low, high = np.log(np.quantile(factor, 0.002)), np.log(factor.max())
        factors = np.exp(np.linspace(low - 0.1, max(high, low + 1), _GRADES))
        grade = cls(factors, factors, factors).nearest(factor)
        age, later = np.asarray(landmarks.inputs.age[:, component]), landmarks.later(horizon)
        # Where failures are only mended, a unit that fails carries on with its age.
        survived = landmarks.time[:, component] >= horizon
        mended = landmarks.failed[:, component] & (age[later] > age + horizon / 2)
        pairs = (later >= 0) & (survived | mended)
        counts = np.zeros((_GRADES, _GRADES))
        np.add.at(counts, (grade[pairs], grade[later[pairs]]), landmarks.weight[pairs])
        counts += _BORROWED * _neighbours_moves(counts)
        youngest = np.sort(age)[min(_FEWEST_NEW, len(age) - 1)]
        new = age <= max(youngest, horizon / 2)
        initial = np.bincount(grade[new], landmarks.weight[new] + 1e-9, _GRADES)
        return cls(factors, initial / initial.sum(), counts / counts.sum(1, keepdims=True))

    def nearest(self, factor: Floats) -> NDArray[np.intp]:
        """The grade of each factor."""
        return np.searchsorted(np.sqrt(self.factors[1:] * self.factors[:-1]), factor)


def _neighbours_moves(counts: Floats) -> Floats:
    """For each grade, the rises and falls seen in the grades near it. With none, it stays put."""
    grades = np.arange(len(counts))
    borrowed = 0.1 * np.eye(len(counts))
    for shift in (-2, -1, 1, 2):
        source = (grades + shift).clip(0, grades[-1])
        targets = (grades[None] + (grades - source)[:, None]).clip(0, grades[-1])
        rows = counts[source] / np.maximum(counts[source].sum(1, keepdims=True), 1)
        np.add.at(borrowed, (grades[:, None], targets), rows / abs(shift))
    return np.array(borrowed / borrowed.sum(1, keepdims=True))
