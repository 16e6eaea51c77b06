"""Fit, check and compare any NumPyro model."""

from jaxprob.inference._prediction import Prediction
from jaxprob.inference.checks import PredictiveCheck, check
from jaxprob.inference.comparison import Comparison, Loo, compare, loo
from jaxprob.inference.diagnostics import Diagnosis, diagnose
from jaxprob.inference.fitting import fit
from jaxprob.inference.predictive import predict, simulate

__all__ = [
    "Comparison",
    "Diagnosis",
    "Loo",
    "Prediction",
    "PredictiveCheck",
    "check",
    "compare",
    "diagnose",
    "fit",
    "loo",
    "predict",
    "simulate",
]
