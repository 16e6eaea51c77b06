"""From a fleet's sensors and maintenance log to what to service this week."""

from jaxprob.fleet.backtesting import Backtest, backtest
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.health_fit import compare_levels
from jaxprob.fleet.loading import load
from jaxprob.fleet.loading.starter import starting_config
from jaxprob.fleet.model import FleetModel, UntrustedFitError, fit, load_model
from jaxprob.fleet.operation import Effects, effects, update
from jaxprob.fleet.pipeline import run
from jaxprob.fleet.planning import plan
from jaxprob.fleet.review import Review
from jaxprob.fleet.simulation import simulate
from jaxprob.fleet.tuning import Tuning, tune
from jaxprob.tables import InputError

__all__ = [
    "Backtest",
    "Effects",
    "FleetData",
    "FleetModel",
    "InputError",
    "Review",
    "Tuning",
    "UntrustedFitError",
    "backtest",
    "compare_levels",
    "effects",
    "fit",
    "load",
    "load_model",
    "plan",
    "run",
    "simulate",
    "starting_config",
    "tune",
    "update",
]
