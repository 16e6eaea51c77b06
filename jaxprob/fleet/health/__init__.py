"""Hidden wear, for each component and each way in which it fails."""

from jaxprob.fleet.health.fit import fit_health
from jaxprob.fleet.health.model import FleetState, Monitor, WearMode, WearState

__all__ = ["FleetState", "Monitor", "WearMode", "WearState", "fit_health"]
