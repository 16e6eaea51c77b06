"""Can these probabilities be believed, and how can they be repaired?"""

from jaxprob.calibration._repair import Repair, to_logits
from jaxprob.calibration.binning import (
    HistogramBinning,
    IsotonicRegression,
    fit_histogram,
    fit_isotonic,
)
from jaxprob.calibration.errors import (
    BrierDecomposition,
    brier_decomposition,
    classwise_ece,
    debiased_ece,
    ece,
    max_calibration_error,
    smooth_ece,
)
from jaxprob.calibration.linear import LinearScaling, fit_matrix, fit_spline, fit_vector
from jaxprob.calibration.logistic import BetaScaling, PlattScaling, fit_beta, fit_platt
from jaxprob.calibration.monitor import DriftMonitor, drift_monitor
from jaxprob.calibration.regression import (
    VarianceScaling,
    fit_variance,
    gaussian_crps,
    gaussian_nll,
    gaussian_pit,
    interval_coverage,
    sample_crps,
    sample_pit,
)
from jaxprob.calibration.reliability import ReliabilityCurve, reliability_curve
from jaxprob.calibration.scores import accuracy, brier_score, log_loss
from jaxprob.calibration.selection import ChosenRepair, fit
from jaxprob.calibration.significance import CalibrationTest, calibration_test, ece_interval
from jaxprob.calibration.temperature import TemperatureScaling, fit_temperature

__all__ = [
    "BetaScaling",
    "BrierDecomposition",
    "CalibrationTest",
    "ChosenRepair",
    "DriftMonitor",
    "HistogramBinning",
    "IsotonicRegression",
    "LinearScaling",
    "PlattScaling",
    "ReliabilityCurve",
    "Repair",
    "TemperatureScaling",
    "VarianceScaling",
    "accuracy",
    "brier_decomposition",
    "brier_score",
    "calibration_test",
    "classwise_ece",
    "debiased_ece",
    "drift_monitor",
    "ece",
    "ece_interval",
    "fit",
    "fit_beta",
    "fit_histogram",
    "fit_isotonic",
    "fit_matrix",
    "fit_platt",
    "fit_spline",
    "fit_temperature",
    "fit_variance",
    "fit_vector",
    "gaussian_crps",
    "gaussian_nll",
    "gaussian_pit",
    "interval_coverage",
    "log_loss",
    "max_calibration_error",
    "reliability_curve",
    "sample_crps",
    "sample_pit",
    "smooth_ece",
    "to_logits",
]
