"""Hidden wear in units that fail, are repaired and start again, learned from their failures.

Readings are compared with each unit's own `Baseline`, reduced to one damage `Index`, and filtered
through a `WearChain`. Arrays here have time first and units second.
"""

from jaxprob.statespace.wear.baseline import Baseline, Departure, track_baseline
from jaxprob.statespace.wear.chain import WearChain
from jaxprob.statespace.wear.em import fit_chain
from jaxprob.statespace.wear.index import Index, RunUps, fit_index, run_ups
from jaxprob.statespace.wear.lives import Lives

__all__ = [
    "Baseline",
    "Departure",
    "Index",
    "Lives",
    "RunUps",
    "WearChain",
    "fit_chain",
    "fit_index",
    "run_ups",
    "track_baseline",
]
