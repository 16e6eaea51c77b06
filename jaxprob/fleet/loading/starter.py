"""Write a first fleet.toml from what a folder's tables hold."""

import json
from pathlib import Path

import polars as pl

from jaxprob import tables
from jaxprob._files import PathLike
from jaxprob.fleet.config import Config, Source
from jaxprob.fleet.loading.events import KINDS
from jaxprob.fleet.loading.folder import Folder

_NOT_SENSORS = {"asset", "time", "date", "tag", "sensor", "value", "quality"}
_CONTEXT_WORDS = ("load", "speed", "setting", "ambient", "duty")
_TEMPLATE = """\
# A first guess. Correct it, then run `jaxprob fleet check`.
horizon = {horizon}
{sensors}
[costs]  # Placeholders: put in your own, in any one currency.
service = 1000
failure = 10000

# If a table has other names, say so in its section:
# [assets]
# file = "machines.xlsx"
# columns = {{ asset = "Machine ID" }}
{codes}"""


def starting_config(folder: PathLike) -> str:
    """The text of a fleet.toml, with the sensors and work codes that were found."""
    placeholder = {
        "calendar": True,
        "horizon": 1,
        "period": 1,
        "costs": {"service": 1, "failure": 1},
    }
    found = Folder(Path(folder), Config.model_validate(placeholder))
    sensors, events = (
        [tables.read(file, expect=["asset", "time"]) for file in found.files(name, Source())[:1]]
        for name in ("sensors", "events")
    )
    counted = any(_counts_time(table) for table in (*sensors, *events))
    return _TEMPLATE.format(
        horizon="30  # Time here is a plain number." if counted else '"7d"',
        sensors="".join(map(_sensors_section, sensors)),
        codes="".join(map(_codes_section, events)),
    )


def _counts_time(table: tables.Table) -> bool:
    if not table.find("time"):
        return False
    numbers = table.column("time").head(1000).cast(pl.String).cast(pl.Float64, strict=False)
    return bool((numbers < 15_000).any())


def _sensors_section(table: tables.Table) -> str:
    names = [name for name in table.frame.columns if tables.fold(name) not in _NOT_SENSORS]
    if tag := table.find("tag") or table.find("sensor"):
        names = table.text(tag).unique(maintain_order=True).to_list()
    if not table.find("asset"):
        names = pl.Series(names, dtype=pl.String).str.extract(r"([^._/:|]*)$").to_list()
    names = list(dict.fromkeys(names))
    context = [name for name in names if any(word in name.lower() for word in _CONTEXT_WORDS)]
    condition = [name for name in names if name not in context]
    return (
        f"\n[sensors]\ncondition = {_toml(condition)}  # Show health.\n"
        f"context = {_toml(context)}  # Move the readings without being damage.\n"
    )


def _codes_section(table: tables.Table) -> str:
    if not table.find("event"):
        return ""
    codes = table.text("event", required=False).drop_nulls()
    if not (unknown := sorted({code for code in codes if tables.fold(code) not in KINDS})):
        return ""
    lists = "".join(f"{kind} = []\n" for kind in (*KINDS, "ignore"))
    return f"\n[events.codes]  # Sort these into the lists: {_toml(unknown[:50])}\n{lists}"


def _toml(names: list[str]) -> str:
    return json.dumps(names, ensure_ascii=False)
