"""Linear Gaussian models, batched over series, with gaps, unequal lengths and resets."""

from jaxprob.statespace.kalman.em import FittedKalman, fit, fit_local_level, fit_local_trend
from jaxprob.statespace.kalman.model import LinearGaussian, local_level, local_trend, sample
from jaxprob.statespace.kalman.nonlinear import NonlinearGaussian, extended_filter, unscented_filter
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
from jaxprob.statespace.kalman.structural import FittedStructural, Parts, fit_structural

__all__ = [
    "FittedKalman",
    "FittedStructural",
    "KalmanForecast",
    "KalmanPosterior",
    "KalmanState",
    "LinearGaussian",
    "NonlinearGaussian",
    "Parts",
    "extended_filter",
    "filter",
    "fit",
    "fit_local_level",
    "fit_local_trend",
    "fit_structural",
    "forecast",
    "init",
    "local_level",
    "local_trend",
    "log_likelihood",
    "sample",
    "smooth",
    "step",
    "unscented_filter",
]
