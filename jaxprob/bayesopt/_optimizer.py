"""Ask and tell."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from jaxprob._arrays import ArrayLike, as_floats
from jaxprob._entry import usual_settings
from jaxprob._files import PathLike
from jaxprob._record import Record
from jaxprob.bayesopt import _pareto, _study_file
from jaxprob.bayesopt._cube import Rows
from jaxprob.bayesopt._curves import Curve, is_hopeless
from jaxprob.bayesopt._history import History
from jaxprob.bayesopt._linear import Linear
from jaxprob.bayesopt._objectives import Directions, Objectives, Outcome, number
from jaxprob.bayesopt._proposer import Proposer, SpaceExhaustedError, Strategy
from jaxprob.bayesopt._space import Params, SearchSpace, Space
from jaxprob.bayesopt._trials import Result, Trial
from jaxprob.bayesopt._warm_start import WarmStart, earlier_trials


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
        objectives: Up to four by name, such as `{"cost": "min", "gain": "max"}`. Each outcome is
            then a dict with those keys.
        reference: For several objectives, the worst value of each that is of any use. The search
            keeps to trade-offs that beat it. By default it covers the whole front.
        subject_to: `Linear` constraints on the parameters, which every suggestion satisfies.
        noisy: Allow a point to be evaluated again, and judge the best trial by the model rather
            than by its luck. The model estimates noise either way. A `Measurement` implies this.
        strategy: `auto` alternates global steps with greedy ones in a trust region. The others are
            `global`, `trust_region`, `additive` and `embedding`.
        warm_start: An earlier `Result`; a list of `(params, value)` or `(params, value,
            constraints)`; or a frame with a column for each parameter and objective. Points out of
            bounds inform the model, and are never the best.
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
        objectives: Directions | None = None,
        reference: Mapping[str, float] | None = None,
        subject_to: Sequence[Linear] = (),
        noisy: bool = False,
        strategy: Strategy = "auto",
        warm_start: WarmStart = (),
        path: PathLike | None = None,
    ) -> None:
        self._given_space, self._space = space, Space(space, subject_to)
        self._objectives = Objectives(objectives, maximize=maximize)
        if reference is not None and not self._objectives.several:
            raise ValueError("a reference is for a study with several objectives")
        corner = None if reference is None else self._objectives.as_losses(reference)
        self._reference = None if reference is None else dict(reference)
        self._proposer = Proposer(
            self._space, seed=seed, noisy=noisy, strategy=strategy, reference=corner
        )
        self._rows: Rows = np.empty((0, len(self._space.parameters)))
        self._trials: list[Trial] = []
        self._settings = {} if path is None else self._describe(maximize)
        self._path: Path | None = None
        if path is not None and Path(path).exists():
            rows, trials, memory = _study_file.load(path, self._settings, self._space)
            self._rows, self._proposer.modeller.memory = rows, memory
            self._trials = list(map(self._placed, rows, trials))
        else:
            self._start_from(warm_start)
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
        value: Outcome,
        constraints: ArrayLike = (),
    ) -> None:
        """Record an outcome, at a suggested point or any other.

        Args:
            params: Where.
            value: A number or a `Measurement`, or a dict of them if the objectives have names. NaN,
                an infinity, None or an exception marks a failure, whose region is avoided.
            constraints: Values that must not exceed zero; as many each time.
        """
        self._update(params, **self._outcome(value, constraints))

    def add(self, params: Mapping[str, Any], value: Outcome, constraints: ArrayLike = ()) -> None:
        """Record an earlier result, as `warm_start` does. It may lie out of bounds."""
        trial = Trial({}, warm=True, **self._outcome(value, constraints))
        self._append(self._space.encode(params, anywhere=True), trial)
        self._save()

    def reserve(self, params: Mapping[str, Any]) -> None:
        """Mark as pending a point that was not asked for, so that suggestions keep away from it."""
        self._append(self._space.encode(params, anywhere=True), Trial({}))
        self._save()

    def report(self, params: Mapping[str, Any], value: ArrayLike) -> bool:
        """Record a pending trial's next intermediate value, and return whether to stop it.

        If so, the trial is over and needs no `tell`: it has diverged, or is behind the median
        complete trial at the same step.
        """
        if self._objectives.several:
            raise ValueError("a study with several objectives takes no intermediate values")
        latest, index = number(value, "value"), self._find(self._space.encode(params), "pending")
        if index is None:
            raise ValueError(f"no pending trial has the parameters {params}")
        curve = (*self._trials[index].curve, latest)
        self._trials[index] = self._trials[index].replace(curve=curve)
        finished = [self._losses(t.curve) for t in self._trials if t.state == "complete"]
        if not math.isfinite(latest):
            self._update(params, state="failed")
        elif is_hopeless(self._losses(curve), finished):
            self._update(params, state="stopped")
        return self._trials[index].state != "pending"

    def discard(self, params: Mapping[str, Any]) -> None:
        """Forget a pending trial that will not be run, or a failure with an outside cause."""
        index = self._find(self._space.encode(params, anywhere=True), "pending", "failed")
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
    def predict(
        self, points: Sequence[Mapping[str, Any]], objective: str | None = None
    ) -> Estimate:
        """What the model makes of the objective, or the one named, at a list of parameter dicts."""
        if not any(trial.state == "complete" for trial in self._trials):
            raise ValueError("there is no model until a trial is complete")
        index = self._objectives.position(objective)
        sign = self._objectives.signs[index]
        rows = np.array([self._space.encode(params) for params in points])
        shares = 0.5 + sign * np.array([0, -0.475, 0.475])
        return Estimate(*sign * self._proposer.predict(self._history(), index, rows, shares))

    @usual_settings()
    def result(self) -> Result:
        """The best point so far, or the Pareto front, and every trial."""
        objectives, front = self._objectives, self._front()
        value, params = math.nan, None
        if front and not objectives.several:
            value, params = front[0].value, dict(front[0].params)
        return Result(
            value,
            params,
            self.trials,
            self._given_space,
            maximize=bool(objectives.signs[0] < 0 and not objectives.several),
            objectives=objectives.directions,
            pareto_front=front,
            reference=self._reference,
            subject_to=self._space.subject_to,
            noisy=self._proposer.modeller.is_noisy(self._history()),
        )

    def _front(self) -> list[Trial]:
        """The feasible trials that none beats, judged by the model if the study is noisy."""
        history, objectives = self._history(), self._objectives
        noisy = self._proposer.modeller.is_noisy(history)
        # The model says nothing of a trial that it takes for a penalty.
        judged = zip(self.trials, (history.states == "complete") | (not noisy), strict=True)
        feasible = [trial for trial, modelled in judged if modelled and trial.feasible]
        if noisy and len(feasible) > 1:
            points = [trial.params for trial in feasible]
            for name in objectives.names:
                medians = self.predict(points, name).median.tolist()
                feasible = [
                    self._revalued(t, name, x) for t, x in zip(feasible, medians, strict=True)
                ]
        return [feasible[i] for i in _pareto.front(objectives.losses(feasible))]

    def _revalued(self, trial: Trial, name: str, value: float) -> Trial:
        values = trial.values | {name: value} if self._objectives.named else {}
        return trial.replace(value=math.nan if self._objectives.several else value, values=values)

    def _describe(self, maximize: bool) -> dict[str, Any]:
        """What must be the same for a saved study's trials to mean the same."""
        return {
            "space": self._space.describe(),
            "maximize": bool(maximize),
            "choices": self._space.describe_choices(),
            "conditions": self._space.describe_conditions(),
            "objectives": self._objectives.directions,
        }

    def _start_from(self, warm_start: WarmStart) -> None:
        names = list(self._space.parameters)
        for index, earlier in enumerate(earlier_trials(warm_start, names, self._objectives)):
            try:
                if isinstance(earlier, Trial):
                    row = self._space.encode(earlier.params, anywhere=True)
                    self._append(row, earlier.replace(warm=True))
                else:
                    self.add(*earlier)
            except ValueError as error:
                raise ValueError(f"warm_start, row {index}: {error}") from None

    def _outcome(self, value: Outcome, constraints: ArrayLike = ()) -> dict[str, Any]:
        """The fields of a trial that ended so."""
        fields = self._objectives.fields(value)
        limits = tuple(np.ravel(as_floats(constraints, "constraints", ndim=(0, 1))).tolist())
        if fields["state"] == "failed" or not all(limit < math.inf for limit in limits):
            return fields | {"state": "failed", "value": math.nan}
        others = next((t.constraints for t in self._trials if t.state == "complete"), limits)
        if len(limits) != len(others):
            raise ValueError(f"earlier trials had {len(others)} constraint(s); got {len(limits)}")
        return fields | {"constraints": limits}

    def _history(self) -> History:
        return History.of(self._rows, self._trials, self._objectives)

    def _losses(self, curve: Curve) -> Curve:
        return [self._objectives.signs[0] * value for value in curve]

    def _placed(self, row: Rows, trial: Trial) -> Trial:
        return trial.replace(params=self._space.decode(row), outside=self._space.is_outside(row))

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
        self._trials.append(self._placed(row, trial))

    def _update(self, params: Mapping[str, Any], **outcome: Any) -> None:
        row = self._space.encode(params, anywhere=True)
        index = self._find(row, "pending")
        if index is None or not self._trials[index].outside:
            row = self._space.encode(params)
        if index is None:
            self._append(row, Trial({}, **outcome))
        else:
            self._rows[index] = row
            self._trials[index] = self._placed(row, self._trials[index].replace(**outcome))
        self._save()

    def _save(self) -> None:
        if self._path is not None:
            # Unfinished curves are left out: a run that was killed starts again.
            trials = [t.replace(curve=()) if t.state == "pending" else t for t in self._trials]
            memory = self._proposer.modeller.memory
            _study_file.save(self._path, self._settings, self._rows, trials, memory)
