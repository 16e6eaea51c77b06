"""From a fleet's sensors and maintenance log to what to service this week.

Names load on first use, so that reading a fleet does not wait for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxprob.fleet.backtesting import Backtest, backtest
    from jaxprob.fleet.data import FleetData
    from jaxprob.fleet.health_fit import compare_levels
    from jaxprob.fleet.loading import load
    from jaxprob.fleet.loading.starter import starting_config
    from jaxprob.fleet.model import FleetModel, UntrustedFitError, fit, load_model
    from jaxprob.fleet.operation import Effects, effects, update
    from jaxprob.fleet.pipeline import run
    from jaxprob.fleet.planning import plan
    from jaxprob.fleet.processes import Processes, connect
    from jaxprob.fleet.readings import Readings
    from jaxprob.fleet.review import Review
    from jaxprob.fleet.simulation import simulate
    from jaxprob.fleet.tuning import Tuning, tune
    from jaxprob.tables import InputError

_HOMES = {
    "fleet.backtesting": ("Backtest", "backtest"),
    "fleet.data": ("FleetData",),
    "fleet.health_fit": ("compare_levels",),
    "fleet.loading": ("load",),
    "fleet.loading.starter": ("starting_config",),
    "fleet.model": ("FleetModel", "UntrustedFitError", "fit", "load_model"),
    "fleet.operation": ("Effects", "effects", "update"),
    "fleet.pipeline": ("run",),
    "fleet.planning": ("plan",),
    "fleet.processes": ("Processes", "connect"),
    "fleet.readings": ("Readings",),
    "fleet.review": ("Review",),
    "fleet.simulation": ("simulate",),
    "fleet.tuning": ("Tuning", "tune"),
    "tables": ("InputError",),
}

__all__ = [
    "Backtest",
    "Effects",
    "FleetData",
    "FleetModel",
    "InputError",
    "Processes",
    "Readings",
    "Review",
    "Tuning",
    "UntrustedFitError",
    "backtest",
    "compare_levels",
    "connect",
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


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"jaxprob.{home}"), name)
    raise AttributeError(f"module 'jaxprob.fleet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
