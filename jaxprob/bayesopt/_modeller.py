"""From a study's trials to fitted models. Call it with float64 turned on."""

from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxprob.bayesopt import _pareto, _programs, _surrogate
from jaxprob.bayesopt._cube import Cube, Rows
from jaxprob.bayesopt._history import History, scale_of
from jaxprob.bayesopt._search import BESIDE_PENDING, GROUP_SIZE, SAME_POINT, Beliefs
from jaxprob.bayesopt._surrogate import Model, Noise
from jaxprob.bayesopt._tradeoffs import Boxes, Tradeoffs, working_reference
from jaxprob.gp._inputs import Data


class Modeller:
    """Fits a model for each objective, for each constraint and for failure.

    Args:
        additive: Whether to leave out all interactions.
        noisy: Whether the objectives are said to be noisy.
        reference: The losses beyond which a trade-off is of no use, if they are known.

    Attributes:
        memory: For each model, the last fit's hyperparameters and the number of outcomes there
            had been. The next fit starts there, so a saved study holds it.
    """

    def __init__(self, *, additive: bool, noisy: bool, reference: Rows | None = None) -> None:
        self._additive, self._noisy, self._reference = additive, noisy, reference
        self.memory: dict[str, tuple[Any, int]] = {}

    def is_noisy(self, history: History) -> bool:
        """Whether that was said, or shows in a trial's known noise."""
        return self._noisy or bool((history.stds > 0).any())

    def beliefs(self, history: History, unit: Rows, cube: Cube, count: int) -> Beliefs | Tradeoffs:
        """Model `history`, which lies at the points `unit` of `cube`, after `count` outcomes."""
        pad = partial(_padded, size=_programs.padded_rows(len(unit)))
        pending, failed = history.pending, history.states == "failed"

        def believed(fitted: Model, outcomes: Rows) -> Model:
            rows = pad(~np.isnan(outcomes) | pending)
            return _programs.believe(fitted, rows) if pending.any() else fitted

        def exact(name: str, outcomes: Rows) -> Model:
            data = _data(unit, outcomes)
            return believed(self._refit(name, data, cube, count, _surrogate.NOISE), outcomes)

        constraints = []
        for i, outcomes in enumerate(history.constraints.T):
            origin, span = map(float, scale_of(np.append(outcomes, 0)))
            model = exact(f"constraint {i}", (outcomes - origin) / span)
            constraints.append((model, -origin / span))
        failure = exact("failure", np.where(pending, np.nan, failed)) if failed.any() else None
        objectives = [
            believed(self.objective(history, j, unit, cube, count), losses)
            for j, losses in enumerate(history.losses.T)
        ]
        eligible = pad(_eligible(history))
        apart = 0 if self.is_noisy(history) else SAME_POINT
        clearance = pad(np.where(pending, BESIDE_PENDING, apart))
        beliefs = Beliefs(objectives[0], tuple(constraints), eligible, clearance, failure)
        if len(objectives) == 1:
            return beliefs
        return self._tradeoffs(beliefs, objectives, history, unit, count)

    def objective(self, history: History, index: int, unit: Rows, cube: Cube, count: int) -> Model:
        """Fit one objective."""
        data, stds = _objective_data(history, index, unit)
        noise = _surrogate.NOISY if self.is_noisy(history) else _surrogate.NOISE
        return self._refit(_name(index), data, cube, count, noise, stds)

    def afresh(self, history: History, index: int, unit: Rows, cube: Cube, noise: Noise) -> Model:
        """Fit one objective under this prior for its noise, with no change to `memory`."""
        data, stds = _objective_data(history, index, unit)
        start, _ = self._last(_name(index), unit.shape[1])
        evals = np.full(2, _surrogate.COLD_EVALS)
        fitted: Model = _programs.fit(data, cube, start, evals, self._additive, noise, stds)
        return fitted

    def _last(self, name: str, dimensions: int) -> tuple[Rows, int]:
        prior = _surrogate.prior_hyperparameters(dimensions)
        last, seen = self.memory.get(name, (prior, 0))
        # An embedding may have grown.
        return (np.asarray(last), seen) if len(last) == len(prior) else (np.asarray(prior), 0)

    def _refit(
        self, name: str, data: Data, cube: Cube, count: int, noise: Noise, stds: Rows | None = None
    ) -> Model:
        start, seen = self._last(name, data.x.shape[1])
        evals = _surrogate.effort(np.int64(count), seen, data.x.shape[1])
        fitted: Model = _programs.fit(data, cube, start, evals, self._additive, noise, stds)
        self.memory[name] = fitted.hyperparameters, count
        return fitted

    def _tradeoffs(
        self, beliefs: Beliefs, objectives: list[Model], history: History, unit: Rows, count: int
    ) -> Tradeoffs:
        """The front is that of the models' means, so that luck does not shape it."""
        warps = jax.device_get([model.warp for model in objectives])
        means = [w.inverse(np.asarray(m.means)) for w, m in zip(warps, objectives, strict=True)]
        feasible = np.flatnonzero(np.isfinite(_programs.standings(beliefs)))
        usable = feasible if len(feasible) else history.ranking()[:1]
        losses = np.transpose(means)[usable]
        best = _pareto.front(losses)
        if self._reference is None:
            reference = working_reference(losses[best], count)
        else:
            origin, span = history.loss_scale()
            reference = (self._reference - origin) / span
        leaders = np.resize(np.random.default_rng(count).permutation(usable[best]), GROUP_SIZE)
        return Tradeoffs(
            tuple(objectives),
            beliefs.constraints,
            beliefs.clearance,
            beliefs.failure,
            Boxes.under(losses[best], reference, warps),
            np.clip(unit[leaders], 0, 1),
            len(feasible) > 0,
        )


def _name(index: int) -> str:
    return f"objective {index}" if index else "objective"


def _eligible(history: History) -> NDArray[np.bool_]:
    """The trials that a new one must improve on."""
    usable = (history.states != "failed") & ~(history.constraints > 0).any(axis=1)
    inside: NDArray[np.bool_] = usable & ~history.outside
    if usable.any() and not inside.any():
        # A model can still guide, given any level to beat.
        ranked = [row for row in history.ranking() if usable[row]]
        inside[ranked[len(ranked) // 2]] = True
    return inside


def _data(unit: Rows, outcomes: Rows) -> Data:
    size, known = _programs.padded_rows(len(unit)), ~np.isnan(outcomes)
    return Data(*(_padded(column, size) for column in (unit, np.where(known, outcomes, 0), known)))


def _objective_data(history: History, index: int, unit: Rows) -> tuple[Data, Rows | None]:
    """The losses on a scale of 0 to 1, and likewise their known noise, negative where it is not."""
    origin, span = scale_of(history.losses[:, index])
    data, stds = _data(unit, (history.losses[:, index] - origin) / span), history.stds[:, index]
    if np.isnan(stds).all():
        return data, None
    return data, _padded(np.nan_to_num(stds / span, nan=-1), len(data.y))


def _padded(array: NDArray[Any], size: int) -> NDArray[Any]:
    padded = np.zeros((size, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded
