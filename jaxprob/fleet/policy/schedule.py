"""Which of the services that would pay are done in this plan."""

import numpy as np
import polars as pl
import scipy
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob.fleet.config import Config
from jaxprob.fleet.features.cleaning import Flags

# The solver may stop this near to the best total saving.
_GAP = 1e-4


def station_codes(assets: pl.DataFrame) -> NDArray[np.intp]:
    """`(assets,)`. An asset with no station needs a trip of its own."""
    station = pl.col("station").cast(pl.String).replace("", None)
    place = pl.struct(station, pl.when(station.is_null()).then("asset"))
    return assets.select(place.rank("dense") - 1).to_series().to_numpy().astype(np.intp)


def choose(saving: Floats, wanted: Flags, station: NDArray[np.intp], config: Config) -> Flags:
    """`(assets,)` those of the `wanted` that save the most, net of trips, within the crew's limit.

    A saving already allows for what later plans will be able to do.
    """
    candidates, chosen = np.flatnonzero(wanted), np.zeros(len(wanted), bool)
    visit, limit = config.costs.visit, config.crew.max_services
    if visit and len(candidates) and config.policy.service_above is None:
        chosen[candidates] = _with_trips(saving[candidates] / visit, station[candidates], limit)
    else:
        chosen[candidates[np.argsort(-saving[candidates], kind="stable")[:limit]]] = True
    return chosen


def trip_shares(chosen: Flags, station: NDArray[np.intp]) -> Floats:
    """`(assets,)` the share of a trip that each bears, or would add if it were serviced too."""
    count = np.bincount(station, chosen)[station]
    return np.where(chosen, 1 / np.maximum(count, 1), count == 0)


def _with_trips(saving: Floats, station: NDArray[np.intp], limit: int | None) -> Flags:
    """An integer program, with a variable for each service and then each trip, which costs 1."""
    stations, station = np.unique(station, return_inverse=True)
    count, trips = len(saving), len(stations)
    its_trip = scipy.sparse.eye_array(trips, format="csr")[station]
    needs_a_trip = scipy.sparse.hstack([scipy.sparse.eye_array(count), -its_trip])
    is_service = np.arange(count + trips) < count
    best = scipy.optimize.milp(
        np.append(-saving, np.ones(trips)),
        integrality=np.ones(count + trips),
        bounds=scipy.optimize.Bounds(0, 1),
        constraints=[
            scipy.optimize.LinearConstraint(needs_a_trip, ub=0),
            scipy.optimize.LinearConstraint(is_service, ub=count if limit is None else limit),
        ],
        options={"mip_rel_gap": _GAP},
    )
    return np.array(best.x[:count] > 0.5)
