"""Plots of a comparison of models' predictions."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from jaxprob.plots._style import BLUE, GREY, RED, legend_entry, styled

if TYPE_CHECKING:
    from jaxprob.evaluation import Assessment

type Intervals = Mapping[str, tuple[float, float, float]]


def intervals(
    estimates: Intervals, label: str, *, zero: bool = False, ax: Axes | None = None
) -> Axes:
    """Draw a named row for each `(value, low, high)`, with `label` on the axis.

    With `zero`, a line marks no difference, and the intervals that cross it are grey.
    """
    ax = styled(ax, (5.5, 1 + 0.35 * len(estimates)))
    for row, (value, low, high) in enumerate(estimates.values()):
        colour = GREY if zero and not (low > 0 or high < 0) else BLUE
        ax.plot([low, high], [row, row], color=colour, linewidth=2.5, solid_capstyle="butt")
        ax.plot(value, row, "o", color=colour)
    if zero:
        ax.axvline(0, color="black", linewidth=0.8)
    names = [name if len(name) <= 32 else f"{name[:12]}…{name[-19:]}" for name in estimates]
    ax.set_yticks(range(len(names)), [legend_entry(name) for name in names])
    ax.set(ylim=(len(names) - 0.5, -0.5), xlabel=legend_entry(label))
    ax.locator_params(axis="x", nbins=5)
    return ax


def coverage(model: "Assessment", *, ax: Axes | None = None) -> Axes:
    """Draw how far the share found is from that promised, for each interval and quantile."""
    checks = [check for check in model.checks if check.promised is not None]
    gaps = {c.name: tuple(100 * (np.array(c.found) - (c.promised or 0))) for c in checks}
    return intervals(gaps, "Found minus promised, in points", zero=True, ax=ax)


def trend(model: "Assessment", *, ax: Axes | None = None) -> Axes:
    """Draw the mean error, with its interval, for bins of rows by their prediction."""
    ax, predicted = styled(ax), np.array(list(model.trend))
    value, low, high = np.array(list(model.trend.values())).T
    colours = np.where((low > 0) | (high < 0), RED, BLUE).tolist()
    ax.axhline(0, color="black", linewidth=0.8)
    ax.vlines(predicted, low, high, color=colours, linewidth=2.5, alpha=0.4)
    ax.scatter(predicted, value, c=colours, s=20, zorder=3)
    ax.set(xlabel="Prediction", ylabel="Outcome minus prediction")
    return ax
