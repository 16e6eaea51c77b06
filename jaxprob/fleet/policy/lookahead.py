"""How often later services will share a trip, and how often they will find the crew booked.

Those terms decide when each unit is best serviced, which in turn decides the terms. A few rounds
of forecasting the fleet's demand settle both.
"""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob.fleet.config import Config
from jaxprob.fleet.features.cleaning import Flags
from jaxprob.fleet.policy.units import Terms, Units

_HORIZONS, _ROUNDS = 13, 3
# The savings at which demand for the crew is counted, in units of a typical service's cost.
_BIDS = np.append(0, np.geomspace(0.02, 20, 21))


def expect_terms(
    parts: Sequence[Units], active: Flags, station: NDArray[np.intp], config: Config
) -> Terms:
    """The mean terms over the coming horizons.

    Args:
        parts: Each component.
        active: `(assets,)` those that can be serviced.
        station: `(assets,)` codes. Assets with the same code can share a trip.
        config: For the crew's limit and the cost of a visit.
    """
    terms = Terms()
    if config.policy.service_above or (not config.costs.visit and config.crew.max_services is None):
        return terms
    for number in range(_ROUNDS):
        found = _terms_met(parts, active, station, config, terms)
        # Demand answers the terms strongly, so each round goes only half way.
        halfway = ((old + new) / 2 for old, new in zip(terms, found, strict=True))
        terms = Terms(*halfway) if number else found
    return terms


def _terms_met(
    parts: Sequence[Units], active: Flags, station: NDArray[np.intp], config: Config, terms: Terms
) -> Terms:
    """The terms that units would meet if each were serviced as if it expected `terms`."""
    visit, limit = config.costs.visit, config.crew.max_services
    savings = np.stack([units.savings(terms) for units in parts])
    probs = active[:, None] * np.stack([units.grade_probs() for units in parts])
    prices = _BIDS * np.median([units.service_cost for units in parts])
    bid = np.searchsorted(prices, savings - visit * (savings > visit))
    shares, exceeded = [], []
    for _ in range(1 + _HORIZONS):
        trips = (probs * (savings > visit)).sum((0, 2))
        shared = -np.expm1(trips - np.bincount(station, trips)[station])
        serviced = probs * np.where(savings > visit, 1, (savings > 0) * shared[:, None])
        outbid = np.zeros(len(prices) + 1)
        if limit is not None:
            demand = np.bincount(bid.ravel(), serviced.ravel(), len(outbid))
            rivals = demand[::-1].cumsum()[::-1] - demand / 2
            outbid = scipy.stats.poisson.sf(limit - 1, rivals)
            serviced *= 1 - outbid[bid]
        probs = np.stack([*map(_a_horizon_later, parts, probs, serviced)])
        shares.append(shared)
        exceeded.append(outbid[1:-1])
    beyond = np.mean(exceeded[1:], axis=0)
    premium = beyond @ np.diff(prices) / max(beyond[0], 1e-9)
    return Terms(np.mean(shares[1:], axis=0) * bool(visit), float(beyond[0]), float(premium))


def _a_horizon_later(units: Units, probs: Floats, serviced: Floats) -> Floats:
    """`(assets, grades)` probabilities, once the share that is `serviced` has been renewed."""
    rule = units.rule
    probs = probs - serviced + serviced.sum(1, keepdims=True) * rule.grades.initial
    hazard = units.lasting[:, None] * rule.exposure(rule.config.horizon)
    failed = probs * -np.expm1(-hazard) * (rule.config.after_failure != "repaired")
    return np.array((probs - failed) @ rule.moves + failed.sum(1)[:, None] * rule.grades.initial)
