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
# From one horizon to the next, noise in the hazard looks like recovery. So the moves are fitted to
# where units stood this many horizons later.
_LAG, _EM_STEPS = 4, 40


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
    def fit(
        cls,
        landmarks: Landmarks,
        hazard: Floats,
        lasting: Floats,
        component: int,
        horizon: int,
        *,
        mended: bool,
    ) -> Self:
        """From each landmark's hazard and lasting hazard, and where its unit stood later.

        `mended` says that a failure does not end a unit's life.
        """
        factor = hazard / lasting
        low, high = np.log(np.quantile(factor, 0.002)), np.log(factor.max())
        factors = np.exp(np.linspace(low - 0.1, max(high, low + 1), _GRADES))
        grade = cls(factors, factors, factors).nearest(factor)
        counts, distant = (
            _count_moves(landmarks, grade, component, lag * horizon, mended) for lag in (1, _LAG)
        )
        counts = counts[:, :-1]
        counts += _BORROWED * _neighbours_moves(counts)
        total, size = (np.bincount(grade, landmarks.weight * x, _GRADES) for x in (hazard, 1))
        risk = -np.expm1(-(total + factors * np.median(lasting)) / (size + 1))
        moves = _match_distant(_normalised(counts), risk * (not mended), distant)
        age = np.asarray(landmarks.inputs.age[:, component])
        youngest = np.sort(age)[min(_FEWEST_NEW, len(age) - 1)]
        new = age <= max(youngest, horizon / 2)
        initial = np.bincount(grade[new], landmarks.weight[new] + 1e-9, _GRADES)
        return cls(factors, initial / initial.sum(), moves)

    def nearest(self, factor: Floats) -> NDArray[np.intp]:
        """The grade of each factor."""
        return np.searchsorted(np.sqrt(self.factors[1:] * self.factors[:-1]), factor)


def _count_moves(
    landmarks: Landmarks, grade: NDArray[np.intp], component: int, periods: int, mended: bool
) -> Floats:
    """`(grades, grades + 1)` where units stood so much later. The last is a life that failed."""
    age, later = np.asarray(landmarks.inputs.age[:, component]), landmarks.later(periods)
    time, failed = landmarks.time[:, component], landmarks.failed[:, component]
    # Where failures are only mended, a unit that fails carries on with its age.
    lasted = (later >= 0) & ((time >= periods) | (mended & (age[later] > age + periods / 2)))
    ended = failed & (time < periods) & (landmarks.back >= periods) & (not mended)
    known, counts = lasted | ended, np.zeros((_GRADES, _GRADES + 1))
    end = np.where(ended, _GRADES, grade[later])
    np.add.at(counts, (grade[known], end[known]), landmarks.weight[known])
    return counts


def _match_distant(first: Floats, risk: Floats, distant: Floats) -> Floats:
    """The moves that best explain the counts at `_LAG`, by EM. `first` is its start and prior."""
    moves, step = first, np.eye(_GRADES + 1)
    for _ in range(_EM_STEPS):
        step[:-1] = np.column_stack([(1 - risk)[:, None] * moves, risk])
        powers = [np.linalg.matrix_power(step, n) for n in range(_LAG + 1)]
        ratios = np.pad(distant, [(0, 1), (0, 0)]) / (powers[-1] + 1e-12)
        taken = step * sum(powers[n].T @ ratios @ powers[_LAG - 1 - n].T for n in range(_LAG))
        moves = _normalised(taken[:-1, :-1] / _LAG + _BORROWED * first)
    return moves


def _normalised(counts: Floats) -> Floats:
    return np.array(counts / counts.sum(1, keepdims=True))


def _neighbours_moves(counts: Floats) -> Floats:
    """For each grade, the rises and falls seen in the grades near it. With none, it stays put."""
    grades = np.arange(len(counts))
    borrowed = 0.1 * np.eye(len(counts))
    for shift in (-2, -1, 1, 2):
        source = (grades + shift).clip(0, grades[-1])
        targets = (grades[None] + (grades - source)[:, None]).clip(0, grades[-1])
        rows = counts[source] / np.maximum(counts[source].sum(1, keepdims=True), 1)
        np.add.at(borrowed, (grades[:, None], targets), rows / abs(shift))
    return _normalised(borrowed)
