"""The record of a study."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from jaxprob._record import Record, static
from jaxprob.bayesopt import _pareto
from jaxprob.bayesopt._linear import Linear
from jaxprob.bayesopt._objectives import Directions, Objectives
from jaxprob.bayesopt._space import Params, SearchSpace

if TYPE_CHECKING:
    import polars as pl

type State = Literal["pending", "complete", "failed", "stopped"]

_MOST_SHOWN = 12


class Trial(Record):
    """One evaluation.

    Attributes:
        params: Where.
        state: `stopped` means stopped early, for its poor intermediate values.
        value: The objective's value; NaN unless the trial is complete, and has only one.
        constraints: The trial is feasible if none is above zero.
        curve: Its intermediate values.
        expected_improvement: The most that the model expected of any point when this one was
            suggested, in the objective's units, or in hypervolume; NaN if no model was used.
        error: What the objective raised.
        warm: Whether it came from a warm start.
        values: Each outcome by name, in a study whose objectives have names.
        stds: The standard deviations of the noise that were given with them.
        outside: Whether it lies out of bounds or breaks `subject_to`. It then informs the model,
            but is never the best.
    """

    params: Params = static()
    state: State = static(default="pending")
    value: float = math.nan
    constraints: tuple[float, ...] = ()
    curve: tuple[float, ...] = ()
    expected_improvement: float = math.nan
    error: str | None = static(default=None)
    warm: bool = static(default=False)
    values: dict[str, float] = dataclasses.field(default_factory=dict)
    stds: dict[str, float] = dataclasses.field(default_factory=dict)
    outside: bool = static(default=False)

    @property
    def feasible(self) -> bool:
        """Whether the trial is complete, inside the space, and meets every constraint."""
        met = all(value <= 0 for value in self.constraints)
        return self.state == "complete" and met and not self.outside


class Result(Record):
    """The outcome of a study.

    Attributes:
        best_value: The best feasible value observed; in a noisy study, the model's estimate of the
            best trial's true value. NaN if no trial is feasible, or there are several objectives.
        best_params: Where it was found; None likewise.
        trials: In the order they were suggested, after those of any warm start.
        space: What was searched.
        maximize: The direction.
        reason: Why `minimize` ended: `budget`, `converged` or `exhausted`.
        objectives: Their names and directions, if they were named.
        pareto_front: The feasible trials that no other beats in every objective, from the best
            in the first. In a noisy study their values are the model's estimates.
        reference: The worst values of any use, if they were given.
        subject_to: The linear constraints.
        noisy: Whether the study was taken to be noisy.
    """

    best_value: float
    best_params: Params | None = static()
    trials: list[Trial]
    space: SearchSpace = static()
    maximize: bool = static()
    reason: str | None = static(default=None)
    objectives: Directions | None = static(default=None)
    pareto_front: Sequence[Trial] = ()
    reference: Mapping[str, float] | None = static(default=None)
    subject_to: Sequence[Linear] = static(default=())
    noisy: bool = static(default=False)

    @property
    def best_so_far(self) -> NDArray[np.float64]:
        """The best feasible value observed after each trial; NaN until there is one."""
        values = np.array([trial.value if trial.feasible else np.nan for trial in self.trials])
        return (np.fmax if self.maximize else np.fmin).accumulate(values)

    def hypervolume(self, reference: Mapping[str, float] | None = None) -> float:
        """The volume of outcomes that are worse than the front's and better than `reference`.

        Args:
            reference: The worst value of any use, for each objective. By default it is the
                study's, or else lies a tenth of the front's range beyond its worst values. Give
                one to compare studies.
        """
        return self._volume(self.pareto_front, self._corner(reference))

    def hypervolume_so_far(
        self, reference: Mapping[str, float] | None = None
    ) -> NDArray[np.float64]:
        """The hypervolume of the values observed, after each trial."""
        corner, trials = self._corner(reference), self.trials
        return np.array([self._volume(trials[: i + 1], corner) for i in range(len(trials))])

    @property
    def _objectives(self) -> Objectives:
        return Objectives(self.objectives, maximize=self.maximize and self.objectives is None)

    def _corner(self, reference: Mapping[str, float] | None) -> NDArray[np.float64]:
        objectives = self._objectives
        if (reference := reference or self.reference) is not None:
            return objectives.as_losses(reference)
        if not self.pareto_front:
            return np.zeros(len(objectives.names))
        feasible = objectives.losses([trial for trial in self.trials if trial.feasible])
        return _pareto.default_reference(objectives.losses(self.pareto_front), feasible)

    def _volume(self, trials: Sequence[Trial], corner: NDArray[np.float64]) -> float:
        losses = self._objectives.losses([trial for trial in trials if trial.feasible])
        return _pareto.undominated(losses, corner)[2]

    def table(self) -> "pl.DataFrame":
        """One row a trial. A parameter named like one of the other columns gets `_param` added."""
        import polars as pl

        columns: dict[str, Any] = {"trial": range(len(self.trials))}
        for name in ("state", "value", "feasible", "expected_improvement", "error"):
            columns[name] = [getattr(trial, name) for trial in self.trials]
        columns["best_so_far"] = self.best_so_far
        if self._objectives.several:
            del columns["value"], columns["best_so_far"]
            best = [repr(trial.params) for trial in self.pareto_front]
            columns["pareto"] = [t.feasible and repr(t.params) in best for t in self.trials]
        for field, suffix in (("values", ""), ("stds", "_std")):
            cells = [getattr(trial, field) for trial in self.trials]
            for name in dict.fromkeys(name for cell in cells for name in cell):
                columns[f"{name}{suffix}"] = [cell.get(name) for cell in cells]
        columns["steps"] = [len(trial.curve) for trial in self.trials]
        for i in range(max((len(trial.constraints) for trial in self.trials), default=0)):
            columns[f"constraint_{i}"] = [
                t.constraints[i] if t.constraints else None for t in self.trials
            ]
        params = {
            f"{name}_param" if name in columns else str(name): _cells(
                [t.params.get(name) for t in self.trials]
            )
            for name in dict.fromkeys(name for trial in self.trials for name in trial.params)
        }
        return pl.DataFrame({"trial": columns["trial"]} | params | columns).fill_nan(None)

    def __repr__(self) -> str:
        states = [trial.state for trial in self.trials]
        counts = ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
        ending = f"; ended: {self.reason}" if self.reason else ""
        if self.best_params is None and self.pareto_front:
            lines = [f"  {_shown(t.values)} at {_shown(t.params)}" for t in self.pareto_front]
            more = ["  ..."] * (len(lines) > _MOST_SHOWN)
            heading = f"Pareto front of {len(lines)} ({counts}{ending})"
            return "\n".join([heading, *lines[:_MOST_SHOWN], *more])
        if self.best_params is None:
            return f"No feasible result ({counts or 'no trials'}{ending})"
        return f"Best value {self.best_value:.6g} at {_shown(self.best_params)} ({counts}{ending})"


def _shown(named: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{k}={v:.6g}" if isinstance(v, float) else f"{k}={v!r}" for k, v in named.items()
    )


def _cells(values: list[Any]) -> list[Any]:
    """A column holds one type, so other choices are shown as text."""
    kinds = {type(value) for value in values} - {type(None)}
    if len(kinds) == 1 and kinds <= {bool, int, float, str}:
        return values
    return [None if value is None else str(value) for value in values]
