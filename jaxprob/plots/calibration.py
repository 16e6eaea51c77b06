"""Plots of calibration."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter
from matplotlib.typing import ColorType

from jaxprob.calibration import ReliabilityCurve
from jaxprob.plots._style import GREY, legend_above, legend_entry, styled

_DIAGONAL = "perfect calibration"
_BAR_HEIGHT = 0.1


def reliability_diagram(
    curve: ReliabilityCurve,
    *,
    ax: Axes | None = None,
    label: str | None = None,
    log: bool = False,
    counts: bool = True,
) -> Axes:
    """Draw observed frequency against forecast probability, with each bin's band and count.

    Call it again on the same Axes to compare models.

    Args:
        curve: From `calibration.reliability_curve`.
        ax: Where to draw. By default, a new figure.
        label: The model's name. The legend adds its ECE, and the ECE that chance alone would give.
        log: Use logarithmic axes, for rare events; give the curve edges such as
            `[0, 1e-3, 1e-2, 0.1, 1]`. A bin with no events is then a triangle on the lower edge.
        counts: Show the rows in each bin as bars along the bottom, for the first curve drawn.
    """
    ax = styled(ax, (4.6, 4.8))
    first = not any(line.get_gid() == _DIAGONAL for line in ax.lines)
    filled = np.asarray(curve.counts) > 0
    points = np.array([curve.mean_probs, curve.frequencies, curve.low, curve.high])[:, filled]

    start, end = -0.02, 1.02
    if log:
        shown = points[[0, 1, 3]]
        start, end = shown[shown > 0].min() / 4, min(shown.max() * 2, 1.2)
        ax.set(xscale="log", yscale="log")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    if not first:
        start, end = min(start, ax.get_xlim()[0]), max(end, ax.get_xlim()[1])
    ax.set(xlim=(start, end), ylim=(start, end))
    if first:
        ax.plot([1e-30, 1], [1e-30, 1], "--", color=GREY, linewidth=0.9, gid=_DIAGONAL)
        ax.set_box_aspect(1)
        ax.set_xlabel("Confidence in the top label" if curve.top_label else "Forecast probability")
        observed = "Accuracy" if curve.top_label else "Observed frequency"
        ax.set_ylabel(f"{observed}, with {curve.level * 100:g}% interval")

    on_scale = (points[:2] > start).all(axis=0)
    x, y, low, high = points.clip(min=1e-30)
    summary = f"ECE {curve.ece:.2g} (by chance {curve.noise_floor:.2g})"
    (line,) = ax.plot(x[on_scale], y[on_scale], "o-", markersize=4.5, linewidth=1.2, zorder=3)
    line.set_label(legend_entry(label, summary))
    colour = line.get_color()
    ax.vlines(x, low, high, color=colour, linewidth=2.5, alpha=0.35, zorder=2)
    # An unclipped line with no points would stretch the layout to the figure's corner.
    if len(below := x[~on_scale].clip(min=start)):
        edge = ax.get_xaxis_transform()
        ax.plot(below, 0 * below, "v", color=colour, transform=edge, clip_on=False)
    if counts and first:
        _draw_counts(ax, curve, colour)
    return legend_above(ax, columns=1)


def _draw_counts(ax: Axes, curve: ReliabilityCurve, colour: ColorType) -> None:
    counts, edges = np.asarray(curve.counts), np.clip(curve.edges, *ax.get_xlim())
    heights = _BAR_HEIGHT * counts / counts.max()
    bars = ax.bar(edges[:-1], heights, np.diff(edges), align="edge", color=colour, alpha=0.18)
    for bar in bars:
        bar.set(transform=ax.get_xaxis_transform(), edgecolor="white")
    across = (ax.transScale + ax.transLimits).transform(np.stack([edges, edges], axis=1))[:, 0]
    short = EngFormatter(sep="")
    for left, right, height, count in zip(across[:-1], across[1:], heights, counts, strict=True):
        if count and right - left > 0.055:
            text = str(count) if count < 1000 else short(float(f"{count:.2g}"))
            where = (left + right) / 2, height + 0.012
            ax.text(*where, text, transform=ax.transAxes, ha="center", size=6.5, color=GREY)
