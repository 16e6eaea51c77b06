"""Plots of a Gaussian process."""

from matplotlib.axes import Axes

from jaxprob._arrays import ArrayLike
from jaxprob.gp import Prediction
from jaxprob.plots._bands import draw_bands, reach


def uncertainty_bands(
    x: ArrayLike,
    prediction: Prediction,
    *,
    data: tuple[ArrayLike, ArrayLike] | None = None,
    level: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean against one input, in a band for the function and one for a new observation.

    `data` is the inputs and targets to show as dots.
    """
    mean, margin = prediction.mean, reach(prediction.predictive_variance, level)
    outer = mean - margin, mean + margin
    return draw_bands(ax, x, mean, prediction.latent_variance, outer, data, level)
