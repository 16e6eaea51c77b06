"""A fleet with no register: its assets are all those in its readings and its log."""

from functools import partial

import polars as pl

from jaxprob.fleet.config import Events, Source
from jaxprob.fleet.data.folder import Folder
from jaxprob.fleet.data.layouts import assets_named
from jaxprob.fleet.data.roster import Roster
from jaxprob.tables import Table

_TIME = "_time"


def assets_seen(folder: Folder) -> Table:
    """An assets table, whose other columns come from each asset's earliest row of readings.

    A log that has `skip_unlisted`, or that is a flag among the readings, adds no assets.
    """
    config, name = folder.config, folder.config.assets.name("asset")
    seen = pl.DataFrame(schema={name: pl.String})
    if config.sensors.names:
        rows = _earliest_rows(folder, "sensors", config.sensors).sort(_TIME, maintain_order=True)
        seen = _once_each(rows.drop(_TIME), name)
    for log in config.events:
        if not log.skip_unlisted and not ("flag" in log.columns and config.sensors.names):
            rows = _earliest_rows(folder, "events", log).drop(_TIME)
            new = rows.filter(Roster(seen[name]).find(rows[name]).is_null())
            seen = pl.concat([seen, _once_each(new, name)], how="diagonal_relaxed")
    return Table.numbered(f"{folder.path}, in the list of assets seen", seen, 1)


def _once_each(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    return rows.filter(pl.col(name).str.to_lowercase().is_first_distinct())


def _earliest_rows(folder: Folder, table: str, source: Source) -> pl.DataFrame:
    convert = partial(_earliest_in_piece, folder, source)
    files = folder.required_files(table, source)
    pieces = (rows for file in files for _, rows in folder.read_in_pieces(file, source, convert))
    return pl.concat(pieces, how="diagonal_relaxed")


def _earliest_in_piece(folder: Folder, source: Source, table: Table) -> pl.DataFrame:
    register = folder.config.assets
    name = register.name("asset")
    if isinstance(source, Events):
        names = table.text(source.name("asset"), required=False).drop_nulls()
    else:
        names = assets_named(table, folder.config.sensors)
    rows = names.alias(name).to_frame().with_columns(pl.lit(0.0).alias(_TIME))
    if not isinstance(source, Events) and table.find(source.name("asset")):
        others = [register.name(ours) for ours in register.ours if ours != "asset"]
        found = [table.raw(column) for column in dict.fromkeys(others) if table.find(column)]
        rows = rows.with_columns(folder.times(table, source).alias(_TIME), *found)
    return rows.sort(_TIME, maintain_order=True).unique(name, keep="first", maintain_order=True)
