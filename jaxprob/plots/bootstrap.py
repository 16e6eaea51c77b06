"""Plots of bootstrap intervals for a statistic that is one number."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from jaxprob._arrays import as_floats
from jaxprob.bootstrap import Interval
from jaxprob.plots._bands import draw_rows
from jaxprob.plots._bins import even_bins
from jaxprob.plots._style import BLUE, ORANGE, legend_above, styled


def replicates(interval: Interval, *, ax: Axes | None = None) -> Axes:
    """Draw the statistic of each resample, with the estimate and its interval."""
    estimate, low, high = _figures(interval)
    ax, values = styled(ax), np.asarray(interval.replicates)
    ax.axvspan(
        low, high, color=ORANGE, alpha=0.2, lw=0, label=f"{interval.level * 100:g}% interval"
    )
    values = values[np.isfinite(values)]
    ax.hist(values, even_bins(values), color=BLUE, alpha=0.6, label="resamples")
    ax.axvline(estimate, color="black", linewidth=1, label="estimate")
    ax.set(xlabel="Statistic", ylabel="Resamples")
    return legend_above(ax)


def intervals(named: Mapping[str, Interval], *, ax: Axes | None = None) -> Axes:
    """Draw several intervals, one under another.

    Two that overlap may still differ: `bootstrap.difference` gives the paired answer.
    """
    ax = draw_rows(ax, named, *np.transpose([*map(_figures, named.values())]))
    ax.set_xlabel("Estimate and interval")
    return ax


def _figures(interval: Interval) -> list[float]:
    parts = interval.estimate, interval.low, interval.high
    return [float(as_floats(part, "the statistic", ndim=0)) for part in parts]
