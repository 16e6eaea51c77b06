"""Carry a fitted model through a fleet's history, up to the moments at which it must plan."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxprob._arrays import Floats
from jaxprob._record import Record
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.features import Period, Timeline
from jaxprob.fleet.features.cleaning import Flags
from jaxprob.fleet.health import FleetState
from jaxprob.fleet.model import FleetModel
from jaxprob.fleet.risk import Inputs, gather_inputs
from jaxprob.fleet.risk.inputs import BAND_ENDS
from jaxprob.fleet.risk.level import Level


class Wager(Record):
    """The hazards forecast at the start of this horizon, and how they have fared since.

    Attributes:
        hazard: `(assets, components)`.
        running: `(assets, components)` whether each unit has been watched throughout.
        survived: `(assets, components)` the share of the horizon, so far.
        failed: `(assets, components)`.
    """

    hazard: Floats
    running: Flags
    survived: Floats
    failed: Flags

    @classmethod
    def of(cls, hazard: Floats, running: Flags) -> Self:
        """At the start of a horizon."""
        running = np.broadcast_to(running[:, None], hazard.shape).copy()
        return cls(hazard, running, np.zeros(hazard.shape), np.zeros(hazard.shape, bool))

    def after(self, now: Period, watched: Flags, horizon: int) -> Self:
        """A period later."""
        running = self.running & (watched[:, None] | now.failed) & ~now.renewed & ~now.failed
        failed = self.failed | (self.running & now.failed)
        return self.replace(
            running=running, survived=self.survived + running / horizon, failed=failed
        )

    def settle(self, level: Level) -> Level:
        """What the horizon's outcomes say about the fleet's level."""
        survived = float((self.hazard * self.survived)[~self.failed].sum())
        return level.update(survived, self.hazard[self.failed])


class Memory(Record):
    """All that a plan needs from the past. Its size does not grow with history."""

    fleet: FleetState
    level: Level
    wager: Wager | None


class Snapshot(NamedTuple):
    """A fleet at the end of the period `now`, which is the time `as_of`."""

    as_of: float
    now: Period
    memory: Memory


def follow(
    model: FleetModel, data: FleetData, timeline: Timeline, memory: Memory | None = None
) -> Iterator[Snapshot]:
    """Step through a timeline, from `memory` or from the beginning.

    From the end of the model's own history on, the fleet's level follows its failures.
    """
    layout, register = model.monitor.tracker.layout, model.risk.register.encode(data)
    level, wager = (memory.level, memory.wager) if memory else (model.risk.level, None)
    states = model.monitor.follow(timeline, memory.fleet if memory else None)
    for end, (now, state) in zip(timeline.ends, states, strict=True):
        heard = (now.quiet <= layout.patience) | np.isinf(now.quiet)
        watched = now.present & ~now.down & heard
        if wager:
            wager = wager.after(now, watched, layout.horizon)
        since_fit = round((end - model.until) / data.config.period)
        if since_fit >= 0 and since_fit % layout.horizon == 0:
            # A log with no failure at all may hold only survivors, and must not lower the risk.
            level = wager.settle(level) if wager and now.failures.any() else level
            inputs = read_inputs(model, register, state, now)
            hazard = model.risk.within_horizon(inputs._replace(wear=inputs.wear[..., BAND_ENDS]))
            wager = Wager.of(hazard, watched)
        yield Snapshot(float(end), now, Memory(state, level, wager))


def read_inputs(model: FleetModel, register: Floats, state: FleetState, now: Period) -> Inputs:
    """What the hazard reads, on the host."""
    inputs: Inputs = jax.device_get(gather_inputs(model.monitor, register, state, now))
    return inputs
