"""The optimiser as an Optuna sampler. Needs the `optuna` extra."""

import logging
import math
import threading
import time
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from jaxprob._arrays import Floats
from jaxprob._entry import usual_settings
from jaxprob.bayesopt._conditions import Conditions
from jaxprob.bayesopt._distributions import from_optuna, parameter, spanning, to_optuna
from jaxprob.bayesopt._modeller import History
from jaxprob.bayesopt._parameters import Real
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
    other workers' running trials. Where one parameter decides whether others exist, it learns
    which, and a parameter is drawn at random only the first time that it appears.

    Args:
        seed: Workers may share one; sharing it lets them share one initial design. None
            picks one at random.
        noisy: Allow a point to be evaluated again.
        strategy: See `Optimizer`.
    """

    def __init__(
        self, seed: int | None = 0, *, noisy: bool = False, strategy: Strategy = "auto"
    ) -> None:
        if seed is None:
            seed = int(np.random.default_rng().integers(2**32))
        self._seed, self._noisy, self._strategy = seed, noisy, strategy
        self._for: tuple[str, Distributions] | None = None
        # Checks the arguments now, rather than in the second trial.
        self._proposer = self._new_proposer(Space({"x": Real(0, 1)}))

    def __reduce__(self) -> tuple[Any, ...]:
        # The fitted models are only a cache, and their float64 arrays would not survive pickling.
        return partial(Sampler, self._seed, noisy=self._noisy, strategy=self._strategy), ()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        """Every parameter that a complete trial has had, over its present range."""
        if len(study.directions) > 1:
            raise ValueError("this sampler handles one objective only")
        seen: dict[str, list[BaseDistribution]] = {}
        for other in study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
            for name, distribution in other.distributions.items():
                seen.setdefault(name, []).append(distribution)
        spans = {name: spanning(seen[name]) for name in sorted(seen)}
        return {name: span for name, span in spans.items() if not span.single()}

    @usual_settings()
    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        """Suggest all the parameters together."""
        if not search_space:
            return {}
        space = Space({name: parameter(d) for name, d in search_space.items()})
        read = partial(_history, study, trial, search_space, space)
        with _lock:
            if self._for != (study.study_name, search_space):
                self._for = study.study_name, search_space
                self._proposer = self._new_proposer(space)
            history, conditions = read()
            while True:
                try:
                    row, _gain = self._proposer.propose(history, trial.number, conditions)
                except SpaceExhaustedError:
                    _log.warning("Every point has been tried; repeating one at random")
                    return {}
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
            if not math.isnan(number)
        }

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
    anywhere = space.decode(space.cube.low)
    found, given, trials = [], [], []
    for other in others:
        claim = other.system_attrs.get(CLAIM, {})
        # It was enqueued outside the space, or the space has since narrowed.
        with suppress(ValueError):
            params = {name: claim[name] for name in claim.keys() & distributions.keys()} | {
                name: from_optuna(distributions[name], other.params[name])
                for name in other.params.keys() & distributions.keys()
            }
            row = space.encode(anywhere | params)
            found.append(np.where([name in params for name in distributions], row, np.nan))
            given.append([name in other.params for name in distributions])
            trials.append(_trial(other, names))
    rows = np.reshape(found, (-1, len(distributions)))
    suggested = np.reshape(given, rows.shape).astype(bool)
    finished = np.array([trial.state == "complete" for trial in trials], bool)
    conditions, lacking = None, np.isnan(rows)
    if not suggested[finished].all():
        conditions = Conditions(space.cube, np.where(suggested, rows, np.nan)[finished])
        # An unused value that no rule accounts for stays as claimed, and proves to be of no effect.
        expected = conditions.pruned(conditions.filled(rows))
        rows = conditions.filled(np.where(suggested, rows, expected))
        lacking &= ~np.isnan(expected)
    # A trial is placed once it has every parameter that it is going to have.
    placed = finished | ~lacking.any(axis=1)
    sign = -1 if study.direction == StudyDirection.MAXIMIZE else 1
    history = History.of(rows[placed], list(compress(trials, placed)), sign)
    return history, conditions


def _trial(trial: FrozenTrial, constraint_names: list[str]) -> Trial:
    state = _STATES[trial.state]
    curve = tuple(value for _, value in sorted(trial.intermediate_values.items()))
    if state != "complete" or trial.value is None:
        diverged = state == "stopped" and not all(map(math.isfinite, curve))
        return Trial({}, "failed" if diverged else state, curve=curve)
    # To Optuna, a constraint that was not set is met.
    limits = tuple(trial.constraints.get(name, -math.inf) for name in constraint_names)
    if math.isinf(trial.value) or math.inf in limits:
        return Trial({}, "failed")
    return Trial({}, state, trial.value, limits, curve)
