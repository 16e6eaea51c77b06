"""Plots of conformal intervals and of their coverage."""

import numpy as np
from matplotlib.axes import Axes

from jaxprob._arrays import ArrayLike, as_floats, require_finite, same_shape
from jaxprob.conformal import Coverage, StreamStep, coverage_band
from jaxprob.plots._bins import even_bins
from jaxprob.plots._style import BLUE, GREY, RED, legend_above, legend_entry, styled


def intervals(
    x: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    targets: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw `(m,)` bounds as a band along `x`, and any targets, with the missed ones marked.

    An infinite bound reaches the edge of the plot.
    """
    given = {"x": x, "lower": lower, "upper": upper, "targets": targets}
    columns = {
        name: np.asarray(as_floats(values, name, ndim=1))
        for name, values in given.items()
        if values is not None
    }
    same_shape(**columns)
    at, low, high, *truth = np.stack(list(columns.values()))[:, np.argsort(columns["x"])]
    ax = styled(ax)
    heights = np.concatenate([low, high, *truth])
    finite = heights[np.isfinite(heights)]
    bottom, top = (finite.min(), finite.max()) if len(finite) else (0, 0)
    margin = 0.05 * (top - bottom) or 1
    limits = bottom - margin, top + margin
    band = np.clip(low, *limits), np.clip(high, *limits)
    ax.fill_between(at, *band, color=BLUE, alpha=0.25, linewidth=0, label="interval")
    for y in truth:
        hit = (low <= y) & (y <= high)
        ax.scatter(
            at[hit], y[hit], s=6, color=GREY, linewidth=0, label=f"covered ({hit.mean():.1%})"
        )
        ax.scatter(at[~hit], y[~hit], s=14, color=RED, marker="x", linewidth=0.8, label="missed")
    ax.set(ylim=limits, xlabel="x", ylabel="Target")
    return legend_above(ax)


def coverage(
    observed: Coverage,
    alpha: float = 0.1,
    *,
    num_calibration: int | None = None,
    xlabel: str = "Group",
    ax: Axes | None = None,
) -> Axes:
    """Draw a coverage, or one for each group, with its interval, against the target.

    Args:
        observed: For one alpha, such as a report's `coverage`, `by_group` or `by_size`. Groups
            with no points are left out.
        alpha: The miscoverage rate that was asked for.
        num_calibration: How many points calibrated each threshold. Shades the 95% range of a
            correct method's observed coverage, from `coverage_band`.
        xlabel: What the groups are.
        ax: Where to draw.
    """
    names = ("all",) if observed.groups is None else observed.groups
    if np.size(observed.rate) != len(names):
        raise ValueError(f"plot one alpha at a time; got rates of shape {np.shape(observed.rate)}")
    seen = np.flatnonzero(observed.count)
    fields = observed.rate, observed.low, observed.high, observed.count
    rate, low, high, count = (np.ravel(field)[seen] for field in fields)
    places, ax = np.arange(len(seen)), styled(ax)
    if num_calibration is not None:
        floor, ceiling = np.transpose([coverage_band(num_calibration, n, alpha) for n in count])
        ax.bar(places, ceiling - floor, 0.6, floor, color=GREY, alpha=0.2, label="sampling band")
        ax.use_sticky_edges = False
    ax.axhline(1 - alpha, color=GREY, linestyle="--", linewidth=1, label="target")
    ax.vlines(places, low, high, color=BLUE)
    ax.plot(places, rate, "o", color=BLUE, markersize=5, label="observed")
    shown = places[:: max(1, len(places) // 10)]
    labels = [f"{names[seen[place]]}\nn={count[place]}" for place in shown]
    ax.set_xticks(shown, labels, parse_math=False, fontsize="small")
    ax.set(xlim=(-0.6, len(places) - 0.4), xlabel=xlabel, ylabel="Coverage")
    return legend_above(ax)


def coverage_histogram(
    rates: ArrayLike, alpha: float = 0.1, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the `(replicates,)` coverages of an experiment. Call again to add another method."""
    values = np.asarray(as_floats(rates, "rates", ndim=1))
    require_finite(values, "rates")
    ax = styled(ax)
    if not ax.has_data():
        ax.axvline(1 - alpha, color=GREY, linestyle="--", linewidth=1, label="target")
    summary = legend_entry(label, f"mean {values.mean():.3f}")
    ax.hist(values, even_bins(values), density=True, alpha=0.55, label=summary)
    ax.set(xlabel="Coverage", ylabel="Density")
    ax.legend(frameon=False, fontsize="small", loc="upper left")
    return ax


def set_sizes(by_size: Coverage, *, ax: Axes | None = None) -> Axes:
    """Draw the share of sets of each size, from a report's `by_size`. Empty sets are red."""
    counts = np.trim_zeros(np.asarray(as_floats(by_size.count, "by_size.count", ndim=1)), "b")
    ax = styled(ax)
    colours = [RED] + [BLUE] * (len(counts) - 1)
    ax.bar(np.arange(len(counts)), counts / counts.sum(), color=colours)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="Labels in the set", ylabel="Share of sets")
    return ax


def rolling_coverage(
    covered: StreamStep | ArrayLike,
    alpha: float = 0.1,
    *,
    window: int = 500,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw coverage over the last `window` observed steps. Call again to add another method.

    `covered` is `(time,)` booleans, or the steps that `run_stream` returns.
    """
    if isinstance(covered, StreamStep):
        covered = np.where(covered.observed, covered.covered, np.nan)
    hits = np.asarray(as_floats(covered, "covered", ndim=1))
    times = np.flatnonzero(~np.isnan(hits))
    if not 1 <= window <= len(times):
        raise ValueError(f"window must be from 1 to the {len(times)} observed steps; got {window}")
    totals = np.concatenate([[0], np.cumsum(hits[times])])
    ax = styled(ax)
    ax.plot(
        times[window - 1 :],
        (totals[window:] - totals[:-window]) / window,
        label=legend_entry(label),
    )
    ax.axhline(1 - alpha, color=GREY, linestyle="--", linewidth=1)
    ax.set(xlabel="Step", ylabel=f"Coverage over {window} steps")
    return legend_above(ax) if label else ax
