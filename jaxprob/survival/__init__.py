"""Survival analysis from a frame: fits, curves, remaining life and scores."""

from jaxprob.survival.curves import Band, Forecast
from jaxprob.survival.fitting import Fit, fit
from jaxprob.survival.scores import brier_score, concordance

__all__ = ["Band", "Fit", "Forecast", "brier_score", "concordance", "fit"]
