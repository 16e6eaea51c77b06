"""Time as a float64: seconds on the fleet's wall clock, or the data's own number."""

import math
import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jaxprob.tables import InputError

type Time = str | float | date | datetime

DAY = 86_400.0
_EPOCH = datetime(1970, 1, 1)
_UNITS = {
    "min|minute": 60,
    "h|hr|hour": 3600,
    "d|day": DAY,
    "w|wk|week": 7 * DAY,
    "y|year": 365 * DAY,
}


def parse_length(length: object) -> float:
    """Seconds for "7d", "12h" or "2 weeks", and a plain number as it is."""
    text = str(length).strip().lower()
    for unit, seconds in {"": 1, **{f"(?:{u})s?": s for u, s in _UNITS.items()}}.items():
        if match := re.fullmatch(rf"(\d+(?:\.\d*)?)\s*{unit}", text):
            return float(match[1]) * seconds
    raise ValueError(f"{length!r} is not a length of time, such as '7d', '12h' or a plain number")


@dataclass(frozen=True)
class Clock:
    """Converts between users' times and floats."""

    calendar: bool
    zone: str

    @property
    def unit(self) -> float:
        """The length in which lives are reported: a day, or the data's own unit."""
        return DAY if self.calendar else 1.0

    def read(self, time: Time) -> float:
        """From ISO 8601 or a date on a calendar, and from a number otherwise."""
        try:
            if self.calendar:
                moment = datetime.fromisoformat(str(time).strip())
                if moment.tzinfo:
                    moment = moment.astimezone(ZoneInfo(self.zone)).replace(tzinfo=None)
                return (moment - _EPOCH).total_seconds()
            if math.isfinite(number := float(str(time))):
                return number
        except ValueError:
            pass
        example = "a date such as 2025-06-30" if self.calendar else "a number, as the horizon is"
        raise InputError(f"the time {str(time)!r} must be {example}")

    def length(self, length: str | float | timedelta) -> float:
        """A positive length of time. On a calendar, a plain number counts days."""
        if isinstance(length, timedelta):
            length = length.total_seconds() / DAY
        has_unit = str(length).strip()[-1:].isalpha()
        value = parse_length(length) * (1 if has_unit else self.unit)
        if value <= 0 or (has_unit and not self.calendar):
            raise InputError(
                f"the length {length!r} must be positive, and written like the horizon"
            )
        return value

    def show(self, time: float) -> datetime | float:
        """A time as users see it."""
        if self.calendar:
            return _EPOCH + timedelta(seconds=time)
        return int(time) if float(time).is_integer() else time

    def show_all(self, times: NDArray[np.float64]) -> pl.Series:
        """`show` for many times. NaN becomes null."""
        known = pl.Series(times, nan_to_null=True)
        return (
            (known * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us")) if self.calendar else known
        )

    def say(self, time: float) -> str:
        """A time in a sentence."""
        return str(self.show(time)).removesuffix(" 00:00:00")

    def say_length(self, length: float) -> str:
        """A length of time in a sentence."""
        amount = length / self.unit
        digits = f"{amount:,.0f}" if amount >= 10 else f"{amount:.2g}"
        return digits + (" day" if self.calendar else " time unit") + "s" * (digits != "1")
