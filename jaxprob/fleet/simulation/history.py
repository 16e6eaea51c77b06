"""A simulated fleet's past, as the tables that a utility would have."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
from jax import Array
from numpy.typing import ArrayLike

from jaxprob import tables
from jaxprob._files import PathLike
from jaxprob._outputs import LEDGER, write_outputs
from jaxprob.fleet.data import FleetData, Readings
from jaxprob.fleet.simulation import plant as physics
from jaxprob.fleet.simulation.components import Component, components_of
from jaxprob.fleet.simulation.loop import Outcome, World, commission, operators, renew, run_policy

START = np.datetime64("2024-01-01", "ms")
MAX_PUMP_DAYS = 4_000_000
_SETTINGS = """\
simulated = true  # The report says so. Leave this out for a real fleet.
horizon = "7d"

[sensors]
condition = {condition}
context = ["load"]
units = {{ {units} }}

[costs]
service = 1000
failure = 10000
currency = "€"
"""
_UNITS = {
    "vibration": "mm/s",
    "temperature": "°C",
    "pressure": "bar",
    "current": "A",
    "load": "share of rated",
}
_DAY, _HOUR, _MINUTE = (np.timedelta64(1, unit) for unit in ("D", "h", "m"))
# Optimising less halves the time to compile, and the simulation runs no slower.
_QUICK_TO_COMPILE = {"xla_backend_optimization_level": 1}


class _Weeks(NamedTuple):
    """What happened. With components, the last three have an axis of parts before the pumps.

    Attributes:
        readings: `(sensors, pumps, hours)`.
        failed: `(days, pumps)`, at the end of the day. So is `serviced`.
        risk: `(weeks, pumps)`, on the Monday after.
    """

    readings: Any
    failed: Any
    serviced: Any
    risk: Any


@dataclass(frozen=True, repr=False)
class History:
    """The three tables, the truth behind them, and the world from which `step` can go on.

    Attributes:
        truth: Each pump's true chance `p_true` of failing within 7 days of each Monday `as_of`.
            With components, `p_true_<component>` is each part's.
    """

    assets: pl.DataFrame
    sensors: pl.DataFrame
    events: pl.DataFrame
    truth: pl.DataFrame
    plant: physics.Plant
    world: World
    seed: int

    @property
    def components(self) -> tuple[str, ...]:
        """The names of the parts, in the order that `step` takes them. Empty if there are none."""
        return tuple(part.name for part in self.plant.components)

    def step(self, service: ArrayLike) -> Self:
        """Service these parts on Monday at 00:00, and leave the fleet alone for a week.

        The weather and the luck depend only on the seed and the date, so all policies meet the
        same. A pump that is still down for repair is not serviced.

        Args:
            service: `(assets, components)` flags; with no components `(assets, 1)` or `(assets,)`.

        Returns:
            That week alone: its readings and events, and the truth on the next Monday. Its own
            `step` gives the week after.
        """
        flags, shape = np.asarray(service), (self.assets.height, len(self.components) or 1)
        if flags.ndim == 1 and not self.components:
            flags = flags[:, None]
        if flags.shape != shape or flags.dtype != bool:
            raise ValueError(f"service must be {shape} booleans; got {flags.shape} {flags.dtype}")
        by_part = flags.T.reshape(self.plant.stress.shape)
        key = jax.random.fold_in(jax.random.key(self.seed), self.world.day)
        world, serviced, week = _run_week(key, self.plant, self.world, by_part)
        monday, names = START + int(self.world.day) * _DAY, self.assets["asset"]
        sensors, events, truth = _tables(jax.device_get(week), monday, names, self.plant)
        kinds = np.where(np.asarray(serviced)[None], "service", "")
        services = _events(kinds, np.array([monday]), names, self.plant)
        events = pl.concat([services, events])
        return replace(self, sensors=sensors, events=events, truth=truth, world=world)

    def added_to(self, data: FleetData) -> FleetData:
        """`data`, as loaded from earlier weeks of this simulation, with these rows added."""

        def as_loaded(rows: pl.DataFrame, like: pl.DataFrame) -> pl.DataFrame:
            asset = pl.col("asset").cast(pl.String).cast(pl.Enum(data.assets["asset"]))
            rows = rows.with_columns(asset.to_physical(), pl.col("time").dt.epoch("ms") / 1000)
            return pl.concat([like, rows], how="diagonal_relaxed").cast(like.schema)

        readings = as_loaded(self.sensors, data.sensors.frame()).sort("asset", maintain_order=True)
        events = as_loaded(self.events, data.events).sort(pl.all())
        return replace(data, sensors=Readings.of(readings), events=events)

    def write(self, folder: PathLike) -> None:
        """Write a folder that `fleet.load` reads, with the truth beside it.

        Raises:
            FileExistsError: If the folder holds other files, which might be a real fleet's, or
                simulated ones that have been changed.
        """
        path = Path(folder)
        if (
            path.is_dir()
            and any(file.name != LEDGER for file in path.iterdir())
            and not (path / "SIMULATED.txt").exists()
        ):
            raise FileExistsError(f"{path} is not empty; simulate into a new folder")
        self.sensors.write_parquet(readings := io.BytesIO(), compression="lz4")
        files = {
            "SIMULATED.txt": b"Made by `jaxprob fleet simulate`. truth.csv is for scoring only.\n",
            "fleet.toml": _settings(self.plant).encode(),
            "sensors.parquet": readings.getvalue(),
            "assets.csv": tables.csv_bytes(self.assets),
            "events.csv": tables.csv_bytes(self.events),
            "truth.csv": tables.csv_bytes(self.truth),
        }
        write_outputs({path / name: ("simulation", content) for name, content in files.items()})

    def __repr__(self) -> str:
        counts = dict(self.events["event"].value_counts().rows())
        return (
            f"Simulated {self.assets.height:,} pumps for {int(self.world.day) // 7} weeks: "
            f"{counts.get('failure', 0):,} failures and {counts.get('service', 0):,} services."
        )


def simulate(
    *,
    seed: int = 0,
    num_assets: int = 200,
    num_stations: int = 40,
    weeks: int = 104,
    process: physics.Process = "crack",
    components: int | Sequence[str] | None = None,
) -> History:
    """Simulate hourly readings from 2024-01-01, under a yearly overhaul and attentive operators.

    Args:
        seed: The same seed gives the same fleet.
        num_assets: How many pumps.
        num_stations: How many stations they are shared among.
        weeks: How long a history.
        process: How damage grows: a `"crack"` that feeds on itself, or `"shocks"` that add up.
        components: How many parts a pump has, or their names. Each has its own damage, age, costs
            and signature in the sensors, which then include pressure and current. The first four
            are a bearing, a seal, an impeller and a motor. By default a pump is one piece.

    Returns:
        The tables and the truth. `write` saves them, and `step` goes on in closed loop.
    """
    if min(num_assets, num_stations, weeks) < 1 or num_assets * weeks * 7 > MAX_PUMP_DAYS:
        raise ValueError(f"sizes must be positive, and at most {MAX_PUMP_DAYS:,} pump-days")
    if process not in ("crack", "shocks"):
        raise ValueError(f"process must be 'crack' or 'shocks'; got {process!r}")
    sizes, parts = (num_assets, min(num_stations, num_assets), weeks), components_of(components)
    plant, world, first_age, past = _run(jax.random.key(seed), *sizes, process, parts)
    names = pl.Series("asset", [f"P{n + 1:0{len(str(num_assets))}}" for n in range(num_assets)])
    days_old = np.asarray(first_age).reshape(-1, num_assets)[0].astype(int)
    assets = names.to_frame().with_columns(
        model=pl.Series([f"M{n + 1}" for n in plant.model.tolist()]),
        station=pl.Series([f"S{n + 1:02}" for n in plant.station.tolist()]),
        installed=pl.Series(START - days_old * _DAY).dt.date(),
    )
    return History(assets, *_tables(jax.device_get(past), START, names, plant), plant, world, seed)


def _settings(plant: physics.Plant) -> str:
    units = ", ".join(f'{name} = "{_UNITS[name]}"' for name in (*plant.condition, "load"))
    return _SETTINGS.format(condition=json.dumps(plant.condition), units=units) + "".join(
        f"\n[components.{_toml_key(part.name)}]\n"
        f"service = {part.service_cost}\nfailure = {part.failure_cost}\n"
        for part in plant.components
    )


def _toml_key(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else json.dumps(name, ensure_ascii=False)


def _tables(
    past: _Weeks, start: np.datetime64, names: pl.Series, plant: physics.Plant
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The sensors, the events and the truth."""
    read = ~np.isnan(past.readings[0])
    owners = np.arange(len(names), dtype=np.uint32).repeat(read.sum(1))
    sensors = {
        "asset": names.cast(pl.Enum(names))[owners],
        "time": np.broadcast_to(start + np.arange(read.shape[1]) * _HOUR, read.shape)[read],
    } | {name: past.readings[i][read] for i, name in enumerate((*plant.condition, "load"))}
    nights = start + (np.arange(len(past.failed)) + 1) * _DAY - 30 * _MINUTE
    kinds = np.select([past.failed, past.serviced], ["failure", "service"], "")
    events = _events(kinds, nights, names, plant)
    return pl.DataFrame(sensors), events, _truth(past.risk, start, names, plant)


def _events(kinds: Any, times: Any, names: pl.Series, plant: physics.Plant) -> pl.DataFrame:
    """A row for each of the `kinds` that is not empty. Their first axis has these `times`."""
    where = np.nonzero(kinds)
    events = pl.DataFrame({"asset": names[where[-1]], "time": times[where[0]]})
    events = events.with_columns(event=pl.Series(kinds[where], dtype=pl.String))
    if not plant.components:
        return events
    return events.with_columns(component=pl.Series([p.name for p in plant.components])[where[1]])


def _truth(risk: Any, start: np.datetime64, names: pl.Series, plant: physics.Plant) -> pl.DataFrame:
    week, owner = np.indices((len(risk), len(names))).reshape(2, -1)
    mondays = pl.Series(start + (week + 1) * 7 * _DAY).dt.date()
    parts = {f"p_true_{part.name}": risk[:, i].ravel() for i, part in enumerate(plant.components)}
    whole = -np.expm1(np.log1p(-risk).sum(1)) if parts else risk  # Parts fail independently.
    return pl.DataFrame({"asset": names[owner], "as_of": mondays, "p_true": whole.ravel()} | parts)


@partial(jax.jit, static_argnums=(1, 2, 3, 4, 5), compiler_options=_QUICK_TO_COMPILE)
def _run(
    key: Array,
    assets: int,
    stations: int,
    weeks: int,
    process: physics.Process,
    components: tuple[Component, ...],
) -> tuple[physics.Plant, World, Array, _Weeks]:
    keys = jax.random.split(key, 5)
    plant = physics.build(keys[0], assets, stations, process, components)
    first = commission(keys[1], plant)
    memory = keys[2], jnp.full(assets, jnp.nan)
    world, outcome = run_policy(keys[3], plant, first, operators, memory, num_days=7 * weeks)
    return plant, world, first.life.age, _weeks(keys[4], plant, outcome)


@partial(jax.jit, compiler_options=_QUICK_TO_COMPILE)
def _run_week(
    key: Array, plant: physics.Plant, world: World, service: Array
) -> tuple[World, Array, _Weeks]:
    keys = jax.random.split(key, 3)
    serviced = service & ~plant.any_part(world.down > 0)
    world = world._replace(life=renew(keys[0], plant, world.life, serviced))
    idle = jnp.zeros_like(service)
    world, outcome = run_policy(keys[1], plant, world, lambda *_: (None, idle), None, num_days=7)
    week = _weeks(keys[2], plant, outcome)
    # A pump sends nothing while it is serviced, so no reading straddles two lives.
    first_hour = jnp.where(plant.any_part(serviced), jnp.nan, week.readings[..., 0])
    return world, serviced, week._replace(readings=week.readings.at[..., 0].set(first_hour))


def _weeks(key: Array, plant: physics.Plant, outcome: Outcome) -> _Weeks:
    mondays = jax.tree.map(lambda daily: daily[6::7], (outcome.life, outcome.seen.number + 1))
    risk = jax.lax.map(
        lambda now: physics.true_risk(jax.random.fold_in(key, now[1]), plant, *now), mondays
    )
    hourly = outcome.seen.readings
    readings = hourly.reshape(-1, *hourly.shape[2:]).T
    return _Weeks(readings, outcome.seen.failed, outcome.serviced, risk)
