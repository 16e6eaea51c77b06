"""Plots of a fleet's plan and of the checks behind it."""

import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from jaxprob._arrays import Floats
from jaxprob.fleet import Review, curves
from jaxprob.fleet.evaluation.checks import Replays
from jaxprob.plots._style import BLUE, GREEN, GREY, RED, legend_above, styled


def history(review: Review, asset: str, *, ax: Axes | None = None) -> Axes:
    """One asset's damage index, the filter's estimate of it, and its failures and services."""
    ax, recent = styled(ax), review.recent
    if (row := review.data.assets["asset"].index_of(asset)) is None:
        raise ValueError(f"there is no asset {asset!r}")
    times = _time_axis(ax, review, recent.ends)
    if review.model.monitor.modes:
        reading, damage = recent.wear.values[:, row, curves.furthest_wear(review)[row]].T
        ax.plot(times, reading, ".", color=GREY, markersize=2.5, label="readings")
        ax.plot(times, damage, color=BLUE, label="estimated wear")
    shown = pl.col("time").is_between(recent.ends[0], recent.ends[-1])
    for name, colour in (("failure", RED), ("service", GREEN)):
        if len(when := review.data.events.filter(shown, asset=row, event=name)["time"]):
            at = _time_axis(ax, review, when.to_numpy())
            ax.vlines(at, 0, 1, colour, label=name, transform=ax.get_xaxis_transform())
    ax.set_ylabel("Damage index (noise is 1)")
    return legend_above(ax)


def cost_curve(review: Review, *, ax: Axes | None = None) -> Axes:
    """Expected long-run cost, against servicing nothing now, as more assets are serviced."""
    ax, (cost, chosen) = styled(ax), curves.cost_by_services(review.plan)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(cost, "o-", markersize=3.5)
    ax.plot(chosen, cost[chosen], "o", color=RED, markersize=8)
    where, side = (chosen, cost[chosen]), "center" if chosen else "left"
    ax.annotate("this plan", where, (0, 14), textcoords="offset points", color=RED, ha=side)
    ax.set(xlabel="Assets serviced now, most worthwhile first", ylabel="Change in expected cost")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    return ax


def failure_counts(review: Review, replays: Replays, *, ax: Axes | None = None) -> Axes:
    """Failures over time, beside the range that the fitted model gives."""
    ax = styled(ax)
    (middles, seen, low, high), span = curves.failure_counts(replays, review.data.config)
    times = _time_axis(ax, review, middles)
    ax.fill_between(times, low, high, alpha=0.2, linewidth=0, label="model, 90% range")
    ax.plot(times, seen, "o-", color="black", markersize=3, linewidth=1, label="observed")
    ax.set(ylabel=f"Failures in each {span}", ylim=(0, 1.1 * max(high.max(), seen.max(), 1)))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    return legend_above(ax)


def failure_gaps(review: Review, replays: Replays, *, ax: Axes | None = None) -> Axes:
    """The share of gaps between the fleet's failures that are longer than each length."""
    ax, config = styled(ax), review.data.config
    x, observed, low, high = curves.failure_gaps(replays, config)
    ax.fill_between(x, low, high, alpha=0.2, linewidth=0, label="model, 90% range")
    ax.plot(x, observed, color="black", linewidth=1, label="observed")
    unit = "Days" if config.calendar else "Time"
    ax.set(
        xlabel=f"{unit} from one failure in the fleet to the next", ylabel="Share that are longer"
    )
    return legend_above(ax)


def _time_axis(ax: Axes, review: Review, times: Floats) -> Floats:
    if not review.data.config.calendar:
        return times
    ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))  # type: ignore[no-untyped-call]
    return times.astype("datetime64[s]")
