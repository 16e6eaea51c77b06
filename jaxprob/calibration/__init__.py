"""Can these probabilities be believed, and how can they be repaired?"""

from jaxprob.calibration.errors import (
    BrierDecomposition,
    brier_decomposition,
    classwise_ece,
    debiased_ece,
    ece,
    max_calibration_error,
    smooth_ece,
)
from jaxprob.calibration.reliability import ReliabilityCurve, reliability_curve
from jaxprob.calibration.scores import accuracy, brier_score, log_loss

__all__ = [
    "BrierDecomposition",
    "ReliabilityCurve",
    "accuracy",
    "brier_decomposition",
    "brier_score",
    "classwise_ece",
    "debiased_ece",
    "ece",
    "log_loss",
    "max_calibration_error",
    "reliability_curve",
    "smooth_ece",
]
