"""How much history a fit can hold, and the period that keeps a fleet within that."""

import math
from dataclasses import replace

from jaxprob.fleet.data.fleet_data import FleetData
from jaxprob.tables import InputError

MAX_PERIODS = 20_000
MAX_CELLS = 50_000_000


def require_size(data: FleetData, end: float) -> None:
    """Refuse a history up to `end` that has too many periods, or too many asset-periods."""
    if not _fits(data, end, data.config.period):
        raise InputError(
            f"{data.assets.height:,} assets over the {_periods(data, end, data.config.period):,} "
            f"periods to {data.config.clock.say(end)} are past the limits of {MAX_PERIODS:,} "
            f"periods and {MAX_CELLS:,} asset-periods; set a longer period, and a horizon to match"
        )


def within_limits(data: FleetData) -> FleetData:
    """Lengthen a period that the user left to us until the history fits, or else refuse it."""
    if math.isinf(data.start):
        return data
    config, end = data.config, data.moment(None)
    if not config.period_given and not _fits(data, end, config.period):
        longer = [config.horizon / count for count in range(config.horizon_periods - 1, 0, -1)]
        whole = [period for period in longer if period % config.clock.unit == 0]
        fitting = (period for period in whole + longer if _fits(data, end, period))
        period = next(fitting, config.horizon)
        note = f"Chose a period of {config.clock.say_length(period)}, for so large a history."
        config = config.model_copy(update={"period": period})
        data = replace(data, config=config, notes=(*data.notes, note))
    require_size(data, data.moment(None))
    return data


def _periods(data: FleetData, end: float, period: float) -> int:
    return math.ceil(max(end - data.start, 0) / period - 1e-9)


def _fits(data: FleetData, end: float, period: float) -> bool:
    periods = _periods(data, end, period)
    return periods <= MAX_PERIODS and periods * data.assets.height <= MAX_CELLS
