"""Each asset's readings, wear and risk over time, packed small for `templates/fleet/traces.js`.

Every line is stored as whole numbers between its own least and greatest value. The assets that
matter most keep every period, in 16 bits. In a large fleet the rest get 8 bits, and longer steps.
"""

import base64
import math
from typing import Any

import numpy as np
import polars as pl

from jaxprob._arrays import Floats
from jaxprob.fleet import Review, curves
from jaxprob.fleet.features.robust import empty_slices_allowed
from jaxprob.fleet.recent import Trace

# Of the room, for the assets that keep every period.
_SHARE_IN_FULL = 0.2
_BYTES_OF_RANGE = 8
_BYTES_IN_A_CHARACTER = 0.75  # Of base64.
_FEWEST_POINTS = 2


def traces(review: Review, assets: pl.DataFrame, room: int) -> dict[str, Any]:
    """For the rows of `fleet_assets.table`, in about `room` characters."""
    config, kinds = review.data.config, _kinds(review)
    notable = (pl.col("action") != "wait") | pl.col("alert").is_not_null() | pl.col("down")
    ranked = assets.sort(~notable, maintain_order=True)
    rows = ranked["row"].to_numpy()

    lines = sum(trace.values.shape[2] for trace in kinds.values())
    in_full = lines * _BYTES_OF_RANGE + 2 * sum(t.values[:, 0].size for t in kinds.values())
    size = room * _BYTES_IN_A_CHARACTER
    first, rest = np.split(rows, [int(_SHARE_IN_FULL * size / in_full)])
    left = size - len(first) * in_full
    points = max(int(left / max(len(rest) * lines, 1)) - _BYTES_OF_RANGE, _FEWEST_POINTS)

    def tier(rows: Floats, dtype: str, points: float) -> dict[str, Any]:
        packed = {}
        for name, trace in kinds.items():
            step = max(math.ceil(len(trace.ends) / points), 1)
            own = Trace(trace.ends, trace.values[:, rows])
            # A risk is as of a moment, and the last must be the plan's, so risks are not averaged.
            thinned = _sampled(own, step) if name == "risk" else _averaged(own, step)
            span = config.clock.say_length(step * config.period)
            packed[name] = _pack(thinned, np.dtype(dtype)) | {"span": span, "step": step}
        return packed

    with empty_slices_allowed():
        sensors = review.recent.sensors
        usual = np.nanmedian(sensors.values[:, rows], axis=1, keepdims=True) if len(rows) else None
        return {
            "slots": ranked["place"].arg_sort().to_list(),
            "inFull": len(first),
            "tiers": [tier(first, "<u2", math.inf), tier(rest, "u1", points)],
            "fleet": usual is not None and _pack(Trace(sensors.ends, usual), np.dtype("<u2")),
            "sensors": [
                {
                    "name": name,
                    "unit": config.sensors.units.get(name, ""),
                    "summed": name == config.sensors.usage,
                }
                for name in config.sensors.names
            ],
            "period": config.clock.say_length(config.period).removeprefix("1 "),
        }


def _kinds(review: Review) -> dict[str, Trace]:
    """Traces whose values are `(times, assets, lines)`."""
    risk, wear = review.recent.risk, review.recent.wear
    kinds = {"risk": Trace(risk.ends, np.log(risk.values)[..., None])}
    if review.model.monitor.modes:
        mode = curves.furthest_wear(review)
        kinds["wear"] = Trace(wear.ends, wear.values[:, np.arange(len(mode)), mode])
    return kinds | {"sensors": review.recent.sensors}


def _sampled(trace: Trace, step: int) -> Trace:
    kept = slice((len(trace.ends) - 1) % step, None, step)
    return Trace(trace.ends[kept], trace.values[kept])


def _averaged(trace: Trace, step: int) -> Trace:
    """The mean of each `step` periods, counted back from the last."""
    count, spare = divmod(len(trace.ends), step)
    runs = trace.values[spare:].reshape(count, step, *trace.values.shape[1:])
    return Trace(trace.ends[spare + step - 1 :: step], np.nanmean(runs, axis=1))


def _pack(trace: Trace, dtype: np.dtype[Any]) -> dict[str, Any]:
    """`(assets, lines, times)` codes, of which 0 is a gap, and `(assets, lines, 2)` ranges."""
    values = trace.values.transpose(1, 2, 0)
    low, high = (extreme.reduce(values, 2, keepdims=True) for extreme in (np.fmin, np.fmax))
    shares = (values - low) / np.where(high > low, high - low, 1)
    codes = np.nan_to_num(1 + np.round(shares * (np.iinfo(dtype).max - 1)))
    return {
        "times": trace.ends.tolist(),
        "lines": values.shape[1],
        "bytes": dtype.itemsize,
        "codes": _text(codes.astype(dtype)),
        "ranges": _text(np.concatenate([low, high], axis=2).astype("<f4")),
    }


def _text(values: Floats) -> str:
    return base64.b64encode(values.tobytes()).decode()
