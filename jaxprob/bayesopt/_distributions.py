"""Optuna's distributions as the optimiser's parameters."""

from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from jaxprob.bayesopt._parameters import MAX_WHOLE, Categorical, Integer, Parameter, Real

_SETTLED = 3
"""A range that this many trials in a row have had is taken to be the present one."""


def spanning(seen: list[Any]) -> BaseDistribution:
    """The distribution to search, from those that a parameter has had, the latest last."""
    latest: Any = seen[-1]
    if isinstance(latest, CategoricalDistribution) or seen[-_SETTLED:].count(latest) == _SETTLED:
        return latest  # type: ignore[no-any-return]
    low, high = min(d.low for d in seen), max(d.high for d in seen)
    if _stepped(latest):  # The latest grid, lengthened by whole steps.
        low = latest.low - (latest.low - low) // latest.step * latest.step
        high = latest.high + (high - latest.high) // latest.step * latest.step
        if (low, high) == (latest.low, latest.high) or isinstance(latest, FloatDistribution):
            return latest  # type: ignore[no-any-return]
    return type(latest)(low, high, log=latest.log, step=latest.step)  # type: ignore[no-any-return]


def parameter(distribution: Any) -> Parameter:
    """Choices and steps are searched by their position, and very many whole numbers as reals."""
    if isinstance(distribution, CategoricalDistribution):
        return Categorical(range(len(distribution.choices)))
    low, high = (from_optuna(distribution, end) for end in (distribution.low, distribution.high))
    is_whole = distribution.step is not None and max(abs(low), abs(high)) <= MAX_WHOLE
    if is_whole:
        return Integer(low, high, distribution.log)
    return Real(float(low), float(high), distribution.log)


def from_optuna(distribution: Any, value: Any) -> Any:
    """The parameter's value for Optuna's."""
    if isinstance(distribution, CategoricalDistribution):
        return int(distribution.to_internal_repr(value))
    if _stepped(distribution):
        return round((value - distribution.low) / distribution.step)
    return value


def to_optuna(distribution: Any, value: Any) -> Any:
    """Optuna's value for the parameter's."""
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[value]
    if distribution.step is None:
        return value
    value = round(value)
    if _stepped(distribution):
        value = distribution.low + value * distribution.step
    return min(max(value, distribution.low), distribution.high)


def _stepped(distribution: Any) -> bool:
    return bool(distribution.step != (1 if isinstance(distribution, IntDistribution) else None))
