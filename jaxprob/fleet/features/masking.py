"""What cleaning set aside, in words."""

import numpy as np

from jaxprob.fleet.data import FleetData
from jaxprob.fleet.features.fit import MOST_MARKS
from jaxprob.fleet.features.summaries import Summaries
from jaxprob.fleet.features.timeline import Timeline, mark_names
from jaxprob.fleet.features.tracking import Tracker


def describe_masking(data: FleetData, tracker: Tracker, timeline: Timeline) -> list[str]:
    """For each sensor, the share of its readings that is masked and why, and any codes not used."""
    tally, readings, rules = timeline.tally, timeline.periods.readings, tracker.trust_rules
    notes = []
    for sensor, name in enumerate(tracker.names):
        spikes = readings.wild[..., sensor] & rules.spiky[sensor]
        causes = {
            "while the asset was off": tally.idle[sensor],
            "as lone glitches": tally.glitches[sensor] + readings.running[spikes].sum(),
            "as stuck": _stuck_rows(readings, sensor, rules.stuck_after[sensor]),
        }
        shares = {why: count / max(tally.read[sensor], 1) for why, count in causes.items() if count}
        parts = ", ".join(f"{_percent(share)} {why}" for why, share in shares.items())
        notes.append(f"Masked in {name}: {parts or 'nothing'}.")
    kinds = data.events.select(mark_names()).drop_nulls()["mark"].unique().sort()
    if unused := [kind for kind in kinds if kind not in tracker.layout.marks]:
        shown = ", ".join(unused[:10]) + ", ..." * (len(unused) > 10)
        notes.append(
            f"Only the {MOST_MARKS} commonest alarms and upkeep are counted, and not: {shown}."
        )
    return notes


def _stuck_rows(readings: Summaries, sensor: int, stuck_after: float) -> float:
    """How many readings came after the sensor had held one value for too long."""
    held, rows = readings.held[..., sensor], readings.running
    total = np.cumsum(rows * ~np.isnan(held), axis=0)
    begins = held != np.roll(held, 1, axis=0)
    run = total - np.maximum.accumulate(np.where(begins, total - rows * ~np.isnan(held), 0))
    return float(rows[run >= stuck_after].sum())


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "under 0.1%"
