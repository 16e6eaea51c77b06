"""Fit, check and compare any NumPyro model."""

from jaxprob.inference._prediction import Prediction
from jaxprob.inference.checks import PredictiveCheck, check
from jaxprob.inference.comparison import Comparison, Loo, compare, loo
from jaxprob.inference.crossvalidation import cross_validate
from jaxprob.inference.diagnostics import Diagnosis, diagnose
from jaxprob.inference.fitting import fit
from jaxprob.inference.predictive import predict, simulate
from jaxprob.inference.sbc import SimulationCalibration, simulation_calibration
from jaxprob.inference.sensitivity import Sensitivity, prior_sensitivity

__all__ = [
    "Comparison",
    "Diagnosis",
    "Loo",
    "Prediction",
    "PredictiveCheck",
    "Sensitivity",
    "SimulationCalibration",
    "check",
    "compare",
    "cross_validate",
    "diagnose",
    "fit",
    "loo",
    "predict",
    "prior_sensitivity",
    "simulate",
    "simulation_calibration",
]
