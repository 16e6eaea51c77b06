"""Plots of a fleet's plan and of the checks behind it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from jaxprob._arrays import Floats
from jaxprob.fleet import Review
from jaxprob.fleet.evaluation.checks import Replays, gaps
from jaxprob.plots._style import BLUE, GREEN, GREY, RED, legend_above, styled


def history(review: Review, asset: str, *, ax: Axes | None = None) -> Axes:
    """One asset's damage index, the filter's estimate of it, and its failures and services."""
    ax, recent = styled(ax), review.recent
    if (row := review.data.assets["asset"].index_of(asset)) is None:
        raise ValueError(f"there is no asset {asset!r}")
    times, modes = _time_axis(ax, review, recent.ends), review.model.monitor.modes
    if modes:
        # Of several ways to wear, the one that has gone furthest.
        mode = int(np.argmax(recent.damage[-1, row] / [m.chain.heights[-1] for m in modes]))
        reading, damage = recent.reading[:, row, mode], recent.damage[:, row, mode]
        ax.plot(times, reading, ".", color=GREY, markersize=2.5, label="readings")
        ax.plot(times, damage, color=BLUE, label="estimated wear")
    failed, renewed = recent.failed[:, row], recent.renewed[:, row]
    for name, colour, when in (("failure", RED, failed), ("service", GREEN, renewed & ~failed)):
        if when.any():
            ax.vlines(times[when], 0, 1, colour, label=name, transform=ax.get_xaxis_transform())
    ax.set_ylabel("Damage index (noise is 1)")
    return legend_above(ax)


def cost_curve(review: Review, *, ax: Axes | None = None) -> Axes:
    """Expected long-run cost, against servicing nothing now, as more assets are serviced."""
    ax, plan = styled(ax), review.plan.filter(down=False)
    chosen = int((plan["action"] == "service").sum())
    savings = plan.filter(plan["action"] != "inspect")["expected_saving"].head(2 * chosen + 6)
    cost = -np.cumsum([0, *savings])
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
    ax, periods = styled(ax), len(replays.observed)
    width = max(1, periods // 24)
    starts = np.arange(periods % width, periods, width)
    seen, drawn = (np.add.reduceat(counts, starts, axis=-1) for counts in replays[1:])
    times = _time_axis(ax, review, replays.ends[starts + width // 2])
    low, high = np.quantile(drawn, [0.05, 0.95], axis=0)
    ax.fill_between(times, low, high, alpha=0.2, linewidth=0, label="model, 90% range")
    ax.plot(times, seen, "o-", color="black", markersize=3, linewidth=1, label="observed")
    span = review.data.config.clock.say_length(width * review.data.config.horizon)
    ax.set(ylabel=f"Failures in each {span}", ylim=(0, 1.1 * max(high.max(), seen.max(), 1)))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    return legend_above(ax)


def failure_gaps(review: Review, replays: Replays, *, ax: Axes | None = None) -> Axes:
    """The share of gaps between the fleet's failures that are longer than each length."""
    ax, config = styled(ax), review.data.config
    lengths = np.unique(np.linspace(0, 1.3 * gaps(replays.observed).max(initial=1) + 1, 60).round())

    def longer(counts: Floats) -> Floats:
        between = gaps(counts)
        return np.array((between[:, None] > lengths).sum(0) / max(len(between), 1))

    low, high = np.quantile([*map(longer, replays.simulated)], [0.05, 0.95], axis=0)
    x = lengths * config.horizon / config.clock.unit
    ax.fill_between(x, low, high, alpha=0.2, linewidth=0, label="model, 90% range")
    ax.plot(x, longer(replays.observed), color="black", linewidth=1, label="observed")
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
