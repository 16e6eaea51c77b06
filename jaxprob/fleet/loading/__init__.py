"""Read a fleet's folder."""

from collections.abc import Callable
from pathlib import Path

from jaxprob._files import PathLike
from jaxprob.fleet.config import read_config
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.loading.assets import read_assets
from jaxprob.fleet.loading.events import read_events
from jaxprob.fleet.loading.folder import Folder
from jaxprob.fleet.loading.sensors import Part, read_sensors
from jaxprob.tables import InputError


def load(folder: PathLike, *, config: PathLike | None = None) -> FleetData:
    """Read and check a fleet's assets, sensors and events.

    Args:
        folder: Holds the tables.
        config: A fleet.toml kept somewhere other than `folder`.

    Raises:
        InputError: Naming the file, the row and the cause of the first problem.
    """
    return load_parts(folder, config)[0]


def load_parts(
    folder: PathLike, config: PathLike | None, skip: Callable[[Path, str], bool] | None = None
) -> tuple[FleetData, dict[str, Part]]:
    """`load`, also giving each sensor file's own rows. `skip` sees each file and its stamp."""
    path = Path(folder)
    if not path.is_dir():
        raise InputError(f"{path}: no such folder")
    source = Folder(path, read_config(Path(config or path / "fleet.toml")))
    assets = read_assets(source)
    sensors, parts = read_sensors(source, assets, skip)
    events = read_events(source, assets, sensors)
    source.check_zones()
    return FleetData(source.config, assets, sensors, events, tuple(source.notes)), parts
