"""From a study's trials to fitted models. Call it with float64 turned on."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxprob.bayesopt import _programs, _surrogate
from jaxprob.bayesopt._cube import Cube
from jaxprob.bayesopt._curves import Curve, projected
from jaxprob.bayesopt._penalties import is_penalty
from jaxprob.bayesopt._search import BESIDE_PENDING, SAME_POINT, Beliefs
from jaxprob.bayesopt._space import Rows
from jaxprob.bayesopt._surrogate import Noise
from jaxprob.bayesopt._trials import Trial
from jaxprob.gp._inputs import Data

MAX_ROWS = 512


class History(NamedTuple):
    """Trials as arrays. `losses` and `constraints` are NaN where they are unknown."""

    rows: Rows
    states: NDArray[np.str_]
    losses: Rows
    constraints: Rows

    @staticmethod
    def of(rows: Rows, trials: list[Trial], sign: float) -> "History":
        """Gather `trials`, whose values times `sign` are minimised."""
        losses = sign * np.array([trial.value for trial in trials], float)
        states = np.array([trial.state for trial in trials], str)
        if (states == "stopped").any():
            curves: list[Curve] = [[sign * value for value in trial.curve] for trial in trials]
            finished = [(curves[i], losses[i]) for i in np.flatnonzero(states == "complete")]
            for i in np.flatnonzero(states == "stopped"):
                losses[i] = projected(curves[i], finished)
        unknown = (np.nan,) * max((len(trial.constraints) for trial in trials), default=0)
        constraints = np.array([trial.constraints or unknown for trial in trials], float)
        penalised = is_penalty(losses)
        for column in constraints.T:
            _raise_vast_slack(column)
            penalised |= is_penalty(column) & (column > 0)
        losses[penalised], constraints[penalised] = np.nan, np.nan
        return History(rows, np.where(penalised, "failed", states), losses, constraints)

    def informative(self) -> bool:
        """Whether there is anything for a model to go on."""
        outcomes = np.column_stack([self.losses, self.constraints])
        return bool((np.fmin.reduce(outcomes, initial=np.inf) < outcomes).any())

    def subset(self, which: NDArray[Any]) -> "History":
        """Some of the trials, by mask or by position."""
        return History._make(field[which] for field in self)

    def ranking(self) -> NDArray[np.intp]:
        """The trials' positions from best to worst, feasible first."""
        infeasible = (self.constraints > 0).any(axis=1) | np.isnan(self.losses)
        return np.lexsort([self.losses, infeasible])

    def capped(self) -> "History":
        """At most `MAX_ROWS` trials: the best half, feasible first, and the latest of the rest."""
        if len(self.rows) <= MAX_ROWS:
            return self
        priority = np.arange(len(self.rows))
        priority[self.ranking()[: MAX_ROWS // 2]] += len(self.rows)
        kept = np.sort(np.argsort(priority)[-MAX_ROWS:])
        return self.subset(kept)

    def loss_scale(self) -> tuple[float, float]:
        """The origin and the unit that put the losses in [0, 1]."""
        return _scale(self.losses)


class Modeller:
    """Fits a model for the objective, for each constraint and for failure.

    Attributes:
        memory: For each model, the last fit's hyperparameters and the number of outcomes there
            had been. The next fit starts there, so a saved study holds it.
    """

    def __init__(self, *, additive: bool, noisy: bool) -> None:
        self._additive, self._noisy = additive, noisy
        self.memory: dict[str, tuple[Any, int]] = {}

    def beliefs(self, history: History, unit: Rows, cube: Cube, count: int) -> Beliefs:
        """Model `history`, which lies at the points `unit` of `cube`, after `count` outcomes."""
        pad = partial(_padded, size=_programs.padded_rows(len(unit)))
        x, pending, failed = pad(unit), history.states == "pending", history.states == "failed"

        def model(name: str, outcomes: Rows, origin: float, span: float) -> _surrogate.Model:
            known = ~np.isnan(outcomes)
            scaled = np.where(known, (outcomes - origin) / span, 0)
            fitted = self._refit(name, Data(x, pad(scaled), pad(known)), cube, count)
            if pending.any():
                fitted = _programs.believe(fitted, pad(known | pending))
            return fitted

        constraints, failure = [], None
        for i, outcomes in enumerate(history.constraints.T):
            origin, span = _scale(np.append(outcomes, 0))
            constraints.append((model(f"constraint {i}", outcomes, origin, span), -origin / span))
        if failed.any():
            failure = model("failure", np.where(pending, np.nan, failed), 0, 1)
        objective = model("objective", history.losses, *history.loss_scale())
        eligible = pad(~failed & ~(history.constraints > 0).any(axis=1))
        clearance = pad(np.where(pending, BESIDE_PENDING, 0 if self._noisy else SAME_POINT))
        return Beliefs(objective, tuple(constraints), eligible, clearance, failure)

    def afresh(self, history: History, unit: Rows, cube: Cube, noise: Noise) -> _surrogate.Model:
        """Fit the objective under this prior for its noise, with no use or change of `memory`."""
        size, (origin, span) = _programs.padded_rows(len(unit)), history.loss_scale()
        known = ~np.isnan(history.losses)
        columns = unit, np.where(known, (history.losses - origin) / span, 0), known
        data = Data(*(_padded(column, size) for column in columns))
        prior = _surrogate.prior_hyperparameters(unit.shape[1])
        last = self.memory.get("objective", (prior, 0))[0]
        start = np.asarray(last if len(last) == len(prior) else prior)
        evals = np.full(2, _surrogate.COLD_EVALS)
        fitted: _surrogate.Model = _programs.fit(data, cube, start, evals, self._additive, noise)
        return fitted

    def _refit(self, name: str, data: Data, cube: Cube, count: int) -> _surrogate.Model:
        dimensions = data.x.shape[1]
        prior = _surrogate.prior_hyperparameters(dimensions)
        last, seen = self.memory.get(name, (prior, 0))
        if len(last) != len(prior):  # An embedding has grown.
            last, seen = prior, 0
        evals = _surrogate.effort(np.int64(count), seen, dimensions)
        start = np.asarray(last)
        noise = _surrogate.NOISY if self._noisy and name == "objective" else _surrogate.NOISE
        fitted: _surrogate.Model = _programs.fit(data, cube, start, evals, self._additive, noise)
        self.memory[name] = fitted.hyperparameters, count
        return fitted


def _padded(array: NDArray[Any], size: int) -> NDArray[Any]:
    padded = np.zeros((size, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def _raise_vast_slack(values: Rows) -> None:
    """Bring a constraint that is met by an infinite or vast margin near its other values."""
    vast = values == -np.inf
    vast |= is_penalty(np.where(vast, np.nan, -values)) & (values < 0)
    others = values[~vast & ~np.isnan(values)]
    values[vast] = -np.abs(others).mean() if others.any() else -1


def _scale(outcomes: Rows) -> tuple[float, float]:
    low, high = float(np.nanmin(outcomes)), float(np.nanmax(outcomes))
    return low, high - low or 1.0
