"""One panel of features for each period and asset, from the readings that can be trusted."""

from jaxprob.fleet.features.fit import fit_tracker
from jaxprob.fleet.features.timeline import WHOLE, Layout, Period, Timeline, build_timeline
from jaxprob.fleet.features.tracking import Feature, Tracker, Tracks
from jaxprob.fleet.features.trust import Fault

__all__ = [
    "WHOLE",
    "Fault",
    "Feature",
    "Layout",
    "Period",
    "Timeline",
    "Tracker",
    "Tracks",
    "build_timeline",
    "fit_tracker",
]
