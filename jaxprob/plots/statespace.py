"""Plots of the hidden state behind one series."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from jaxprob._arrays import ArrayLike, Floats, as_floats, same_shape
from jaxprob.plots._bands import reach
from jaxprob.plots._style import BLUE, legend_above, styled

if TYPE_CHECKING:
    from jaxprob.statespace.kalman import Parts


def regimes(readings: ArrayLike, probs: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw `(time,)` readings over the `(time, states)` probabilities of an HMM's states.

    At each step, a state's colour fills its share of the height.
    """
    values = _series(readings, "readings")
    shares = np.asarray(as_floats(probs, "probs", ndim=2))
    same_shape(readings=values, probs=shares[:, 0])
    ax, steps = styled(ax), np.arange(len(values))
    names = [f"state {state}" for state in range(shares.shape[1])]
    height = ax.get_xaxis_transform()
    ax.stackplot(steps, shares.T, labels=names, step="mid", alpha=0.3, lw=0, transform=height)
    ax.use_sticky_edges = False
    ax.ignore_existing_data_limits = True
    ax.plot(steps, values, ".", color="black", markersize=3)
    ax.set(xlabel="Step", ylabel="Reading", xlim=(0, max(len(values) - 1, 1)))
    ax.autoscale(axis="y")
    return legend_above(ax)


def track(
    readings: ArrayLike,
    means: ArrayLike,
    variances: ArrayLike,
    *,
    level: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """Draw `(time,)` readings, and the mean and variance of one continuous state as a band."""
    values, centre = _series(readings, "readings"), _series(means, "means")
    margin = reach(_series(variances, "variances"), level)
    same_shape(readings=values, means=centre, variances=margin)
    ax, steps = styled(ax), np.arange(len(values))
    ax.plot(steps, values, ".", color="black", markersize=3, alpha=0.6, label="readings")
    ax.plot(steps, centre, color=BLUE, label="state")
    band = centre - margin, centre + margin
    ax.fill_between(steps, *band, color=BLUE, alpha=0.25, lw=0, label=f"{level * 100:g}% interval")
    ax.set(xlabel="Step", ylabel="Reading")
    return legend_above(ax)


def parts(found: "Parts", *, level: float = 0.9, axes: Sequence[Axes] | None = None) -> list[Axes]:
    """Draw one series' level, slope, seasons and noise, each with its band.

    Args:
        found: From `FittedStructural.parts`.
        level: Of the bands.
        axes: One for each part. By default, a new figure with one above another.
    """
    if axes is None:
        import matplotlib.pyplot as plt

        size = 7, 0.5 + 1.3 * len(found.means)
        axes = plt.subplots(len(found.means), sharex=True, figsize=size, layout="constrained")[1]
    for ax, (name, means) in zip(axes, found.means.items(), strict=True):
        centre, margin = _series(means, name), reach(_series(found.variances[name], name), level)
        styled(ax).plot(centre, color=BLUE, linewidth=0.9)
        steps = np.arange(len(centre))
        ax.fill_between(steps, centre - margin, centre + margin, color=BLUE, alpha=0.25, lw=0)
        ax.set_ylabel(name)
    axes[-1].set_xlabel(f"Step, with {level * 100:g}% intervals")
    return list(axes)


def _series(values: ArrayLike, name: str) -> Floats:
    """One value for each step, allowing for the axes of a single feature or state."""
    array = np.asarray(as_floats(values, name, ndim=(1, 2, 3)))
    if array.size != len(array):
        raise ValueError(f"{name} must be one series of one value; got shape {array.shape}")
    return array.ravel()
