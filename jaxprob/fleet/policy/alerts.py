"""Why a person should look at an asset, whatever its risk."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl
import scipy

from jaxprob import conformal
from jaxprob._arrays import Floats
from jaxprob._record import Record
from jaxprob.fleet.config import Config
from jaxprob.fleet.features import Fault, Period, Tracker, Tracks
from jaxprob.fleet.features.cleaning import Flags
from jaxprob.fleet.features.robust import empty_slices_allowed, spread
from jaxprob.fleet.policy.wording import describe_move, join
from jaxprob.fleet.risk import Landmarks

FALSE_ALARM_RATE = 0.008
"""The share of plans in which a sound asset's readings are called unusual."""

# In standard deviations of the noise: no limit is lower, and this one serves until there are data.
_LEAST_LIMIT, _UNTAUGHT_LIMIT = 2.5, 5.0
# The horizons before a failure or a service, in which an asset may not have been sound.
_RUN_UP = 6
# For this many horizons, an asset's own past is too short to show what is usual for it.
_SHORT_HISTORY = 4
_FEWEST_PEERS = 8
_FAULTS = {
    Fault.STUCK: "is stuck",
    Fault.OUT_OF_RANGE: "reads far outside its range",
    Fault.SHIFTED: "has jumped, as a new or failed probe does",
    Fault.SILENT: "has stopped reporting",
}
_HEADLINES = {
    "Urgent": "will probably fail before a service can be carried out",
    "Unusual": "read far from usual",
    "Sensor fault": "had a sensor that cannot be trusted",
    "Silent": "sent no recent readings",
    "Short history": "had too few readings to show what is usual",
}
_FLEET_WIDE = 0.25


class Limits(Record):
    """How far each sensor may depart from an asset's own past before that is unusual.

    Attributes:
        departure: `(conditions,)` in standard deviations of the noise.
    """

    departure: Floats

    @classmethod
    def fit(cls, landmarks: Landmarks, departures: Floats, horizon: int, *, taught: bool) -> Self:
        """Conformal quantiles of the `(rows, conditions)` departures of sound assets.

        Until failures have `taught` which departures are harmless, one that lasts is not counted
        as sound.
        """
        sizes, time = np.abs(departures), landmarks.time.min(1)
        sound = (time >= np.minimum(_RUN_UP * horizon, landmarks.back)) & (landmarks.weight > 0)
        if not taught:
            high, later = (sizes > _LEAST_LIMIT).any(1), landmarks.later(2 * horizon)
            lasting = np.flatnonzero((later >= 0) & high & high[later])
            sound[lasting] = sound[later[lasting]] = False
        alpha = FALSE_ALARM_RATE / max(sizes.shape[1], 1)
        if sound.sum() < 2 / alpha:
            return cls(np.full(sizes.shape[1], _UNTAUGHT_LIMIT))
        limits = [float(conformal.quantile(column, alpha=alpha)) for column in sizes[sound].T]
        return cls(np.maximum(limits, _LEAST_LIMIT))


class Trouble(NamedTuple):
    """What is amiss with each asset's readings.

    Attributes:
        unusual: Sentences about readings far from usual, or "".
        untrusted: Sentences about readings that are faulty, stale or too few, or "".
        vouched: Whether recent readings that can be trusted cover the asset.
        gone: Whether it has been silent for so long that it may have left the fleet.
    """

    unusual: list[str]
    untrusted: list[str]
    vouched: Flags
    gone: Flags


def find_trouble(
    tracker: Tracker,
    limits: Limits,
    tracks: Tracks,
    now: Period,
    config: Config,
    *,
    models: Floats,
    suspect: Flags,
    warns: bool,
    needs_baseline: bool,
) -> Trouble:
    """Look over every asset's readings.

    Args:
        tracker: As fitted, and `limits` likewise.
        limits: As fitted.
        tracks: On the host.
        now: The last period.
        config: For its clock.
        models: `(assets,)` codes. Assets of one model are peers.
        suspect: `(assets,)` whose risk was already raised, so that a short silence matters.
        warns: Whether the model has learned to price what the sensors show.
        needs_baseline: Whether it does so by comparing each asset with its own past.
    """
    layout, assets = tracker.layout, len(now.present)
    unusual, untrusted = [""] * assets, [""] * assets
    if not tracker.names:
        return Trouble(unusual, untrusted, np.zeros(assets, bool), np.zeros(assets, bool))

    def say(periods: float) -> str:
        return config.clock.say_length(periods * config.period)

    followed, faults = np.asarray(tracks.followed), np.asarray(tracks.trust.fault)
    stale = np.asarray(tracks.unread) > layout.stale_after
    short = followed < _SHORT_HISTORY * layout.horizon
    excess = np.where(stale[:, None], 0, tracks.excess)
    far = np.abs(excess) > limits.departure
    # An asset that was old when its readings began may have been worn all along.
    late = needs_baseline & short & (now.age.max(1) > followed + layout.horizon) & ~stale
    # Peers matter where levels are not priced, and most where an asset's own past is short.
    strictness = np.select([late | (short & (not warns)), [not warns]], [1, 2], np.inf)
    apart = _apart_from_peers(tracker, tracks, models, now.present & ~stale, strictness) * ~far
    for asset in np.flatnonzero(far.any(1) | apart.any(1)):
        own = [
            describe_move(tracker, s, excess[asset, s])
            for s in _leading(far[asset] * excess[asset])
        ]
        peers = [describe_move(tracker, s, apart[asset, s]) for s in _leading(apart[asset])]
        parts = [f"{join(own)} against its own past"] * bool(own)
        parts += [f"{join(peers)} against like assets"] * bool(peers)
        unusual[asset] = f"Unusual: {'; '.join(parts)}."

    silent = now.quiet > np.where(suspect, 1, 2) * max(layout.stale_after, layout.long_gap)
    silent &= np.isfinite(now.quiet) | (now.on_record > layout.stale_after)
    gone = np.isfinite(now.quiet) & (now.quiet > layout.gone_after)
    for asset in np.flatnonzero((silent & ~now.down) | faults.any(1) | late):
        if silent[asset]:
            length = f"for {say(now.quiet[asset])}" if np.isfinite(now.quiet[asset]) else "at all"
            untrusted[asset] = f"Silent: no readings {length}." + " Is it still in use?" * int(
                gone[asset]
            )
        elif faults[asset].any():
            named = zip(tracker.names, faults[asset], strict=True)
            untrusted[asset] = (
                f"Sensor fault: {join([f'{n} {_FAULTS[f]}' for n, f in named if f])}."
            )
        else:
            untrusted[asset] = f"Short history: its readings began only {say(followed[asset])} ago."
    vouched = ~(stale | late | now.down | faults[:, : len(tracker.conditions)].any(1))
    return Trouble(unusual, untrusted, vouched, gone)


def _leading(sizes: Floats) -> list[int]:
    """The two sensors with the largest sizes that are not 0."""
    return [int(s) for s in np.argsort(-np.abs(sizes))[:2] if sizes[s]]


@empty_slices_allowed()
def _apart_from_peers(
    tracker: Tracker, tracks: Tracks, models: Floats, reporting: Flags, strictness: Floats
) -> Floats:
    """`(assets, conditions)` the distance from like assets' median, where too far for chance."""
    total, weight = np.asarray(tracks.levels.total[1]), np.asarray(tracks.levels.weight[1])
    usable = reporting[:, None] & tracker.trust_rules.smooth & (weight > 0)
    distance = np.where(usable, total / np.where(usable, weight, 1), np.nan)
    if (count := int(reporting.sum())) < _FEWEST_PEERS:
        return np.zeros(distance.shape)
    distance -= np.nanmedian(distance, axis=0)
    codes, sizes = np.unique(models[reporting], return_counts=True)
    for code in codes[sizes >= _FEWEST_PEERS]:
        distance[models == code] -= np.nanmedian(distance[models == code], axis=0)
    # A median absolute deviation is as sure as a standard deviation of about a third as many.
    limit = scipy.stats.t.isf(FALSE_ALARM_RATE / 8 / max(distance.shape[1], 1), count / 3)
    return np.where(
        np.abs(distance) > strictness[:, None] * limit * np.fmax(spread(distance), 1), distance, 0
    )


def headlines(plan: pl.DataFrame) -> list[str]:
    """A sentence for each kind of alert in a plan, with the first assets that carry it."""
    found = []
    for kind, saying in _HEADLINES.items():
        names = plan.filter(pl.col("alert").str.contains(rf"(^|\. ){kind}:"))["asset"]
        if len(names):
            wide = len(names) >= max(_FLEET_WIDE * plan.height, 3)
            listed = ", ".join(names.head(5)) + ", ..." * (len(names) > 5)
            count = f"{len(names):,} of {plan.height:,} assets"
            found.append(f"{'Across the fleet, ' * wide}{count} {saying}: {listed}.")
    return found


def is_fleet_wide(flags: Flags) -> bool:
    """Whether so many share a trouble that it must be told even where a service is planned."""
    return bool(flags.sum() >= max(_FLEET_WIDE * len(flags), 3))
