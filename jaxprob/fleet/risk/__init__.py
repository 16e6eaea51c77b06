"""The one hazard, and the survival curve that it gives each unit."""

from jaxprob.fleet.risk.fit import FittedRisk, fit_risk
from jaxprob.fleet.risk.hazard import Hazard
from jaxprob.fleet.risk.inputs import Inputs, Register, gather_inputs
from jaxprob.fleet.risk.landmarks import Landmarks, collect_landmarks
from jaxprob.fleet.risk.model import Forecast, Risk

__all__ = [
    "FittedRisk",
    "Forecast",
    "Hazard",
    "Inputs",
    "Landmarks",
    "Register",
    "Risk",
    "collect_landmarks",
    "fit_risk",
    "gather_inputs",
]
