"""What the model makes of one moment, and each asset's health in a word."""

from typing import NamedTuple

import numpy as np
import polars as pl

from jaxprob._arrays import Floats
from jaxprob.fleet.features.cleaning import Flags
from jaxprob.fleet.health import FleetState, Monitor
from jaxprob.fleet.policy.trouble import Trouble
from jaxprob.fleet.policy.units import Terms, Units
from jaxprob.fleet.risk import Forecast, Inputs

_FAILING_RISK = 0.1
# Wear is visible once the damage index is probably this high, or the signs treble the hazard.
_VISIBLE_WEAR, _VISIBLE_FACTOR = 1.5, 3.0
# That index counts only if the signs multiply its part's hazard by this much.
RAISED = 1.5
# Above this risk no asset is called healthy, whatever its readings.
_GRAVE_RISK = 0.5


class Assessment(NamedTuple):
    """Arrays are `(assets, components)`.

    Attributes:
        hazard: Within the fleet's horizon as it is now set.
        parts: The units of each component.
        terms: What later services can expect.
        saving: As in `Worth`, and so are `look` and `due`.
    """

    inputs: Inputs
    forecast: Forecast
    hazard: Floats
    parts: list[Units]
    terms: Terms
    saving: Floats
    look: Floats
    due: Floats

    @property
    def p_fail(self) -> Floats:
        """`(assets,)` the risk that any part fails."""
        return risk_of(self.hazard.sum(1))

    @property
    def p_wear(self) -> Floats:
        """`(assets,)` the part of that risk which the signs of wear add."""
        raised = (self.forecast.hazard - self.forecast.sound).clip(min=0) / self.forecast.hazard
        return risk_of((raised * self.hazard).sum(1))

    def raised_by(self, factor: float) -> Flags:
        """`(assets,)` whether the signs of wear multiply the hazard by more than `factor`."""
        return np.array(self.forecast.hazard.sum(1) > factor * self.forecast.sound.sum(1))


def risk_of(hazard: Floats) -> Floats:
    """The chance of failure under a cumulative hazard. It is never quite 0 or 1."""
    return np.array(-np.expm1(-hazard).clip(1e-6 - 1, -1e-9))


def name_health(
    found: Assessment, trouble: Trouble, monitor: Monitor, state: FleetState, *, warns: bool
) -> pl.Series:
    """`healthy` is earned by recent readings that can be trusted. It is never the default.

    `warns` says whether the sensors have been seen to warn of failure.
    """
    hazard = found.forecast.hazard.sum(1)
    worn = found.raised_by(_VISIBLE_FACTOR) & (hazard > np.median(hazard))
    raised = found.forecast.hazard > RAISED * found.forecast.sound
    for mode, own in zip(monitor.modes, state.wear, strict=True):
        heights = np.asarray(mode.chain.heights)
        visible = np.resize(heights - heights[0] > _VISIBLE_WEAR, len(own.expected))
        # One part's wear can show in another's index, where it raises no risk.
        worn |= (visible @ own.expected > 0.5) & raised[:, mode.component]
    # The first case that holds is taken. Where we are blind, "worn" could understate the wear.
    cases = {
        "unknown": trouble.gone | (not warns),
        "failing": found.p_wear >= _FAILING_RISK,
        "worn": (worn & ~trouble.blind) | (trouble.vouched & (found.p_fail > _GRAVE_RISK)),
        "healthy": trouble.vouched & (np.array(trouble.unusual) == ""),
    }
    return pl.Series(np.select(list(cases.values()), list(cases), "unknown"))
