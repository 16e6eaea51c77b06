"""A fleet's three tables, read and checked."""

from jaxprob.fleet.data.fleet_data import FleetData
from jaxprob.fleet.data.loading import load, load_parts
from jaxprob.fleet.data.readings import Readings

__all__ = ["FleetData", "Readings", "load", "load_parts"]
