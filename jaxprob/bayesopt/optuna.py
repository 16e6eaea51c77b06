"""The optimiser as an Optuna sampler. Needs the `optuna` extra."""

import logging
import math
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from jaxprob._arrays import Floats
from jaxprob._entry import usual_settings
from jaxprob.bayesopt._conditions import Conditions
from jaxprob.bayesopt._distributions import from_optuna, parameter, spanning, to_optuna
from jaxprob.bayesopt._history import History
from jaxprob.bayesopt._linear import Linear
from jaxprob.bayesopt._objectives import Measurement, Objectives
from jaxprob.bayesopt._proposer import Proposer, SpaceExhaustedError, Strategy
from jaxprob.bayesopt._space import Params, Space
from jaxprob.bayesopt._trials import State, Trial

__all__ = ["Sampler"]

CLAIM = "jaxprob:claim"
"""Under this key a running trial tells other workers its point, before it suggests each value."""
STD = "noise_std"
"""The user attribute in which a trial may give its noise: a number, or one for each objective."""

_STATES: dict[TrialState, State] = {
    TrialState.RUNNING: "pending",
    TrialState.WAITING: "pending",
    TrialState.COMPLETE: "complete",
    TrialState.PRUNED: "stopped",
    TrialState.FAIL: "failed",
}
_lock = threading.Lock()
_log = logging.getLogger("jaxprob.bayesopt")

type Distributions = dict[str, BaseDistribution]


class Sampler(BaseSampler):
    """Use as `optuna.create_study(sampler=Sampler())`.

    It takes up to four `directions`, and known noise from `trial.set_user_attr("noise_std", ...)`.
    It learns from failed and pruned trials and from `trial.set_constraint`, and keeps away from
    other workers' running trials. Where one parameter decides whether others exist, it learns
    which, and a parameter is drawn at random only the first time that it appears.

    Args:
        seed: Workers may share one; sharing it lets them share one initial design. None
            picks one at random.
        noisy: Allow a point to be evaluated again.
        strategy: See `Optimizer`.
        subject_to: `Linear` constraints on the parameters, which every suggestion satisfies.
        search_space: Distributions by name. It must hold those that `subject_to` names, since the
            first trial suggests one of them before Optuna has seen the others.
        descriptors: For a categorical parameter, a table with a row of numbers for each choice.
        reference: The worst value of any use, for each of several objectives.
    """

    def __init__(
        self,
        seed: int | None = 0,
        *,
        noisy: bool = False,
        strategy: Strategy = "auto",
        subject_to: Sequence[Linear] = (),
        search_space: Distributions | None = None,
        descriptors: Mapping[str, Any] | None = None,
        reference: Sequence[float] | None = None,
    ) -> None:
        if seed is None:
            seed = int(np.random.default_rng().integers(2**32))
        self._seed, self._noisy, self._strategy = seed, noisy, strategy
        self._subject_to, self._declared = tuple(subject_to), dict(search_space or {})
        self._descriptors, self._reference = dict(descriptors or {}), reference
        named = {name for constraint in self._subject_to for name in constraint.coefficients}
        if absent := sorted(named - self._declared.keys()):
            raise ValueError(f"subject_to names {absent}, so search_space must give their ranges")
        self._for: tuple[str, Distributions] | None = None
        # Checks the arguments now, rather than in the second trial.
        self._space = self._space_of(self._declared or {"x": FloatDistribution(0, 1)})
        self._proposer = Proposer(self._space, seed=seed, noisy=noisy, strategy=strategy)

    def __reduce__(self) -> tuple[Any, ...]:
        # The fitted models are only a cache, and their float64 arrays would not survive pickling.
        options = {
            "noisy": self._noisy,
            "strategy": self._strategy,
            "subject_to": self._subject_to,
            "search_space": self._declared,
            "descriptors": self._descriptors,
            "reference": self._reference,
        }
        return partial(Sampler, self._seed, **options), ()  # type: ignore[arg-type]

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        """Every parameter that was declared or that a complete trial had, at its present range."""
        _objectives(study)  # Too many are refused in the first trial.
        seen: dict[str, list[BaseDistribution]] = {}
        for other in study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
            for name, distribution in other.distributions.items():
                seen.setdefault(name, []).append(distribution)
        spans = {name: spanning(seen[name]) for name in seen} | self._declared
        return {n: spans[n] for n in sorted(spans) if n in self._declared or not spans[n].single()}

    @usual_settings()
    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        """Suggest all the parameters together."""
        if not search_space:
            return {}
        with _lock:
            if self._for != (study.study_name, search_space):
                self._start(study, search_space)
            space = self._space
            read = partial(_history, study, trial, search_space, space)
            history, conditions = read()
            while True:
                self._proposer.space = space.under(conditions)
                try:
                    row, _gain = self._proposer.propose(history, trial.number)
                except SpaceExhaustedError:
                    _log.warning("Every point has been tried; repeating one at random")
                    rng = np.random.default_rng([self._seed, trial.number])
                    claim = space.decode(row := rng.choice(self._proposer.space.some_points(rng)))
                    break
                claim = space.decode(row)
                _publish(study, trial, claim)
                # Two workers may choose at the same moment. At least one sees the other's claim.
                if _neighbours(space, read()[0], row) <= _neighbours(space, history, row):
                    break
                # If both did, they must not choose in step again.
                time.sleep(np.random.default_rng().uniform(0, 0.1))
                history, conditions = read()
        # What the point is not expected to have is left to chance, in case it does.
        kept = row if conditions is None else conditions.pruned(row[None])[0]
        return {
            name: to_optuna(search_space[name], value)
            for (name, value), number in zip(claim.items(), kept, strict=True)
            if not math.isnan(number) or name in self._declared
        }

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """Draw at random, differently in each trial even when workers share a seed."""
        if any(param_name in constraint.coefficients for constraint in self._subject_to):
            raise ValueError(
                f"{param_name} is in subject_to, so it must be suggested as search_space declares "
                f"it, {self._declared[param_name]}; got {param_distribution}"
            )
        entropy = np.random.SeedSequence([self._seed, trial.number, *param_name.encode()])
        random = RandomSampler(int(entropy.generate_state(1)[0]))
        return random.sample_independent(study, trial, param_name, param_distribution)

    def _space_of(self, distributions: Distributions) -> Space:
        described = {n: parameter(d, self._descriptors.get(n)) for n, d in distributions.items()}
        return Space(described, self._subject_to)

    def _start(self, study: Study, search_space: Distributions) -> None:
        objectives, corner = _objectives(study), None
        if self._reference is not None:
            corner = objectives.as_losses({str(i): x for i, x in enumerate(self._reference)})
        self._space = self._space_of(search_space)
        self._proposer = Proposer(
            self._space,
            seed=self._seed,
            noisy=self._noisy,
            strategy=self._strategy,
            reference=corner,
        )
        self._for = study.study_name, search_space


def _objectives(study: Study) -> Objectives:
    """Named by their positions."""
    highest = [direction == StudyDirection.MAXIMIZE for direction in study.directions]
    return Objectives({str(i): "max" if up else "min" for i, up in enumerate(highest)})


def _neighbours(space: Space, history: History, row: Floats) -> int:
    """How many trials lie as good as on `row`."""
    gaps = np.abs(space.cube.to_unit(history.rows) - space.cube.to_unit(row))
    return int((gaps.max(axis=1) <= 1e-3).sum())


def _publish(study: Study, trial: FrozenTrial, claim: Params) -> None:
    """Optuna's samplers do this too, but it has no public way to.

    Without it, a worker sees another's point only once each value has been suggested.
    """
    with suppress(AttributeError):
        study._storage.set_trial_system_attr(trial._trial_id, CLAIM, claim)


def _history(
    study: Study, own: FrozenTrial, distributions: Distributions, space: Space
) -> tuple[History, Conditions | None]:
    """The other trials, and the conditions under which parameters exist, if not all always do."""
    others = [trial for trial in study.get_trials(deepcopy=False) if trial.number != own.number]
    complete = [trial for trial in others if trial.state == TrialState.COMPLETE]
    names = sorted({name for trial in complete for name in trial.constraints})
    anywhere, objectives = space.decode(space.cube.low), _objectives(study)
    found, given, trials = [], [], []
    for other in others:
        claim = other.system_attrs.get(CLAIM, {})
        outcome = _trial(other, names, objectives)
        # It has a choice that the space lacks, or a number that its log scale cannot hold.
        with suppress(ValueError):
            params = {name: claim[name] for name in claim.keys() & distributions.keys()} | {
                name: from_optuna(distributions[name], other.params[name])
                for name in other.params.keys() & distributions.keys()
            }
            row = space.encode(anywhere | params, anywhere=True)
            found.append(np.where([name in params for name in distributions], row, np.nan))
            given.append([name in other.params for name in distributions])
            trials.append(
                outcome.replace(outside=space.is_outside(np.where(given[-1], row, np.nan)))
            )
    rows = np.reshape(found, (-1, len(distributions)))
    suggested = np.reshape(given, rows.shape).astype(bool)
    finished = np.array([trial.state == "complete" for trial in trials], bool)
    conditions, lacking = None, np.isnan(rows)
    if not suggested[finished].all():
        conditions = Conditions.learned(space.cube, np.where(suggested, rows, np.nan)[finished])
        # An unused value that no rule accounts for stays as claimed, and proves to be of no effect.
        expected = conditions.pruned(conditions.filled(rows))
        rows = space.tidied(conditions.filled(np.where(suggested, rows, expected)))
        lacking &= ~np.isnan(expected)
    # A trial is placed once it has every parameter that it is going to have.
    placed = finished | ~lacking.any(axis=1)
    history = History.of(rows[placed], list(compress(trials, placed)), objectives)
    return history, conditions


def _trial(trial: FrozenTrial, constraint_names: list[str], objectives: Objectives) -> Trial:
    state = _STATES[trial.state]
    curve = tuple(value for _, value in sorted(trial.intermediate_values.items()))
    if state != "complete" or trial.values is None:
        diverged = state == "stopped" and not all(map(math.isfinite, curve))
        return Trial({}, "failed" if diverged else state, curve=curve)
    # To Optuna, a constraint that was not set is met.
    limits = tuple(trial.constraints.get(name, -math.inf) for name in constraint_names)
    values = trial.values
    if (stds := trial.user_attrs.get(STD)) is not None:
        if np.size(stds) != len(values):
            raise ValueError(
                f"trial {trial.number} needs one {STD!r} for each objective; got {stds}"
            )
        values = list(map(Measurement, values, np.ravel(stds)))
    fields = objectives.fields(dict(zip(objectives.names, values, strict=True)))
    if fields["state"] == "failed" or math.inf in limits:
        return Trial({}, "failed")
    return Trial({}, constraints=limits, curve=curve, **fields)
