"""Plots of Bayesian checks and comparisons. ArviZ draws traces and densities from the same fits."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from xarray import DataTree

from jaxprob.inference import Comparison, Loo, PredictiveCheck
from jaxprob.plots._bands import draw_rows
from jaxprob.plots._bins import even_bins
from jaxprob.plots._style import BLUE, GREY, RED, legend_above, styled

_MOST_POINTS = 1500
_HIGHEST_K = 3.0


def elpd_differences(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw how far each model is behind the best, with a bar that reaches 0 if it ties."""
    margins = comparison.margin or {name: 2 * se for name, se in comparison.difference_se.items()}
    gaps, reach = (np.array(list(x.values())) for x in (comparison.difference, margins))
    gaps = np.where(np.isfinite(gaps), gaps, np.nan)
    reach = np.where(np.isfinite(reach), reach, abs(gaps))
    ax = draw_rows(ax, comparison.elpd, gaps, gaps - reach, gaps + reach)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.set_xlabel("elpd minus the best model's")
    return ax


def effects(fit: DataTree, site: str, *, level: float = 0.9, ax: Axes | None = None) -> Axes:
    """Draw the posterior median and interval of each element of a vector site."""
    draws = fit["posterior"].dataset[site].transpose("chain", "draw", ...)
    if draws.ndim != 3:
        raise ValueError(f"{site} must be a vector; its dimensions are {draws.dims[2:]}")
    figures = np.quantile(draws, [0.5, (1 - level) / 2, (1 + level) / 2], axis=(0, 1))
    ax = draw_rows(ax, map(str, draws[draws.dims[2]].to_numpy()), *figures)
    ax.set_xlabel(f"{site}, with {level * 100:g}% interval", parse_math=False)
    return ax


def pareto_k(loo: Loo, *, ax: Axes | None = None) -> Axes:
    """Draw each unit's Pareto k, cut off at 3. Of many units, the highest and a sample show."""
    ax, k = styled(ax), np.minimum(loo.pareto_k, _HIGHEST_K)
    sample = np.arange(0, len(k), -(-len(k) // _MOST_POINTS))
    units = np.union1d(sample, np.argsort(-k)[: _MOST_POINTS // 5])
    ax.scatter(units, k[units], s=12, linewidths=0, c=np.where(k[units] > loo.good_k, RED, BLUE))
    ax.axhline(loo.good_k, color=GREY, linestyle="--", linewidth=0.8)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.set(xlabel="Unit left out", ylabel="Pareto k")
    return ax


def predictive_check(check: PredictiveCheck, statistic: str, *, ax: Axes | None = None) -> Axes:
    """Draw the middle 99% of a statistic's simulated values, and the observed one."""
    ax, values = styled(ax), check.simulated[statistic]
    if len(values := values[np.isfinite(values)]):
        ax.hist(values, even_bins(values), color=BLUE, alpha=0.6, label="simulated")
    colour = RED if statistic in check.misfits else "black"
    ax.axvline(check.observed[statistic], color=colour, label="observed")
    ax.set_xlabel(statistic, parse_math=False)
    ax.set_ylabel("Data sets")
    return legend_above(ax)
