"""How the weight on each source of hazard changes with the time ahead."""

import numpy as np
import scipy

from jaxprob._arrays import Floats
from jaxprob.fleet.health.model import LEADS
from jaxprob.fleet.risk.hazard import Hazard
from jaxprob.fleet.risk.inputs import BAND_ENDS
from jaxprob.fleet.risk.landmarks import Landmarks
from jaxprob.models.additive import interval_outcomes

# The prior standard deviation of the change in a log weight from one band of leads to the next.
_FADING = 1.5
# Today's signs say less and less about a later time, and age alone says more. It starts at this.
_FIRST_AGEING = 0.1
_EM_STEPS = 50


def fit_ageing(ages: Floats, landmarks: Landmarks, component: int, horizon: int) -> Floats:
    """`Hazard.ageing` by EM, from the `(rows, knots)` time at each age within a horizon.

    Each knot starts with one failure's worth of the fleet's mean rate.
    """
    survived, failed = landmarks.within(component, horizon)
    exposure = (landmarks.weight * (survived + failed / 2)) @ ages
    weight, at_failure = landmarks.weight[failed], ages[failed]
    mean = weight.sum() / exposure.sum()
    rates = np.full(len(exposure), mean)
    for _ in range(_EM_STEPS):
        blamed = rates * ((weight / (at_failure @ rates + 1e-30)) @ at_failure)
        rates = (blamed + 1) / (exposure + 1 / mean)
    return rates.astype(np.float32)


def fit_fading(hazard: Hazard, landmarks: Landmarks, sources: Floats) -> Floats:
    """`Hazard.fading`, from `(rows, bands, sources)` cumulative hazards.

    Each band's weights are the most probable, under a prior centred on those of the band before.
    """
    edges, component = np.append(0, LEADS[BAND_ENDS]), hazard.component
    time, failed = landmarks.time[:, component] / hazard.horizon, landmarks.failed[:, component]
    survived, ended = interval_outcomes(time, failed, edges)
    increments = np.diff(sources.astype(float), axis=1, prepend=0).clip(min=0)
    found = [np.log(np.append([1, 1, _FIRST_AGEING], hazard.trust.mean(0)))]
    for band in range(1, len(BAND_ENDS)):
        # A longer band holds the same failure for more landmarks.
        weight, failures = landmarks.weight / np.diff(edges)[band], ended[:, band] > 0
        exposure = (weight * survived[:, band]) @ increments[:, band]
        evidence = found[-1], exposure, increments[failures, band], weight[failures]
        bounds = [(-10, 8)] * len(exposure)
        best = scipy.optimize.minimize(_band_loss, found[-1], evidence, jac=True, bounds=bounds)
        found.append(best.x)
    return np.array(np.exp(found[1:]), np.float32)


def _band_loss(
    logs: Floats, before: Floats, exposure: Floats, failures: Floats, weight: Floats
) -> tuple[float, Floats]:
    """Minus the log posterior of one band's log weights, and its gradient."""
    weights, change = np.exp(logs), (logs - before) / _FADING
    hazard = (failures @ weights).clip(1e-9, 50)
    fit = weight @ np.log(-np.expm1(-hazard)) - exposure @ weights
    slope = (weight / np.expm1(hazard)) @ failures - exposure
    return change @ change / 2 - fit, change / _FADING - weights * slope
