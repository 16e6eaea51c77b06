"""Run a fleet weekly: resume the filters, refit, log every decision and watch for drift."""

from jaxprob.fleet.operation.evidence import Effects, effects
from jaxprob.fleet.operation.logbook import undo
from jaxprob.fleet.operation.weekly import update

__all__ = ["Effects", "effects", "undo", "update"]
