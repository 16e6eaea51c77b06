"""Pieces of the sentences in a plan."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from jaxprob.fleet.features import Tracker


def join(phrases: Sequence[str]) -> str:
    """As a list in a sentence: "a, b and c"."""
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def allowing(tracker: Tracker) -> str:
    """Such as " for the season and load": what is taken out before a reading is compared."""
    contexts = tracker.names[len(tracker.conditions) :]
    allowed = ["the season"] * tracker.period_rules.share + list(contexts[:1])
    return f" for {join(allowed)}" if allowed else ""


def describe_move(tracker: Tracker, sensor: int, size: float, units: Mapping[str, str]) -> str:
    """Such as "vibration is up 40%", for a move of `size` standard deviations of the noise."""
    rules, name = tracker.layout.rules, tracker.conditions[sensor]
    assert rules is not None
    move = float(size * tracker.period_rules.noise[sensor] * np.nanmean(rules.scales[:, sensor]))
    if rules.logged[sensor]:
        amount = f" {abs(math.expm1(min(move, 20))):.0%}"
        move *= np.sign(rules.high[sensor] + rules.low[sensor])
    elif np.broadcast_to(rules.tail_scale, rules.origin.shape)[sensor]:
        amount = ""  # A move on its compressed scale has no one size in the sensor's units.
    else:
        amount = f" {float(f'{abs(move):.2g}'):g} {units.get(name, '')}".rstrip()
    return f"{name} is {'up' if move > 0 else 'down'}{amount}"
