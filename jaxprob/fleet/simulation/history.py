"""A simulated fleet's past, as the tables that a utility would have."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
from jax import Array

from jaxprob import tables
from jaxprob._files import PathLike, atomic_write, write_together
from jaxprob.fleet.simulation import plant as physics
from jaxprob.fleet.simulation.loop import World, commission, operators, run_policy

START = np.datetime64("2024-01-01", "ms")
MAX_PUMP_DAYS = 4_000_000
_SETTINGS = """\
horizon = "7d"

[sensors]
condition = ["vibration", "temperature"]
context = ["load"]

[costs]
service = 1000
failure = 10000
"""


@dataclass(frozen=True, repr=False)
class History:
    """The three tables, the truth behind them, and the world from which `run_policy` can go on.

    Attributes:
        truth: Each pump's true chance `p_true` of failing within 7 days of each Monday `as_of`.
    """

    assets: pl.DataFrame
    sensors: pl.DataFrame
    events: pl.DataFrame
    truth: pl.DataFrame
    plant: physics.Plant
    world: World

    def write(self, folder: PathLike) -> None:
        """Write a folder that `fleet.load` reads, with the truth beside it.

        Raises:
            FileExistsError: If the folder holds other files, which might be a real fleet's.
        """
        path = Path(folder)
        if path.is_dir() and any(path.iterdir()) and not (path / "SIMULATED.txt").exists():
            raise FileExistsError(f"{path} is not empty; simulate into a new folder")
        files = {
            "SIMULATED.txt": b"Made by `jaxprob fleet simulate`. truth.csv is for scoring only.\n",
            "fleet.toml": _SETTINGS.encode(),
            "assets.csv": tables.csv_bytes(self.assets),
            "events.csv": tables.csv_bytes(self.events),
            "truth.csv": tables.csv_bytes(self.truth),
        }
        with atomic_write(path / "sensors.parquet") as file:
            self.sensors.write_parquet(file, compression="lz4")
            write_together({path / name: content for name, content in files.items()})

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
) -> History:
    """Simulate hourly readings from 2024-01-01, under a yearly overhaul and attentive operators.

    `process` is how damage grows: a `"crack"` that feeds on itself, or `"shocks"` that add up.
    """
    if min(num_assets, num_stations, weeks) < 1 or num_assets * weeks * 7 > MAX_PUMP_DAYS:
        raise ValueError(f"sizes must be positive, and at most {MAX_PUMP_DAYS:,} pump-days")
    if process not in ("crack", "shocks"):
        raise ValueError(f"process must be 'crack' or 'shocks'; got {process!r}")
    sizes = num_assets, min(num_stations, num_assets), weeks
    plant, world, *past = _run(jax.random.key(seed), *sizes, process)
    readings, failed, serviced, first_age, risk = map(np.asarray, past)
    names = pl.Series("asset", [f"P{n + 1:0{len(str(num_assets))}}" for n in range(num_assets)])
    day, hour, minute = (np.timedelta64(1, unit) for unit in ("D", "h", "m"))
    read = ~np.isnan(readings[0])
    sensors = {
        "asset": names.cast(pl.Enum(names))[
            np.arange(num_assets, dtype=np.uint32).repeat(read.sum(1))
        ],
        "time": np.broadcast_to(START + np.arange(read.shape[1]) * hour, read.shape)[read],
    } | {name: readings[i][read] for i, name in enumerate(physics.SENSORS)}
    days, owner = np.nonzero(failed | serviced)
    week, scored = np.indices(risk.shape).reshape(2, -1)
    return History(
        assets=names.to_frame().with_columns(
            model=pl.Series([f"M{n + 1}" for n in plant.model.tolist()]),
            station=pl.Series([f"S{n + 1:02}" for n in plant.station.tolist()]),
            installed=pl.Series(START - first_age.astype(int) * day).dt.date(),
        ),
        sensors=pl.DataFrame(sensors),
        events=pl.DataFrame(
            {
                "asset": names[owner],
                "time": START + (days + 1) * day - 30 * minute,
                "event": np.where(failed[days, owner], "failure", "service"),
            }
        ),
        truth=pl.DataFrame(
            {"asset": names[scored], "as_of": START + (week + 1) * 7 * day, "p_true": risk.ravel()}
        ).with_columns(pl.col("as_of").dt.date()),
        plant=plant,
        world=world,
    )


# Optimising less halves the time to compile, and this runs no slower.
@partial(
    jax.jit, static_argnums=(1, 2, 3, 4), compiler_options={"xla_backend_optimization_level": 1}
)
def _run(key: Array, assets: int, stations: int, weeks: int, process: physics.Process) -> Any:
    keys = jax.random.split(key, 5)
    plant = physics.build(keys[0], assets, stations, process)
    first = commission(keys[1], plant)
    memory = keys[2], jnp.full(assets, jnp.nan)
    world, outcome = run_policy(keys[3], plant, first, operators, memory, num_days=7 * weeks)
    mondays = jax.tree.map(lambda daily: daily[6::7], (outcome.life, outcome.seen.number + 1))
    risk = jax.lax.map(
        lambda now: physics.true_risk(jax.random.fold_in(keys[4], now[1]), plant, *now), mondays
    )
    readings = outcome.seen.readings.reshape(-1, assets, 3).T
    return plant, world, readings, outcome.seen.failed, outcome.serviced, first.life.age, risk
