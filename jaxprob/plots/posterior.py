"""Plots of Bayesian checks and comparisons. ArviZ draws traces and densities from the same fits."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxprob.inference import Comparison, Loo, PredictiveCheck
from jaxprob.plots._style import BLUE, GREY, RED, styled

_MOST_POINTS = 1500
_HIGHEST_K = 3.0


def elpd_differences(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw how far each model is behind the best, with two standard errors either way."""
    ax, places = styled(ax), -np.arange(len(comparison.elpd))
    gaps, errors = (
        np.array(list(x.values())) for x in (comparison.difference, comparison.difference_se)
    )
    shown = np.isfinite(gaps) & np.isfinite(errors)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.errorbar(gaps[shown], places[shown], xerr=2 * errors[shown], fmt="o", color=BLUE, capsize=3)
    names = [name if len(name) <= 30 else f"{name[:29]}…" for name in comparison.elpd]
    ax.set_yticks(places, names, parse_math=False)
    ax.set(xlabel="elpd minus the best model's", ylim=(places[-1] - 0.6, 0.6))
    return ax


def pareto_k(loo: Loo, *, ax: Axes | None = None) -> Axes:
    """Draw each unit's Pareto k, cut off at 3. Of many units, the highest and a sample show."""
    ax, k = styled(ax), np.minimum(loo.pareto_k, _HIGHEST_K)
    sample = np.arange(0, len(k), -(-len(k) // _MOST_POINTS))
    units = np.union1d(sample, np.argsort(-k)[: _MOST_POINTS // 5])
    ax.scatter(units, k[units], s=12, linewidths=0, c=np.where(k[units] > loo.good_k, RED, BLUE))
    ax.axhline(loo.good_k, color=GREY, linestyle="--", linewidth=0.8)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.set(xlabel="unit left out", ylabel="Pareto k")
    return ax


def predictive_check(check: PredictiveCheck, statistic: str, *, ax: Axes | None = None) -> Axes:
    """Draw the middle 99% of a statistic's simulated values, and the observed one."""
    ax, values = styled(ax), check.simulated[statistic]
    if len(values := values[np.isfinite(values)]):
        low, high = np.quantile(values, [0.005, 0.995])
        edges = np.histogram_bin_edges(values, 30, (low, high))
        if 0 <= high - low < 1e6 and (values == values.round()).all():  # Equal shares of integers.
            width = (high - low) // 30 + 1
            edges = np.arange(np.floor(low), high + width + 1, width) - 0.5
        ax.hist(values, edges.tolist(), color=BLUE, alpha=0.6, label="simulated")
    colour = RED if statistic in check.misfits else "black"
    ax.axvline(check.observed[statistic], color=colour, label="observed")
    ax.set_xlabel(statistic, parse_math=False)
    ax.set_ylabel("data sets")
    ax.legend(frameon=False)
    return ax
