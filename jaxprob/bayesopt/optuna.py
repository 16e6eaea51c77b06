"""The optimiser as an Optuna sampler. Needs the `optuna` extra."""

import logging
import math
import threading
import time
from functools import partial
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from jaxprob._arrays import Floats
from jaxprob.bayesopt._modeller import History
from jaxprob.bayesopt._parameters import Categorical, Integer, Parameter, Real
from jaxprob.bayesopt._proposer import Proposer, SpaceExhaustedError, Strategy
from jaxprob.bayesopt._space import Params, Space
from jaxprob.bayesopt._trials import State, Trial

__all__ = ["Sampler"]

CLAIM = "jaxprob:claim"
"""Under this key a running trial tells other workers its point, before it suggests each value."""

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

    It learns from failed and pruned trials and from `trial.set_constraint`, and keeps away from
    other workers' running trials. Parameters that only some trials have are drawn at random.

    Args:
        seed: Workers may share one; sharing it lets them share one initial design.
        noisy: Allow a point to be evaluated again.
        strategy: See `Optimizer`.
    """

    def __init__(self, seed: int = 0, *, noisy: bool = False, strategy: Strategy = "auto") -> None:
        self._seed, self._noisy, self._strategy = seed, noisy, strategy
        self._for: tuple[str, Distributions] | None = None
        # Checks the arguments now, rather than in the second trial.
        self._proposer = self._new_proposer(Space({"x": Real(0, 1)}))

    def __reduce__(self) -> tuple[Any, ...]:
        # The fitted models are only a cache, and their float64 arrays would not survive pickling.
        return partial(Sampler, self._seed, noisy=self._noisy, strategy=self._strategy), ()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        """The parameters that every complete trial has had, with the same range."""
        if len(study.directions) > 1:
            raise ValueError("this sampler handles one objective only")
        trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        return {
            name: distribution
            for name, distribution in sorted(trials[0].distributions.items() if trials else ())
            if not distribution.single()
            and all(other.distributions.get(name) == distribution for other in trials)
        }

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        """Suggest all the shared parameters together."""
        if not search_space:
            return {}
        space = Space({name: _parameter(d) for name, d in search_space.items()})
        with _lock:
            if self._for != (study.study_name, search_space):
                self._for = study.study_name, search_space
                self._proposer = self._new_proposer(space)
            history = _history(study, trial, search_space, space)
            while True:
                try:
                    row, _gain = self._proposer.propose(history, trial.number)
                except SpaceExhaustedError:
                    _log.warning("Every point has been tried; repeating one at random")
                    return {}
                claim = space.decode(row)
                study._storage.set_trial_system_attr(trial._trial_id, CLAIM, claim)
                # Two workers may choose at the same moment. At least one sees the other's claim.
                known, history = history, _history(study, trial, search_space, space)
                if _neighbours(space, history, row) <= _neighbours(space, known, row):
                    break
                # If both did, they must not choose in step again.
                time.sleep(np.random.default_rng().uniform(0, 0.1))
                history = _history(study, trial, search_space, space)
        return {name: _to_optuna(search_space[name], value) for name, value in claim.items()}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """Draw at random, differently in each trial even when workers share a seed."""
        entropy = np.random.SeedSequence([self._seed, trial.number, *param_name.encode()])
        random = RandomSampler(int(entropy.generate_state(1)[0]))
        return random.sample_independent(study, trial, param_name, param_distribution)

    def _new_proposer(self, space: Space) -> Proposer:
        return Proposer(space, seed=self._seed, noisy=self._noisy, strategy=self._strategy)


def _neighbours(space: Space, history: History, row: Floats) -> int:
    """How many trials lie as good as on `row`."""
    gaps = np.abs(space.cube.to_unit(history.rows) - space.cube.to_unit(row))
    return int((gaps.max(axis=1) <= 1e-3).sum())


def _parameter(distribution: BaseDistribution) -> Parameter:
    """Choices and steps are searched by their position."""
    match distribution:
        case CategoricalDistribution(choices=choices):
            return Categorical(range(len(choices)))
        case FloatDistribution(step=None):
            return Real(distribution.low, distribution.high, distribution.log)
        case IntDistribution(step=1):
            return Integer(distribution.low, distribution.high, distribution.log)
    return Integer(0, _from_optuna(distribution, distribution.high))  # type: ignore[attr-defined]


def _from_optuna(distribution: Any, value: Any) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return int(distribution.to_internal_repr(value))
    return (
        round((value - distribution.low) / distribution.step) if _stepped(distribution) else value
    )


def _to_optuna(distribution: Any, value: Any) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[value]
    if _stepped(distribution):
        return min(distribution.low + value * distribution.step, distribution.high)
    return value


def _stepped(distribution: FloatDistribution | IntDistribution) -> bool:
    return distribution.step != (1 if isinstance(distribution, IntDistribution) else None)


def _history(study: Study, own: FrozenTrial, distributions: Distributions, space: Space) -> History:
    others = [trial for trial in study.get_trials(deepcopy=False) if trial.number != own.number]
    complete = [trial for trial in others if trial.state == TrialState.COMPLETE]
    names = sorted({name for trial in complete for name in trial.constraints})
    rows, trials = [], []
    for other in others:
        params: Params = other.system_attrs.get(CLAIM, {}) | {
            name: _from_optuna(distributions[name], value)
            for name, value in other.params.items()
            if other.distributions[name] == distributions.get(name)
        }
        try:
            rows.append(space.encode({name: params.get(name) for name in distributions}))
        except ValueError:
            continue  # It has not chosen its point yet, or was enqueued outside the space.
        trials.append(_trial(other, names))
    sign = -1 if study.direction == StudyDirection.MAXIMIZE else 1
    return History.of(np.reshape(rows, (-1, len(distributions))), trials, sign)


def _trial(trial: FrozenTrial, constraint_names: list[str]) -> Trial:
    state = _STATES[trial.state]
    curve = tuple(value for _, value in sorted(trial.intermediate_values.items()))
    if state != "complete" or trial.value is None:
        diverged = state == "stopped" and not all(map(math.isfinite, curve))
        return Trial({}, "failed" if diverged else state, curve=curve)
    limits = tuple(trial.constraints.get(name, math.nan) for name in constraint_names)
    if any(map(math.isinf, (trial.value, *limits))):
        return Trial({}, "failed")
    return Trial({}, state, trial.value, limits, curve)
