"""All that the hazard reads about a fleet at one moment."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
from jax import Array

from jaxprob._arrays import Floats
from jaxprob._record import Record, static
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.features import Period
from jaxprob.fleet.features.cleaning import Flags
from jaxprob.fleet.health import FleetState, Monitor
from jaxprob.fleet.health.model import LEADS
from jaxprob.tables import InputError

FACTORS = ("model", "station")
BAND_ENDS = np.searchsorted(LEADS, 2.0 ** np.arange(6))
"""The positions in `LEADS` at which each band of time ahead ends. The first is one horizon."""


class Column(NamedTuple):
    """A `Feature` without its values."""

    source: str
    kind: str
    component: int | None = None


class Register(Record):
    """How the assets table becomes numbers.

    Attributes:
        names: The model, the station and then the attributes.
        levels: For each, the texts that its codes stand for, or None if it is a number.
    """

    names: tuple[str, ...] = static()
    levels: tuple[tuple[str, ...] | None, ...] = static()

    @classmethod
    def of(cls, data: FleetData, known: Flags) -> Self:
        """From the assets that are `known`, so that later ones change nothing."""
        columns = [
            _column(data, name) for name in dict.fromkeys([*FACTORS, *data.attributes.columns])
        ]
        levels = (
            tuple(sorted(column.filter(known).unique())) if column.dtype == pl.String else None
            for column in columns
        )
        return cls(tuple(column.name for column in columns), tuple(levels))

    def encode(self, data: FleetData) -> Floats:
        """`(assets, names)` numbers and codes. A text that was never seen has the code -1."""
        encoded = []
        for name, levels in zip(self.names, self.levels, strict=True):
            column = _column(data, name)
            if levels is not None:
                codes = dict(zip(levels, range(len(levels)), strict=True))
                column = column.cast(pl.String).replace_strict(codes, default=-1)
            encoded.append(column.cast(pl.Float32, strict=False).to_numpy())
        return np.column_stack(encoded)

    @property
    def columns(self) -> list[Column]:
        """What `encode` gives."""
        kinds = ("attribute" if levels is None else "group" for levels in self.levels)
        return [Column(name, kind) for name, kind in zip(self.names, kinds, strict=True)]


def _column(data: FleetData, name: str) -> pl.Series:
    if name not in FACTORS and name not in data.attributes:
        raise InputError(
            f"the model uses the attribute {name!r}; list it under [assets] attributes"
        )
    column = data.assets[name] if name in FACTORS else data.attributes[name]
    is_text = name in FACTORS or column.dtype == pl.String
    return column.cast(pl.String).fill_null("").str.to_lowercase() if is_text else column


class Inputs(NamedTuple):
    """NumPy or JAX arrays, with a row for each asset.

    Attributes:
        features: `(assets, columns)`, with the register's columns first.
        age: `(assets, components)` in periods, by use where that is recorded.
        pace: `(assets,)` the use to expect, against the usual.
        stress: `(assets, sensors)` the usual level of each sensor.
        wear: `(assets, modes, leads)` the cumulative hazard of each way to wear, at `LEADS`.
    """

    features: Any
    age: Any
    pace: Any
    stress: Any
    wear: Any


@jax.jit
def gather_inputs(monitor: Monitor, register: Array, state: FleetState, now: Period) -> Inputs:
    """From the fleet's state at the end of the period `now`, and its encoded register."""
    tracks, tracker = state.tracks, monitor.tracker
    features = [feature.values for feature in monitor.features(state, now)]
    wear = [mode.hazard(own.expected) for mode, own in zip(monitor.modes, state.wear, strict=True)]
    return Inputs(
        features=jnp.column_stack([register, *features]),
        age=tracker.age(tracks, now),
        pace=tracks.pace,
        stress=tracks.stress,
        wear=jnp.stack(wear, 1) if wear else jnp.zeros((len(register), 0, len(LEADS))),
    )


def name_columns(monitor: Monitor, register: Register, now: Period) -> list[Column]:
    """What each column of `Inputs.features` is."""
    found: list[Column] = []

    def collect(monitor: Monitor, now: Period) -> None:
        state = monitor.start(len(now.present))
        found.extend(Column(f.source, f.kind, f.component) for f in monitor.features(state, now))

    jax.eval_shape(collect, monitor, now)
    return register.columns + found
