"""A simulated pump fleet that knows its true risk, for demonstrations and closed-loop trials."""

from jaxprob.fleet.simulation.history import History, simulate
from jaxprob.fleet.simulation.loop import Day, Outcome, Policy, World, run_policy

__all__ = ["Day", "History", "Outcome", "Policy", "World", "run_policy", "simulate"]
