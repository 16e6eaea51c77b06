"""The record of a study."""

import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from jaxprob._record import Record, static
from jaxprob.bayesopt._space import Params, SearchSpace

if TYPE_CHECKING:
    import polars as pl

type State = Literal["pending", "complete", "failed", "stopped"]


class Trial(Record):
    """One evaluation.

    Attributes:
        params: Where.
        state: `stopped` means stopped early, for its poor intermediate values.
        value: The objective's value; NaN unless the trial is complete.
        constraints: The trial is feasible if none is above zero.
        curve: Its intermediate values.
        expected_improvement: The most that the model expected of any point when this one was
            suggested, in the objective's units; NaN if no model was used.
        error: What the objective raised.
        warm: Whether it came from a warm start.
    """

    params: Params = static()
    state: State = static(default="pending")
    value: float = math.nan
    constraints: tuple[float, ...] = ()
    curve: tuple[float, ...] = ()
    expected_improvement: float = math.nan
    error: str | None = static(default=None)
    warm: bool = static(default=False)

    @property
    def feasible(self) -> bool:
        """Whether the trial is complete and meets every constraint."""
        return self.state == "complete" and all(value <= 0 for value in self.constraints)


class Result(Record):
    """The outcome of a study.

    Attributes:
        best_value: The best feasible value observed; in a noisy study, the model's estimate of the
            best trial's true value. NaN if no trial is feasible.
        best_params: Where it was found; None if no trial is feasible.
        trials: In the order they were suggested, after those of any warm start.
        space: What was searched.
        maximize: The direction.
        reason: Why `minimize` ended: `budget`, `converged` or `exhausted`.
    """

    best_value: float
    best_params: Params | None = static()
    trials: list[Trial]
    space: SearchSpace = static()
    maximize: bool = static()
    reason: str | None = static(default=None)

    @property
    def best_so_far(self) -> NDArray[np.float64]:
        """The best feasible value observed after each trial; NaN until there is one."""
        values = np.array([trial.value if trial.feasible else np.nan for trial in self.trials])
        return (np.fmax if self.maximize else np.fmin).accumulate(values)

    def table(self) -> "pl.DataFrame":
        """One row a trial. A parameter named like one of the other columns gets `_param` added."""
        import polars as pl

        columns: dict[str, Any] = {"trial": range(len(self.trials))}
        for name in ("state", "value", "feasible", "expected_improvement", "error"):
            columns[name] = [getattr(trial, name) for trial in self.trials]
        columns["best_so_far"] = self.best_so_far
        columns["steps"] = [len(trial.curve) for trial in self.trials]
        for i in range(max((len(trial.constraints) for trial in self.trials), default=0)):
            columns[f"constraint_{i}"] = [
                t.constraints[i] if t.constraints else None for t in self.trials
            ]
        params = {
            f"{name}_param" if name in columns else str(name): _cells(
                [t.params[name] for t in self.trials]
            )
            for name in (self.trials[0].params if self.trials else ())
        }
        return pl.DataFrame({"trial": columns["trial"]} | params | columns).fill_nan(None)

    def __repr__(self) -> str:
        states = [trial.state for trial in self.trials]
        counts = ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
        ending = f"; ended: {self.reason}" if self.reason else ""
        if self.best_params is None:
            return f"No feasible result ({counts or 'no trials'}{ending})"
        shown = (
            f"{k}={v:.6g}" if isinstance(v, float) else f"{k}={v!r}"
            for k, v in self.best_params.items()
        )
        return f"Best value {self.best_value:.6g} at {', '.join(shown)} ({counts}{ending})"


def _cells(values: list[Any]) -> list[Any]:
    """A column holds one type, so other choices are shown as text."""
    kinds = {type(value) for value in values} - {type(None)}
    return (
        values if len(kinds) == 1 and kinds <= {bool, int, float, str} else list(map(str, values))
    )
