"""Intervals, along a curve or one under another."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from jaxprob._arrays import AnyArray, ArrayLike, as_floats
from jaxprob._prediction import RealPrediction
from jaxprob.plots._style import BLUE, ORANGE, PALE_BLUE, legend_above, styled


def reach(variance: AnyArray, level: float) -> AnyArray:
    """Half the width of a normal interval."""
    return np.asarray(ndtri((1 + level) / 2) * np.sqrt(variance))


def uncertainty_bands(
    x: ArrayLike,
    prediction: RealPrediction,
    *,
    data: tuple[ArrayLike, ArrayLike] | None = None,
    level: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean against one input, in a band for the function and one for a new observation.

    `prediction` may come from any regressor. `data` is the inputs and targets to show as dots.
    """
    mean = prediction.mean
    position = np.ravel(as_floats(x, "x"))
    if position.shape != mean.shape:
        raise ValueError(f"x must have one value for each of {len(mean)} rows")
    columns = np.array(
        [position, mean, reach(prediction.epistemic, level), *prediction.interval(level)]
    )
    at, centre, inner, low, high = columns[:, np.argsort(position)]
    ax, share = styled(ax), f"{level * 100:g}%"
    ax.plot(at, centre, color=BLUE, label="mean")
    ax.fill_between(
        at, low, high, color=ORANGE, alpha=0.25, lw=0, label=f"new observation, {share}"
    )
    ax.fill_between(
        at, centre - inner, centre + inner, color=PALE_BLUE, lw=0, label="epistemic part"
    )
    if data is not None:
        inputs, targets = (np.ravel(as_floats(column, "data")) for column in data)
        ax.plot(inputs, targets, ".", color="black", markersize=3, alpha=0.6)
    ax.set(xlabel="Input", ylabel="Target")
    return legend_above(ax)


def draw_rows(
    ax: Axes | None, names: Iterable[str], centre: AnyArray, low: AnyArray, high: AnyArray
) -> Axes:
    """Draw named estimates with their intervals, from the top down."""
    ax, places = styled(ax, (5.5, 0.9 + 0.3 * len(centre))), -np.arange(len(centre))
    ax.hlines(places, low, high, color=BLUE)
    ax.plot(centre, places, "o", color=BLUE)
    labels = [name if len(name) <= 30 else f"{name[:29]}…" for name in names]
    ax.set_yticks(places, labels, parse_math=False)
    ax.set_ylim(places[-1] - 0.6, 0.6)
    return ax
