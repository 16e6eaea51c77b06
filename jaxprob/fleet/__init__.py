"""From a fleet's sensors and maintenance log to what to service this week."""

from jaxprob.fleet.backtesting import Backtest, backtest
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.loading import load
from jaxprob.fleet.model import FleetModel, UntrustedFitError, fit, load_model
from jaxprob.fleet.pipeline import Review, run
from jaxprob.fleet.planning import plan
from jaxprob.fleet.simulation import simulate
from jaxprob.tables import InputError

__all__ = [
    "Backtest",
    "FleetData",
    "FleetModel",
    "InputError",
    "Review",
    "UntrustedFitError",
    "backtest",
    "fit",
    "load",
    "load_model",
    "plan",
    "run",
    "simulate",
]
