"""A whole study in one call."""

import logging
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from jaxprob._files import PathLike
from jaxprob._progress import progress
from jaxprob.bayesopt._linear import Linear
from jaxprob.bayesopt._objectives import Directions
from jaxprob.bayesopt._optimizer import Optimizer
from jaxprob.bayesopt._proposer import SpaceExhaustedError, Strategy
from jaxprob.bayesopt._space import Params, SearchSpace
from jaxprob.bayesopt._trials import Result
from jaxprob.bayesopt._warm_start import WarmStart

MISTAKES = (AttributeError, ImportError, KeyError, NameError, TypeError)
"""Before any trial has succeeded, these point to a bug rather than a bad region."""
MAX_OPENING_ERRORS = 15

_log = logging.getLogger("jaxprob.bayesopt")


def minimize(
    objective: Callable[[Params], Any],
    space: SearchSpace,
    budget: int = 50,
    seed: int = 0,
    *,
    maximize: bool = False,
    objectives: Directions | None = None,
    reference: Mapping[str, float] | None = None,
    subject_to: Sequence[Linear] = (),
    noisy: bool = False,
    strategy: Strategy = "auto",
    batch_size: int = 1,
    min_improvement: float | None = None,
    warm_start: WarmStart = (),
    path: PathLike | None = None,
    catch: tuple[type[Exception], ...] = (Exception,),
) -> Result:
    """Find the parameters with the lowest value of an expensive objective.

    Args:
        objective: Takes a dict of parameters. Returns a number, or `(number, constraints)` with a
            list of values that must not exceed zero. NaN, an infinity or None marks a failure. A
            generator yields intermediate values and may be stopped early; its result is what it
            returns, or else the last value it yielded.
        space: A dict of `Real`, `Integer` and `Categorical` by name, or a `Pool`.
        budget: The most evaluations. It counts those of a resumed study, not of a warm start.
        seed: See `Optimizer`.
        maximize: See `Optimizer`.
        objectives: Up to four by name, such as `{"cost": "min", "gain": "max"}`. The objective then
            returns a dict in place of the number, and the result holds the `pareto_front`.
        reference: See `Optimizer`.
        subject_to: `Linear` constraints on the parameters, which every suggestion satisfies.
        noisy: See `Optimizer`.
        strategy: See `Optimizer`.
        batch_size: Points are chosen this many at a time, and evaluated in turn.
        min_improvement: Stop once the expected improvement, in the objective's units, has been
            under this for five suggestions.
        warm_start: See `Optimizer`.
        path: Save here after every trial, and resume from here if the file exists.
        catch: Exceptions that are logged and count as a failed trial. One is still raised if it
            looks like a bug: no trial has succeeded, and it is a `NameError`, `TypeError` or the
            like, or the objective has raised 15 times or for the whole budget.

    Examples:
        >>> from jaxprob.bayesopt import Real
        >>> result = minimize(lambda p: (p["x"] - 2) ** 2, {"x": Real(-5, 5)}, budget=12)
        >>> round(result.best_params["x"], 2)
        2.0
    """
    if not callable(objective):
        raise TypeError(f"objective must be a function of a dict; got {objective!r}")
    if budget < 1 or batch_size < 1:
        raise ValueError(f"budget and batch_size must be at least 1; got {budget}, {batch_size}")
    optimizer = Optimizer(
        space,
        seed,
        maximize=maximize,
        objectives=objectives,
        reference=reference,
        subject_to=subject_to,
        noisy=noisy,
        strategy=strategy,
        warm_start=warm_start,
        path=path,
    )
    done = sum(not trial.warm and trial.state != "pending" for trial in optimizer.trials)
    reason = "budget"
    for number in progress(range(done, budget), "Trials"):
        if not optimizer.pending:
            if min_improvement is not None and optimizer.has_converged(min_improvement):
                reason = "converged"
                break
            try:
                optimizer.ask_batch(min(batch_size, budget - number))
            except SpaceExhaustedError:
                reason = "exhausted"
                break
        params = optimizer.pending[0]
        outcome = _evaluate(objective, params, optimizer, catch)
        if outcome is not None:
            optimizer.tell(params, *outcome)
        if outcome and isinstance(outcome[0], Exception):
            _raise_if_bug(outcome[0], optimizer, budget)
            _log.warning("Trial %d failed at %s: %r", number, params, outcome[0])
    return optimizer.result().replace(reason=reason)


def _evaluate(
    objective: Callable[[Params], Any],
    params: Params,
    optimizer: Optimizer,
    catch: tuple[type[Exception], ...],
) -> tuple[Any, ...] | None:
    """The arguments for `tell`, or None for a run that was stopped early."""
    try:
        outcome = objective(dict(params))
        if isinstance(outcome, Generator):
            with closing(outcome) as run:
                outcome = None
                try:
                    while not optimizer.report(params, outcome := next(run)):
                        pass
                    return None
                except StopIteration as end:
                    outcome = outcome if end.value is None else end.value
    except catch as error:
        return (error,)
    if isinstance(outcome, tuple) and (len(outcome) != 2 or _is_number(outcome[1])):
        raise ValueError(
            f"objective returned {outcome}. For several objectives, return a dict and pass "
            "objectives=. For constraints, return `value, [constraint, ...]`, with them in a list"
        )
    return outcome if isinstance(outcome, tuple) else (outcome,)


def _is_number(value: Any) -> bool:
    return value is not None and np.ndim(value) == 0


def _raise_if_bug(error: Exception, optimizer: Optimizer, budget: int) -> None:
    tried = [trial for trial in optimizer.trials if not trial.warm and trial.state != "pending"]
    hopeless = isinstance(error, MISTAKES) or len(tried) >= min(MAX_OPENING_ERRORS, budget)
    if hopeless and all(trial.error for trial in tried):
        # A saved study must not go on avoiding these points once the bug is fixed.
        for trial in tried:
            optimizer.discard(trial.params)
        raise error
