"""From a fleet's sensors and maintenance log to what to service this week.

Names load on first use, so that reading a fleet does not wait for JAX.
"""

from typing import TYPE_CHECKING

from jaxprob._lazy import lazy

if TYPE_CHECKING:
    from jaxprob.fleet.data import FleetData, load
    from jaxprob.fleet.data.readings import Readings
    from jaxprob.fleet.data.starter import starting_config
    from jaxprob.fleet.evaluation.backtesting import Backtest, backtest
    from jaxprob.fleet.health.comparison import compare_levels
    from jaxprob.fleet.migration import load_model
    from jaxprob.fleet.model import FleetModel, UntrustedFitError, fit
    from jaxprob.fleet.operation import Effects, effects, undo, update
    from jaxprob.fleet.pipeline import run
    from jaxprob.fleet.planning import plan
    from jaxprob.fleet.processes import Processes, connect
    from jaxprob.fleet.prospects import outlook, replacements
    from jaxprob.fleet.review import Review
    from jaxprob.fleet.simulation import simulate
    from jaxprob.fleet.tuning import Tuning, tune
    from jaxprob.tables import InputError

__getattr__ = lazy(
    __name__,
    Backtest="evaluation.backtesting",
    Effects="operation",
    FleetData="data",
    FleetModel="model",
    InputError="config",
    Processes="processes",
    Readings="data",
    Review="review",
    Tuning="tuning",
    UntrustedFitError="model",
    backtest="evaluation.backtesting",
    compare_levels="health.comparison",
    connect="processes",
    effects="operation",
    fit="model",
    load="data",
    load_model="migration",
    outlook="prospects",
    plan="planning",
    replacements="prospects",
    run="pipeline",
    simulate="simulation",
    starting_config="data.starter",
    tune="tuning",
    undo="operation",
    update="operation",
)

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
    "outlook",
    "plan",
    "replacements",
    "run",
    "simulate",
    "starting_config",
    "tune",
    "undo",
    "update",
]


def __dir__() -> list[str]:
    return __all__
