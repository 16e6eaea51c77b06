"""Guess from a fleet's past how far to look ahead, when its log began and what a failure does."""

from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jaxprob import tables
from jaxprob.fleet.clock import DAY, Clock
from jaxprob.fleet.data.fleet_data import FleetData
from jaxprob.fleet.data.starter.survey import Guess
from jaxprob.tables import InputError

_FIRST_SERIAL_DATE = 15_000
_LONG_LOG = 5 * 365 * DAY
# The events from before a log began are few, and come at a small fraction of its usual rate.
_SHARE_BEFORE_LOG, _SPARSER = 0.05, 8


def time_settings(guesses: list[Guess], doubts: list[str]) -> str:
    """The lines for `horizon` and, with no readings to say when watching began, `log_start`."""
    counts = (guess.cells("time").cast(pl.Float64, strict=False) for guess in guesses)
    if any((own < _FIRST_SERIAL_DATE).any() for own in counts):
        return "horizon = 30  # Time here is a plain number.\n"
    times = _logged_times(guesses)
    if any(guess.role == "sensors" for guess in guesses) or not len(times):
        return 'horizon = "7d"\n'
    start, lines = _log_start(times), 'horizon = "7d"\n'
    if times[-1] - start > _LONG_LOG:
        lines = 'horizon = "365d"\nperiod = "73d"\n'
        doubts.append("the horizon is a year, since the log is long and there are no readings.")
    day = Clock(True, "UTC").say(start // DAY * DAY)
    if earlier := int((times < start).sum()):
        doubts.append(f"the log began on {day}; the {earlier} events before that look like strays.")
    return f'{lines}log_start = "{day}"  # From then on, every failure was logged.\n'


def after_failure(data: FleetData, doubts: list[str]) -> str:
    """The line for `after_failure`."""
    failures = data.events.filter(event="failure")
    last = failures.group_by("asset").agg(pl.col("time").max()).join(data.sensors.census, "asset")
    fell_silent = (last["last"] <= last["time"] + data.config.period).all()
    once = failures["asset"].is_unique().all()
    serviced = (data.events["event"] == "service").any()
    enough = last.height >= 3 if data.sensors else failures.height >= 10
    guess = "renewed"
    if once and fell_silent and enough and not serviced:
        guess = "retired"
        doubts.append('after_failure is "retired", since no asset is heard from after it fails.')
    elif not (once or serviced or data.sensors):
        guess = "repaired"
        doubts.append('after_failure is "repaired", since assets fail again and none is serviced.')
    return f'after_failure = "{guess}"  # Renewed as new, repaired and no younger, or retired.\n'


def _logged_times(guesses: list[Guess]) -> NDArray[np.float64]:
    found = [np.empty(0)]
    for guess in guesses:
        if guess.role == "events" and "time" in guess.columns:
            with suppress(InputError):  # Loading the fleet will say what is wrong.
                read = tables.times(guess.table, guess.columns["time"])
                found.append(read.seconds.drop_nulls().to_numpy())
    return np.sort(np.concatenate(found))


def _log_start(times: NDArray[np.float64]) -> float:
    """The time of the first event after any lead-in that is far sparser than the rest."""
    most = int(_SHARE_BEFORE_LOG * len(times))
    usual = (times[-1] - times[most]) / max(len(times) - most - 1, 1)
    before = np.arange(most + 1)
    first = np.argmax(times[before] - _SPARSER * usual * before)
    # A log begins at its full rate. Failures that are only growing commoner do not.
    at_full_rate = times[first + most] - times[first] <= _SPARSER / 2 * usual * most
    return float(times[first if at_full_rate else 0])
