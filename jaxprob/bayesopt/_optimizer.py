"""Ask and tell."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from jaxprob._arrays import ArrayLike, as_floats
from jaxprob._entry import usual_settings
from jaxprob._files import PathLike
from jaxprob._record import Record
from jaxprob.bayesopt import _study_file
from jaxprob.bayesopt._curves import Curve, is_hopeless
from jaxprob.bayesopt._modeller import History
from jaxprob.bayesopt._proposer import Proposer, SpaceExhaustedError, Strategy
from jaxprob.bayesopt._space import Params, Rows, SearchSpace, Space
from jaxprob.bayesopt._trials import Result, Trial

type WarmStart = Result | Iterable[Trial | tuple[Any, ...]]


class Estimate(Record):
    """The model's median for the noise-free objective, with a 95% interval, at each point."""

    median: Rows
    low: Rows
    high: Rows


class Optimizer:
    """A study that you drive: `ask` for parameters, evaluate them, and `tell` the value.

    Args:
        space: A dict of `Real`, `Integer` and `Categorical` by name, or a `Pool`.
        seed: The same seed and the same values give the same suggestions.
        maximize: Look for the highest value instead.
        noisy: Allow a point to be evaluated again, and judge the best trial by the model rather
            than by its luck. The model estimates noise either way.
        strategy: `auto` alternates global steps with greedy ones in a trust region. The others are
            `global`, `trust_region`, `additive` and `embedding`.
        warm_start: An earlier `Result`, or `(params, value)` or `(params, value, constraints)`.
        path: A file to save to after every change. If it exists the study resumes from it, and
            `warm_start`, which it already holds, is not added again.

    Examples:
        >>> from jaxprob.bayesopt import Real
        >>> optimizer = Optimizer({"x": Real(0, 1)})
        >>> params = optimizer.ask()
        >>> optimizer.tell(params, 0.25)
        >>> optimizer.result().best_value
        0.25
    """

    def __init__(
        self,
        space: SearchSpace,
        seed: int = 0,
        *,
        maximize: bool = False,
        noisy: bool = False,
        strategy: Strategy = "auto",
        warm_start: WarmStart = (),
        path: PathLike | None = None,
    ) -> None:
        self._given_space, self._space = space, Space(space)
        self._sign, self._noisy = -1 if maximize else 1, noisy
        self._proposer = Proposer(self._space, seed=seed, noisy=noisy, strategy=strategy)
        self._rows: Rows = np.empty((0, len(self._space.parameters)))
        self._trials: list[Trial] = []
        self._settings = {"space": self._space.describe(), "maximize": bool(maximize)}
        if path is not None:
            self._settings["choices"] = self._space.describe_choices()
        self._path: Path | None = None
        if path is not None and Path(path).exists():
            saved = _study_file.load(path, self._settings, self._space)
            self._rows, self._trials, self._proposer.modeller.memory = saved
        else:
            for earlier in warm_start.trials if isinstance(warm_start, Result) else warm_start:
                if not isinstance(earlier, Trial):
                    self.tell(*earlier)
                elif earlier.state != "pending":
                    self._append(self._space.encode(earlier.params), earlier)
            self._trials = [trial.replace(warm=True) for trial in self._trials]
        self._path = None if path is None else Path(path).absolute()
        self._save()

    @property
    def trials(self) -> list[Trial]:
        """Every trial so far."""
        return [trial.replace(params=dict(trial.params)) for trial in self._trials]

    @property
    def pending(self) -> list[Params]:
        """The points that were asked for and not yet told."""
        return [dict(trial.params) for trial in self._trials if trial.state == "pending"]

    @usual_settings()
    def ask(self) -> Params:
        """Suggest a point, away from any that are pending.

        Raises:
            SpaceExhaustedError: If a finite space has no point left.
        """
        row, gain = self._proposer.propose(self._history(), len(self._trials))
        self._append(row, Trial({}, expected_improvement=gain))
        self._save()
        return self._space.decode(row)

    @usual_settings()
    def ask_batch(self, size: int) -> list[Params]:
        """Suggest `size` diverse points, or as many as are left."""
        if size < 1:
            raise ValueError(f"size must be at least 1; got {size}")
        batch = [self.ask()]
        with suppress(SpaceExhaustedError):
            while len(batch) < size:
                batch.append(self.ask())
        return batch

    def tell(
        self,
        params: Mapping[str, Any],
        value: ArrayLike | Exception | None,
        constraints: ArrayLike = (),
    ) -> None:
        """Record an outcome, at a suggested point or any other.

        Args:
            params: Where.
            value: NaN, an infinity, None or an exception marks a failure, whose region is avoided.
            constraints: Values that must not exceed zero; as many each time.
        """
        error = repr(value) if isinstance(value, Exception) else None
        number = math.nan if value is None or isinstance(value, Exception) else _number(value)
        limits = tuple(np.ravel(as_floats(constraints, "constraints", ndim=(0, 1))).tolist())
        if not math.isfinite(number) or not all(limit < math.inf for limit in limits):
            self._update(params, state="failed", error=error)
            return
        others = next((t.constraints for t in self._trials if t.state == "complete"), limits)
        if len(limits) != len(others):
            raise ValueError(f"earlier trials had {len(others)} constraint(s); got {len(limits)}")
        self._update(params, state="complete", value=number, constraints=limits)

    def report(self, params: Mapping[str, Any], value: ArrayLike) -> bool:
        """Record a pending trial's next intermediate value, and return whether to stop it.

        If so, the trial is over and needs no `tell`: it has diverged, or is behind the median
        complete trial at the same step.
        """
        number, index = _number(value), self._find(self._space.encode(params), "pending")
        if index is None:
            raise ValueError(f"no pending trial has the parameters {params}")
        curve = (*self._trials[index].curve, number)
        self._trials[index] = self._trials[index].replace(curve=curve)
        finished = [self._losses(t.curve) for t in self._trials if t.state == "complete"]
        if not math.isfinite(number):
            self._update(params, state="failed")
        elif is_hopeless(self._losses(curve), finished):
            self._update(params, state="stopped")
        return self._trials[index].state != "pending"

    def discard(self, params: Mapping[str, Any]) -> None:
        """Forget a pending trial that will not be run, or a failure with an outside cause."""
        index = self._find(self._space.encode(params), "pending", "failed")
        if index is None:
            raise ValueError(f"no pending or failed trial has the parameters {params}")
        del self._trials[index]
        self._rows = np.delete(self._rows, index, axis=0)
        self._save()

    @usual_settings()
    def has_converged(self, min_improvement: float, *, patience: int = 5) -> bool:
        """Whether the last `patience` suggestions each expected less than `min_improvement`."""
        gains = [trial.expected_improvement for trial in self._trials if not trial.warm]
        return len(gains) >= patience and all(gain < min_improvement for gain in gains[-patience:])

    @usual_settings()
    def predict(self, points: Sequence[Mapping[str, Any]]) -> Estimate:
        """What the model makes of the objective at a list of parameter dicts."""
        if not any(trial.state == "complete" for trial in self._trials):
            raise ValueError("there is no model until a trial is complete")
        rows = np.array([self._space.encode(params) for params in points])
        shares = 0.5 + self._sign * np.array([0, -0.475, 0.475])
        return Estimate(*self._sign * self._proposer.predict(self._history(), rows, shares))

    @usual_settings()
    def result(self) -> Result:
        """The best point so far, and every trial."""
        trials = self.trials
        modelled = self._history().states == "complete"
        feasible = [trial for trial in trials if trial.feasible]
        if self._noisy:  # The model says nothing of a trial that it takes for a penalty.
            feasible = [t for t, ok in zip(trials, modelled, strict=True) if ok and t.feasible]
        values = np.array([trial.value for trial in feasible])
        if self._noisy and len(feasible) > 1:
            values = self.predict([trial.params for trial in feasible]).median
        value, params = math.nan, None
        if feasible:
            best = np.argmin(self._sign * values)
            value, params = float(values[best]), dict(feasible[best].params)
        return Result(value, params, trials, self._given_space, self._sign < 0)

    def _history(self) -> History:
        return History.of(self._rows, self._trials, self._sign)

    def _losses(self, curve: Curve) -> Curve:
        return [self._sign * value for value in curve]

    def _find(self, row: Rows, *states: str) -> int | None:
        """The nearest trial in one of `states`, allowing for values rounded to six digits."""
        indices = [i for i, trial in enumerate(self._trials) if trial.state in states]
        cube, rows = self._space.cube, self._rows[indices]
        gaps = np.abs(cube.to_unit(rows) - cube.to_unit(row))
        close = (gaps <= 1e-5) | (np.abs(rows - row) <= 1e-5 * np.abs(row))
        matches = np.where(cube.discrete, rows == row, close).all(axis=1)
        return (
            indices[np.where(matches, gaps.sum(axis=1), np.inf).argmin()] if matches.any() else None
        )

    def _append(self, row: Rows, trial: Trial) -> None:
        self._rows = np.vstack([self._rows, row])
        self._trials.append(trial.replace(params=self._space.decode(row)))

    def _update(self, params: Mapping[str, Any], **outcome: Any) -> None:
        row = self._space.encode(params)
        if (index := self._find(row, "pending")) is None:
            self._append(row, Trial({}, **outcome))
        else:
            self._rows[index] = row
            self._trials[index] = self._trials[index].replace(
                params=self._space.decode(row), **outcome
            )
        self._save()

    def _save(self) -> None:
        if self._path is not None:
            # Unfinished curves are left out: a run that was killed starts again.
            trials = [t.replace(curve=()) if t.state == "pending" else t for t in self._trials]
            memory = self._proposer.modeller.memory
            _study_file.save(self._path, self._settings, self._rows, trials, memory)


def _number(value: ArrayLike) -> float:
    array = as_floats(value, "value")
    if array.size != 1:
        raise ValueError(f"value must be one number; got shape {array.shape}")
    return float(array.item())
