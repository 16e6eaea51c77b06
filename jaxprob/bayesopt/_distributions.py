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


def parameter(distribution: Any, descriptors: Any = None) -> Parameter:
    """Choices are searched by their position, and very many whole numbers as reals."""
    if isinstance(distribution, CategoricalDistribution):
        return Categorical(range(len(distribution.choices)), descriptors=descriptors)
    low, high, log, step = distribution.low, distribution.high, distribution.log, distribution.step
    if isinstance(distribution, FloatDistribution):
        return Real(low, high, log, step)
    if max(abs(low), abs(high)) <= MAX_WHOLE:
        return Integer(low, high, log, step)
    return Real(float(low), float(high), log)


def from_optuna(distribution: Any, value: Any) -> Any:
    """The parameter's value for Optuna's."""
    is_choice = isinstance(distribution, CategoricalDistribution)
    return int(distribution.to_internal_repr(value)) if is_choice else value


def to_optuna(distribution: Any, value: Any) -> Any:
    """Optuna's value for the parameter's."""
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[value]
    if isinstance(distribution, IntDistribution):
        value = round(value)
        value -= (value - distribution.low) % distribution.step
    return min(max(value, distribution.low), distribution.high)


def _stepped(distribution: Any) -> bool:
    return bool(distribution.step != (1 if isinstance(distribution, IntDistribution) else None))
