"""Plots of survival and cumulative incidence."""

from typing import TYPE_CHECKING

from matplotlib.axes import Axes

from jaxprob.plots._style import legend_above, legend_entry, styled

if TYPE_CHECKING:
    from jaxprob.survival import Forecast


def curves(forecast: "Forecast", unit: int = 0, *, ax: Axes | None = None) -> Axes:
    """Draw one unit's survival and, if causes compete, the incidence of each, with their bands."""
    ax, order = styled(ax), forecast.times.argsort()
    bands = [("survival", forecast.survival)]
    bands += forecast.incidence.items() if len(forecast.incidence) > 1 else ()
    for name, band in bands:
        estimate, low, high = (x[unit, order] for x in (band.estimate, band.low, band.high))
        (line,) = ax.plot(forecast.times[order], estimate, label=legend_entry(name))
        ax.fill_between(forecast.times[order], low, high, color=line.get_color(), alpha=0.2, lw=0)
    ax.set(xlabel="Time ahead", ylabel=f"Chance, with {100 * forecast.level:g}% band", ylim=(0, 1))
    return legend_above(ax)
