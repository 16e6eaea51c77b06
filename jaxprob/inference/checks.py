"""Predictive checks: does a statistic of the data look like that of the model's simulations?"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xarray import DataTree

from jaxprob._arrays import ArrayLike, as_floats, require
from jaxprob._entry import entry
from jaxprob._record import Record
from jaxprob.inference._trees import one_site
from jaxprob.models.lifetimes import checked_times, product_limit

type Statistics = Mapping[str, Callable[..., Any]]

_PLAIN: Statistics = {
    "mean": np.nanmean,
    "sd": np.nanstd,
    "smallest": np.nanmin,
    "largest": np.nanmax,
}
_CENSORED: Statistics = {
    "failures": lambda times, failed: failed.sum(),
    "mean time": lambda times, failed: times.mean(),
    "sd of time": lambda times, failed: times.std(),
    "first tenth of time": lambda times, failed: np.quantile(times, 0.1),
}


class PredictiveCheck(Record):
    """The result of `check`. Each dict has one entry a statistic.

    Attributes:
        observed: Its value in the data.
        simulated: `(draws,)` its values in the simulations.
        p_value: The share of those above the observed value, with ties counting half.
        misfits: The statistics whose observed value is in an outer tail.
    """

    observed: dict[str, float]
    simulated: dict[str, NDArray[Any]]
    p_value: dict[str, float]
    misfits: tuple[str, ...]

    def __repr__(self) -> str:
        lines = []
        for name, value in self.observed.items():
            low, high = np.nanquantile(self.simulated[name], [0.025, 0.975], method="nearest")
            flag = ": the model does not reproduce this" * (name in self.misfits)
            lines.append(
                f"{name} is {value:.4g}; 95% of simulations give {low:.4g} to {high:.4g}{flag}"
            )
        return "\n".join(lines)


@entry
def check(
    simulations: DataTree,
    statistics: Statistics | None = None,
    *,
    site: str | None = None,
    level: float = 0.99,
    failed: ArrayLike | None = None,
    start: ArrayLike | None = None,
    limits: ArrayLike | None = None,
    seed: int = 0,
) -> PredictiveCheck:
    """Compare statistics of the data with those of the data sets from `simulate`.

    Simulations are given the data's gaps and, with `failed`, its censoring.

    Args:
        simulations: From `simulate`, before or after a fit.
        statistics: Functions of a NumPy array, or of `(times, failed)` for censored data, that
            return a number. By default, a few of location and spread.
        site: Which observed site to check, if there are several.
        level: A statistic outside the central interval with this probability is a misfit.
        failed: For lifetimes, true where the time is a failure and false where it is censored.
        start: For lifetimes with late entry, when each came under watch.
        limits: When each would have been censored. By default, that of a failed unit is drawn
            from the Kaplan-Meier estimate of the censoring times, up to the longest time seen.
        seed: For those draws.
    """
    observed = one_site(simulations, "observed_data", site)
    group = (
        "posterior_predictive"
        if "posterior_predictive" in simulations.children
        else "prior_predictive"
    )
    data = observed.to_numpy()
    copies = one_site(simulations, group, str(observed.name)).to_numpy().reshape(-1, *data.shape)
    if not 0 < level < 1:
        raise ValueError(f"level must be in (0, 1); got {level}")
    cases: list[tuple[NDArray[Any], ...]]
    if failed is None:
        gaps = np.isnan(data)
        cases = [(data,), *((np.where(gaps, np.nan, x) if gaps.any() else x,) for x in copies)]
    else:
        entry, times, events = checked_times(data, failed, start)
        ends = _limits(entry, times, events, limits, np.random.default_rng(seed), len(copies))
        cases = [(times, events), *zip(np.minimum(copies, ends), copies <= ends, strict=True)]
    statistics = statistics or (_PLAIN if failed is None else _CENSORED)
    actual, simulated, p_value = {}, {}, {}
    for name, statistic in statistics.items():
        with np.errstate(all="ignore"):  # A wide prior's simulations may overflow.
            values = np.array([statistic(*case) for case in cases], float)
        if values.ndim != 1 or np.isnan(values[0]) or np.isnan(values[1:]).all():
            raise ValueError(f"the statistic {name!r} must give one number for each data set")
        actual[name], simulated[name] = float(values[0]), values[1:]
        defined = values[1:][~np.isnan(values[1:])]
        p_value[name] = float(np.mean(defined > values[0]) + np.mean(defined == values[0]) / 2)
    misfits = tuple(name for name, p in p_value.items() if abs(2 * p - 1) > level)
    return PredictiveCheck(actual, simulated, p_value, misfits)


def _limits(
    start: NDArray[Any],
    stop: NDArray[Any],
    failed: NDArray[Any],
    known: ArrayLike | None,
    rng: np.random.Generator,
    count: int,
) -> NDArray[Any]:
    """When each unit would have been censored, in each of `count` simulations."""
    if known is not None:
        limits = np.asarray(as_floats(known, "limits"))
        if limits.shape not in ((), stop.shape):
            raise ValueError(f"limits must be a number or {stop.shape}; got {limits.shape}")
        require(limits >= stop * (1 - 1e-6), "limits must not be before the observed times")
        return limits
    if failed.all():
        return np.array(np.inf)
    times, hazards = product_limit(start, stop, ~failed)
    # Minus log survival, kept finite so that a unit which enters after it hits 0 has a future.
    cumulative = np.append(0, np.cumsum(-np.log1p(-np.minimum(hazards, 1 - 1e-12))))
    reached = cumulative[np.searchsorted(times, stop)] + rng.exponential(size=(count, len(stop)))
    drawn = np.append(times, stop.max())[np.searchsorted(cumulative[1:], reached)]
    return np.where(failed, drawn, stop)
