"""Hidden wear in units that fail, are repaired and start again, learned from their failures.

Readings are compared with each unit's own `Baseline`, reduced to one damage `Index`, and filtered
through a `WearChain`. Arrays here have time first and units second.
"""

from jaxprob.statespace.wear.baseline import Baseline, Departure, track_baseline
from jaxprob.statespace.wear.chain import WearChain
from jaxprob.statespace.wear.em import FittedWear, fit_em
from jaxprob.statespace.wear.filters import (
    DiscreteFilter,
    Filter,
    TrendFilter,
    best_forecaster,
    discrete_filters,
    trend_filters,
)
from jaxprob.statespace.wear.index import Index, fit_index
from jaxprob.statespace.wear.lanes import Lanes, pack
from jaxprob.statespace.wear.lives import Lives
from jaxprob.statespace.wear.parameters import Parameters, Reading, first_guess

__all__ = [
    "Baseline",
    "Departure",
    "DiscreteFilter",
    "Filter",
    "FittedWear",
    "Index",
    "Lanes",
    "Lives",
    "Parameters",
    "Reading",
    "TrendFilter",
    "WearChain",
    "best_forecaster",
    "discrete_filters",
    "first_guess",
    "fit_em",
    "fit_index",
    "pack",
    "track_baseline",
    "trend_filters",
]
