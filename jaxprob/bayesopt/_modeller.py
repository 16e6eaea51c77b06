"""From a study's trials to fitted models. Call it with float64 turned on."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxprob._arrays import padded_size
from jaxprob.bayesopt import _surrogate
from jaxprob.bayesopt._cube import Cube
from jaxprob.bayesopt._curves import Curve, projected
from jaxprob.bayesopt._search import Beliefs
from jaxprob.bayesopt._space import Rows
from jaxprob.bayesopt._trials import Trial
from jaxprob.gp._inputs import Data

MIN_ROWS, MAX_ROWS = 96, 512
"""Each padded size costs a compile, which takes longer than a hundred suggestions."""

# On matrices this small, more optimisation compiles slower and splits the work among threads at a loss.
lean_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 1})

_fit = lean_jit(_surrogate.fit)
_believe = lean_jit(_surrogate.believe)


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
        return History(rows, states, losses, constraints)

    def informative(self) -> bool:
        """Whether there is anything for a model to go on."""
        outcomes = np.column_stack([self.losses, self.constraints])
        return bool((np.fmin.reduce(outcomes, initial=np.inf) < outcomes).any())

    def capped(self) -> "History":
        """At most `MAX_ROWS` trials: the best half, feasible first, and the latest of the rest."""
        if len(self.rows) <= MAX_ROWS:
            return self
        infeasible = (self.constraints > 0).any(axis=1) | np.isnan(self.losses)
        priority = np.arange(len(self.rows))
        priority[np.lexsort([self.losses, infeasible])[: MAX_ROWS // 2]] += len(self.rows)
        kept = np.sort(np.argsort(priority)[-MAX_ROWS:])
        return History(*(field[kept] for field in self))  # type: ignore[arg-type]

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
        self.memory: dict[str, tuple[Rows, int]] = {}

    def beliefs(self, history: History, unit: Rows, cube: Cube, count: int) -> Beliefs:
        """Model `history`, which lies at the points `unit` of `cube`, after `count` outcomes."""
        size = padded_size(len(unit), MIN_ROWS)

        def pad(array: NDArray[Any]) -> NDArray[Any]:
            padded = np.zeros((size, *array.shape[1:]), array.dtype)
            padded[: len(array)] = array
            return padded

        x, rows = pad(unit), np.arange(size) < len(unit)
        pending, failed = history.states == "pending", history.states == "failed"

        def model(name: str, outcomes: Rows, origin: float, span: float) -> _surrogate.Model:
            known = ~np.isnan(outcomes)
            data = Data(x, pad(np.where(known, (outcomes - origin) / span, 0)), pad(known))
            prior = np.array(_surrogate.prior_hyperparameters(x.shape[1]))
            last, seen = self.memory.get(name, (prior, 0))
            if last.shape != prior.shape:
                last, seen = prior, 0
            fitted: _surrogate.Model
            fitted = _fit(
                data,
                cube,
                last,
                _surrogate.effort(np.int64(count), seen, x.shape[1]),
                self._additive,
            )
            self.memory[name] = np.asarray(fitted.hyperparameters), count
            return _believe(fitted, pad(known | pending)) if pending.any() else fitted  # type: ignore[no-any-return]

        constraints = []
        for i, outcomes in enumerate(history.constraints.T):
            origin, span = _scale(np.append(outcomes, 0))
            limit = np.float64(-origin / span)
            constraints.append((model(f"constraint {i}", outcomes, origin, span), limit))
        failure = (
            model("failure", np.where(pending, np.nan, failed), 0, 1) if failed.any() else None
        )
        objective = model("objective", history.losses, *history.loss_scale())
        taken = pad(pending) if self._noisy else rows
        return Beliefs(objective, tuple(constraints), pad(~failed), taken, failure)  # type: ignore[arg-type]


def _scale(outcomes: Rows) -> tuple[float, float]:
    low, high = float(np.nanmin(outcomes)), float(np.nanmax(outcomes))
    return low, high - low or 1.0
