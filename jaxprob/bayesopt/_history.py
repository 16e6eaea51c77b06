"""A study's trials as the arrays that models are fitted to."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxprob.bayesopt import _pareto
from jaxprob.bayesopt._cube import Rows
from jaxprob.bayesopt._curves import Curve, projected
from jaxprob.bayesopt._objectives import Objectives
from jaxprob.bayesopt._penalties import is_penalty
from jaxprob.bayesopt._trials import Trial

MAX_ROWS = 512


class History(NamedTuple):
    """One row for each trial. What is unknown is NaN.

    Attributes:
        losses: `(n, objectives)`, to minimise.
        stds: The known standard deviations of their noise.
        outside: The trials that inform the model, but lie outside the space.
    """

    rows: Rows
    states: NDArray[np.str_]
    losses: Rows
    stds: Rows
    constraints: Rows
    outside: NDArray[np.bool_]

    @staticmethod
    def of(rows: Rows, trials: Sequence[Trial], objectives: Objectives) -> "History":
        """Gather `trials`, which lie at `rows`."""
        losses, stds = objectives.losses(trials), objectives.stds(trials)
        states = np.array([trial.state for trial in trials], str)
        if (states == "stopped").any() and not objectives.several:
            sign = objectives.signs[0]
            curves: list[Curve] = [[sign * value for value in trial.curve] for trial in trials]
            finished = [(curves[i], losses[i, 0]) for i in np.flatnonzero(states == "complete")]
            for i in np.flatnonzero(states == "stopped"):
                losses[i] = projected(curves[i], finished)
        unknown = (np.nan,) * max((len(trial.constraints) for trial in trials), default=0)
        constraints = np.array([trial.constraints or unknown for trial in trials], float)
        constraints = constraints.reshape(len(trials), len(unknown))
        penalised = np.any([is_penalty(column) for column in losses.T], axis=0)
        for column in constraints.T:
            _raise_vast_slack(column)
            penalised |= is_penalty(column) & (column > 0)
        losses[penalised], constraints[penalised] = np.nan, np.nan
        outside = np.array([trial.outside for trial in trials], bool)
        states = np.where(penalised, "failed", states)
        return History(rows, states, losses, stds, constraints, outside)

    @property
    def pending(self) -> NDArray[np.bool_]:
        """The trials that have no outcome yet."""
        waiting: NDArray[np.bool_] = self.states == "pending"
        return waiting

    def informative(self) -> bool:
        """Whether there is anything for a model to go on."""
        outcomes = np.column_stack([self.losses, self.constraints])
        return bool((np.fmin.reduce(outcomes, initial=np.inf) < outcomes).any())

    def subset(self, which: NDArray[Any]) -> "History":
        """Some of the trials, by mask or by position."""
        return History._make(field[which] for field in self)

    def ranking(self) -> NDArray[np.intp]:
        """The trials' positions from best to worst, feasible first."""
        unusable = (self.constraints > 0).any(axis=1) | np.isnan(self.losses[:, 0]) | self.outside
        if self.losses.shape[1] == 1:
            return np.lexsort([self.losses[:, 0], unusable])
        beaten = _pareto.dominators(np.where(unusable[:, None], np.inf, self.losses))
        # Among equals the latest come first, which spreads a search along the front.
        return np.lexsort([-np.arange(len(beaten)), beaten, unusable])

    def capped(self) -> "History":
        """At most `MAX_ROWS` trials: the best half, feasible first, and the latest of the rest."""
        if len(self.rows) <= MAX_ROWS:
            return self
        priority = np.arange(len(self.rows))
        priority[self.ranking()[: MAX_ROWS // 2]] += len(self.rows)
        kept = np.sort(np.argsort(priority)[-MAX_ROWS:])
        return self.subset(kept)

    def loss_scale(self) -> tuple[Rows, Rows]:
        """The origins and the units that put each objective's losses in [0, 1]."""
        return scale_of(self.losses)


def scale_of(outcomes: Rows) -> tuple[Rows, Rows]:
    """The least of each column, and its range, or 1 if it has none."""
    low, high = np.nanmin(outcomes, axis=0), np.nanmax(outcomes, axis=0)
    return low, np.where(high > low, high - low, 1.0)


def _raise_vast_slack(values: Rows) -> None:
    """Bring a constraint that is met by an infinite or vast margin near its other values."""
    vast = values == -np.inf
    vast |= is_penalty(np.where(vast, np.nan, -values)) & (values < 0)
    others = values[~vast & ~np.isnan(values)]
    values[vast] = -np.abs(others).mean() if others.any() else -1
