"""Has the fleet drifted away from its model?"""

import numpy as np
import polars as pl

from jaxprob import calibration
from jaxprob.fleet.evaluation.checks import Check
from jaxprob.fleet.evaluation.scoring import watched_risk
from jaxprob.fleet.features.tracking import Tracks, fleet_summary
from jaxprob.fleet.model import FleetModel

FALSE_ALARM_RATE = 0.01
HORIZONS_WATCHED = 52


def calibration_drift(outcomes: pl.DataFrame) -> Check:
    """Bet against the logged risks of the assets that the plan left alone.

    The plan chose those beforehand, so leaving out the rest, whose outcomes a service hid, does
    not bias the test.
    """
    question, rows = "Are the risks still coming true?", outcomes.filter(action="wait")
    if rows.is_empty():
        return Check(question, "cannot tell", "No logged forecast has run its course yet.")
    risk = watched_risk(rows)
    monitor = calibration.drift_monitor(FALSE_ALARM_RATE).update(risk, rows["failed"])
    evidence = (
        f"Among the assets left alone, {risk.sum():.1f} failures were expected and there were "
        f"{rows['failed'].sum()}. With honest risks, this alarm sounds in at most "
        f"{FALSE_ALARM_RATE:.0%} of runs of {HORIZONS_WATCHED} plans."
    )
    return Check(question, "look into this" if monitor.alarm else "passed", evidence)


def sensor_drift(model: FleetModel, tracks: Tracks) -> Check:
    """Whether any sensor's level or scatter across the fleet is far outside all that was fitted."""
    question = "Do the sensors read as they did?"
    if model.sensor_ranges.size == 0:
        return Check(question, "cannot tell", "The model has no sensors.")
    low, high = model.sensor_ranges
    now = fleet_summary(tracks)
    outside = np.maximum(low - now, now - high) > (high - low) / 2 + 0.1
    names = [f"the level of {name}" for name in model.monitor.tracker.names]
    names += [f"the scatter of {name}" for name in model.monitor.tracker.conditions]
    if drifted := [name for name, flag in zip(names, outside, strict=True) if flag]:
        evidence = (
            f"Across the fleet, {' and '.join(drifted)} left the range that the model was fitted "
            "on. Look for changed units, settings or instruments."
        )
        return Check(question, "look into this", evidence)
    return Check(question, "passed", "Every sensor's level and scatter is in its fitted range.")
