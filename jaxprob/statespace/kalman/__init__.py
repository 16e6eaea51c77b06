"""Linear Gaussian models, batched over series, with gaps, unequal lengths and resets."""

from jaxprob.statespace.kalman.em import FittedKalman, fit, fit_local_level, fit_local_trend
from jaxprob.statespace.kalman.model import LinearGaussian, local_level, local_trend, sample
from jaxprob.statespace.kalman.states import (
    KalmanForecast,
    KalmanPosterior,
    KalmanState,
    filter,
    forecast,
    init,
    log_likelihood,
    smooth,
    step,
)

__all__ = [
    "FittedKalman",
    "KalmanForecast",
    "KalmanPosterior",
    "KalmanState",
    "LinearGaussian",
    "filter",
    "fit",
    "fit_local_level",
    "fit_local_trend",
    "forecast",
    "init",
    "local_level",
    "local_trend",
    "log_likelihood",
    "sample",
    "smooth",
    "step",
]
