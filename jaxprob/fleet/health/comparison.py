"""How many levels of wear the chain should have."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from jaxprob.fleet.data import FleetData
from jaxprob.fleet.features import fit_tracker
from jaxprob.fleet.health.fit import can_show_wear, gather_evidence, trusted_readings
from jaxprob.statespace import wear
from jaxprob.tables import InputError

if TYPE_CHECKING:
    from jaxprob.inference import Comparison


def compare_levels(data: FleetData, levels: Sequence[int], *, seed: int = 0) -> "Comparison":
    """Compare wear chains with these numbers of levels by PSIS-LOO, leaving out whole assets.

    Args:
        data: From `load`. Of several ways to fail, the first component's commonest is used.
        levels: The numbers to try. Each is fitted by SVI, or by NUTS if `health_inference` says so.
        seed: For the sampler.

    Returns:
        As `inference.compare` gives it.
    """
    from jaxprob import inference
    from jaxprob.fleet.health.posterior import fit_posterior

    settings, (tracker, timeline) = data.config.model, fit_tracker(data, data.moment(None))
    shows = can_show_wear(tracker, timeline)
    if not (evidence := shows and gather_evidence(trusted_readings(tracker, timeline), timeline)):
        raise InputError("the sensors give no clear warning of failure, so there is no chain")
    _, _, index, lives = evidence[0]
    method: Literal["nuts", "svi"] = "nuts" if settings.health_inference == "nuts" else "svi"
    trees = {}
    for count in levels:
        start = wear.fit_em(wear.first_guess(index[..., 0], lives, count), wear.pack(index, lives))
        fitted = fit_posterior(start.parameters, index, lives, method, settings.draws, seed)
        trees[f"{count} levels"] = fitted.tree()
    return inference.compare(trees)
