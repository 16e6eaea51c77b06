"""Read a fleet's folder."""

import hashlib
from pathlib import Path

import polars as pl

from jaxprob._files import PathLike
from jaxprob.fleet.config import Config, read_config
from jaxprob.fleet.data import strays
from jaxprob.fleet.data.assets import read_assets
from jaxprob.fleet.data.events import costs_by_component, read_events, retire
from jaxprob.fleet.data.fleet_data import FleetData
from jaxprob.fleet.data.folder import Folder
from jaxprob.fleet.data.parts import Known, Parts
from jaxprob.fleet.data.readings import Readings
from jaxprob.fleet.data.roster import Roster
from jaxprob.fleet.data.sensors import read_sensors
from jaxprob.fleet.data.size import within_limits
from jaxprob.fleet.plurals import counted
from jaxprob.fleet.processes import Processes
from jaxprob.tables import InputError, MissingColumnError


def load(
    folder: PathLike, *, config: PathLike | None = None, processes: Processes | None = None
) -> FleetData:
    """Read and check a fleet's assets, sensors and events.

    Args:
        folder: Holds the tables.
        config: A fleet.toml kept somewhere other than `folder`.
        processes: From `connect`. Each then keeps only its own assets' readings, and they work
            together on whatever is done with the result.

    Raises:
        InputError: Naming the file, the row and the cause of the first problem.
    """
    return load_parts(folder, config, processes or Processes())[0]


def load_parts(
    folder: PathLike, config: PathLike | None, processes: Processes, known: Known | None = None
) -> tuple[FleetData, Parts]:
    """`load` without the readings that are `known`, also giving each sensor file's own rows."""
    path = Path(folder)
    if not path.is_dir():
        raise InputError(f"{path}: no such folder")
    source = Folder(path, read_config(Path(config or path / "fleet.toml")))
    try:
        return _read(source, processes, known)
    except MissingColumnError as error:
        advice = 'give its own name in fleet.toml, as in columns = { asset = "Machine ID" }'
        raise InputError(f"{error}; if it is one of those, {advice}") from None


def read_fleet(folder: Path, config: Config) -> FleetData:
    """`load`, with settings that are in no file."""
    return _read(Folder(folder, config), Processes(), None)[0]


def _read(source: Folder, processes: Processes, known: Known | None) -> tuple[FleetData, Parts]:
    assets, attributes = read_assets(source)
    roster = Roster(assets["asset"])
    sizes = [file.stat().st_size for file in source.files("sensors", source.config.sensors)]
    _require_same(processes, source.path, source.config, assets.write_csv(), sizes)
    _require_same(processes, source.path, attributes.rows())
    sensors, parts = read_sensors(source, roster, processes, known)
    events = read_events(source, roster, sensors)
    _require_same(processes, source.path, events.write_csv())
    source.check_zones(processes)
    if not source.config.sensors.names:
        strays.check_installed(source.config, assets, events)
    source.note_unread()
    assets, events = retire(assets, events)
    source.notes += _heard_after_retiring(source.config, assets, sensors)
    config = source.config.model_copy(update={"components": costs_by_component(source, events)})
    data = FleetData(config, assets, sensors, events, tuple(source.notes), attributes)
    return within_limits(data), parts


def _heard_after_retiring(config: Config, assets: pl.DataFrame, sensors: Readings) -> list[str]:
    """A wrong date would drop a running asset from the plan."""
    heard = sensors.census
    late = heard["last"] > assets["retired"].gather(heard["asset"]) + config.horizon
    if (names := assets["asset"].gather(heard["asset"].filter(late))).is_empty():
        return []
    listed = ", ".join(names.head(10))
    return [f"Suspect: {counted(len(names), 'asset')} sent readings well after retiring: {listed}."]


def _require_same(processes: Processes, path: Path, *facts: object) -> None:
    if len(set(processes.gather(hashlib.sha256(repr(facts).encode()).hexdigest()))) > 1:
        raise InputError(f"{path} differs between the processes; each must see the same files")
