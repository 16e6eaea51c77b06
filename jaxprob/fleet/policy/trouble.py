"""What is amiss with each asset's readings: unusual, faulty, stale or too few."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from jaxprob._arrays import Floats
from jaxprob.fleet.config import Config
from jaxprob.fleet.features import Fault, Period, Tracker, Tracks
from jaxprob.fleet.features.cleaning import Flags
from jaxprob.fleet.features.robust import empty_slices_allowed, spread
from jaxprob.fleet.policy.alerts import FALSE_ALARM_RATE, Limits
from jaxprob.fleet.policy.wording import allowing, describe_move, join

# For this many horizons, an asset's own past is too short to show what is usual for it.
# Wear that was there from the start takes longer to show.
_SHORT_HISTORY, _SHORT_IF_OLD = 4, 8
_FEWEST_PEERS = 8
_PEER_FALSE_ALARM_RATE = FALSE_ALARM_RATE / 8
# A departure has levelled off when less than this share of it is recent.
_LEVELLED_OFF = 0.25
# A sensor is on the move when it has gone this share of `Limits.together` recently.
_ON_THE_MOVE = 0.6
_FAULTS = {
    Fault.STUCK: "is stuck",
    Fault.OUT_OF_RANGE: "reads far outside its range",
    Fault.SHIFTED: "has jumped like a new or failed probe",
    Fault.SILENT: "has stopped reporting",
}


class Trouble(NamedTuple):
    """One entry for each asset.

    Attributes:
        unusual: A sentence about readings far from usual, or "".
        untrusted: A sentence about readings that are faulty, stale or too few, or "".
        doubted: The sensors that are set aside as a precaution and have no fault, or "".
        blind: Whether it has no recent readings, or no past to compare them with.
        vouched: Whether recent readings that can be trusted, from every sensor, cover it.
        gone: Whether it has been silent for so long that it may have left the fleet.
    """

    unusual: list[str]
    untrusted: list[str]
    doubted: list[str]
    blind: Flags
    vouched: Flags
    gone: Flags


@dataclass(frozen=True)
class Lookout:
    """Looks over every asset's readings at the end of the period `now`.

    Attributes:
        tracks: On the host.
        models: `(assets,)` codes. Assets of one model are peers.
        suspect: `(assets,)` whose risk was already raised, so that a short silence matters.
        warns: Whether the model has learned to price what the sensors show.
        needs_baseline: Whether it does so by comparing each asset with its own past.
    """

    tracker: Tracker
    limits: Limits
    tracks: Tracks
    now: Period
    config: Config
    models: Floats
    suspect: Flags
    warns: bool
    needs_baseline: bool

    def trouble(self) -> Trouble:
        """All that it finds."""
        now, conditions = self.now, self.tracker.conditions
        nothing, nobody = [""] * len(now.present), np.zeros(len(now.present), bool)
        if not self.tracker.names:
            return Trouble(nothing, nothing, nothing, nobody, nobody, nobody)
        faulty = np.asarray(self.tracks.trust.fault)[:, : len(conditions)] != Fault.NONE
        set_aside = (np.asarray(self.tracks.trust.shifted_for) > 0) & ~faulty
        doubted = list(nothing)
        for asset in np.flatnonzero(set_aside.any(1)):
            doubted[asset] = join([conditions[s] for s in np.flatnonzero(set_aside[asset])])
        blind = self._stale | self._began_late
        vouched = ~(blind | now.down | (faulty | set_aside).any(1))
        return Trouble(self._unusual(), self._untrusted(), doubted, blind, vouched, self._gone)

    @cached_property
    def _stale(self) -> Flags:
        return np.asarray(self.tracks.unread) > self.tracker.layout.stale_after

    @cached_property
    def _short(self) -> Flags:
        return np.asarray(self.tracks.followed) < _SHORT_HISTORY * self.tracker.layout.horizon

    @cached_property
    def _began_late(self) -> Flags:
        """An asset that was old when its readings began may have been worn all along."""
        unseen = self.now.age.max(1) - np.asarray(self.tracks.followed)
        old = (unseen > self.tracker.layout.horizon) & np.isfinite(self.now.quiet)
        short = np.asarray(self.tracks.followed) < _SHORT_IF_OLD * self.tracker.layout.horizon
        return np.array(self.needs_baseline & short & old)

    @cached_property
    def _faults(self) -> Floats:
        """`(assets, sensors)`. A new probe's gain is unknown, which matters once wear shows."""
        faults, new = np.array(self.tracks.trust.fault), np.asarray(self.tracks.trust.new_probe)
        of_conditions = faults[:, : new.shape[1]]
        of_conditions[self.suspect[:, None] & new & (of_conditions == Fault.NONE)] = Fault.SHIFTED
        return faults

    @cached_property
    def _gone(self) -> Flags:
        return self.tracker.layout.may_be_gone(self.now.quiet)

    def _unusual(self) -> list[str]:
        own = self._apart_from_own_past()
        peers = np.where(own == 0, self._apart_from_peers(), 0)
        sentences = [""] * len(own)
        for asset in np.flatnonzero(own.any(1) | peers.any(1)):
            moves = {
                f"its own past{allowing(self.tracker)}": own[asset],
                "like assets": peers[asset],
            }
            parts = [f"{self._say(x)} against {what}" for what, x in moves.items() if x.any()]
            sentences[asset] = f"Unusual: {'; '.join(parts)}."
        return sentences

    def _say(self, moves: Floats) -> str:
        """The two largest of one asset's moves."""
        largest = [int(s) for s in np.argsort(-np.abs(moves))[:2] if moves[s]]
        units = self.config.sensors.units
        return join([describe_move(self.tracker, s, moves[s], units) for s in largest])

    @empty_slices_allowed()
    def _apart_from_own_past(self) -> Floats:
        """`(assets, conditions)` the departures that are past their limits, and otherwise 0."""
        excess = np.where(self._stale[:, None], 0, self.tracks.excess)
        fast, _, slow = self._levels
        size = np.minimum(np.abs(excess), np.abs(excess - self._deeper_season(excess)))
        recent = (fast - slow) * np.sign(excess)
        # Wear goes on growing. A modest departure that has levelled off is a new way of running.
        levelled_off = recent < _LEVELLED_OFF * np.abs(excess)
        alone = size > np.where(levelled_off, 2, 1) * self.limits.departure
        moving = (size > self.limits.together) & (recent > _ON_THE_MOVE * self.limits.together)
        together = moving & (moving.sum(1, keepdims=True) >= 2)
        return np.where(alone | together, excess, 0)

    def _deeper_season(self, excess: Floats) -> Floats:
        """`(conditions,)` what the fleet shares, up to as much again as its history has shown.

        A history of under a year has seen only part of the seasons' swing.
        """
        rules, reporting = self.tracker.period_rules, self.now.present & ~self._stale
        if not rules.share or reporting.sum() < _FEWEST_PEERS:
            return np.zeros(excess.shape[1])
        reach = np.nan_to_num(rules.weather_limit, posinf=0)
        return np.array(np.median(excess[reporting], axis=0).clip(-reach, reach))

    @cached_property
    def _levels(self) -> Floats:
        """`(3, assets, conditions)` the fast, middling and slow means."""
        total, weight = np.asarray(self.tracks.levels.total), np.asarray(self.tracks.levels.weight)
        return np.array(total / np.where(weight > 0, weight, np.nan))

    @empty_slices_allowed()
    def _apart_from_peers(self) -> Floats:
        """`(assets, conditions)` the distance from like assets' median, where beyond chance."""
        reporting, models = self.now.present & ~self._stale, self.models
        usable = reporting[:, None] & self.tracker.trust_rules.smooth
        distance = np.where(usable, self._levels[1], np.nan)
        if (count := int(reporting.sum())) < _FEWEST_PEERS:
            return np.zeros(distance.shape)
        distance -= np.nanmedian(distance, axis=0)
        codes, sizes = np.unique(models[reporting], return_counts=True)
        for code in codes[sizes >= _FEWEST_PEERS]:
            distance[models == code] -= np.nanmedian(distance[models == code], axis=0)
        # A median absolute deviation is as sure as a standard deviation of about a third as many.
        chance = scipy.stats.t.isf(_PEER_FALSE_ALARM_RATE / max(distance.shape[1], 1), count / 3)
        # Peers matter where levels are not priced, and most where an asset's own past is short.
        leniency = np.full(len(models), np.inf) if self.warns else np.where(self._short, 1, 2)
        limit = np.where(self._began_late, 1, leniency)[:, None] * chance
        apart: Flags = np.abs(distance) > limit * np.fmax(spread(distance), 1)
        return np.array(np.where(apart, distance, 0))

    def _untrusted(self) -> list[str]:
        now, layout, faults = self.now, self.tracker.layout, self._faults
        unread, followed = np.asarray(self.tracks.unread), np.asarray(self.tracks.followed)
        too_long = np.where(self.suspect, 1, 2) * max(layout.stale_after, layout.long_gap)
        silent = (now.quiet > too_long) & ~now.down
        silent &= np.isfinite(now.quiet) | (now.on_record > layout.stale_after)
        # A dead probe can read as "off", and so can a dead hour meter if it lasts beyond any rest.
        resting = (now.readings.use == 0) & (unread <= self.tracker.longest_rest)
        useless = (now.quiet <= layout.stale_after) & ~resting & ~now.down
        useless &= (np.minimum(unread, now.on_record) > too_long) & bool(self.tracker.conditions)

        sentences = [""] * len(silent)
        for asset in np.flatnonzero(silent | faults.any(1) | useless | self._began_late):
            if silent[asset]:
                quiet = now.quiet[asset]
                length = f"for {self._length(quiet)}" if np.isfinite(quiet) else "at all"
                question = " Is it still in use?" if self._gone[asset] else ""
                sentences[asset] = f"Silent: no readings {length}.{question}"
            elif faults[asset].any():
                named = zip(self.tracker.names, faults[asset], strict=True)
                listed = join([f"{name} {_FAULTS[fault]}" for name, fault in named if fault])
                sentences[asset] = f"Sensor fault: {listed}."
            elif useless[asset]:
                length = self._length(min(unread[asset], now.on_record[asset]))
                sentences[asset] = f"Idle: its readings have said off, or been blank, for {length}."
            elif followed[asset] == 0:
                sentences[asset] = "Short history: none of its readings can be trusted yet."
            else:
                length = self._length(followed[asset])
                sentences[asset] = f"Short history: its readings began only {length} ago."
        return sentences

    def _length(self, periods: float) -> str:
        return self.config.clock.say_length(periods * self.config.period)
