"""The assets table."""

from dataclasses import replace

import polars as pl

from jaxprob import tables
from jaxprob.fleet.data.attributes import read_attributes
from jaxprob.fleet.data.folder import Folder
from jaxprob.fleet.data.logs import read_flags
from jaxprob.fleet.data.unlisted import assets_seen
from jaxprob.fleet.plurals import counted
from jaxprob.tables import InputError, Table

MAX_ASSETS = 200_000
_NEVER = r"^9999[-/.]\d\d[-/.]|[-/.]\d\d[-/.]9999\b"
_OPTIONAL = ("model", "station", "installed", "retired", "service_cost", "failure_cost")


def read_assets(folder: Folder) -> tuple[pl.DataFrame, pl.DataFrame]:
    """One row an asset, sorted by name, and the attributes in the same rows."""
    source = folder.config.assets
    assets, parts = None, []
    for table in folder.read("assets", source) if source.listed else [assets_seen(folder)]:
        part = _read_part(folder, table)
        parts.append(table)
        assets = part if assets is None else pl.concat([assets, part])
        if assets.height > MAX_ASSETS:
            raise InputError(f"{table.source}: the limit is {MAX_ASSETS:,} assets")
        new_details = pl.struct(pl.all()).is_first_distinct()
        clash = assets.select(new_details & ~pl.col("asset").is_first_distinct()).to_series()
        table.reject(clash.tail(part.height), part["asset"], "is listed again with other details")
    if assets is None or assets.is_empty():
        raise InputError(f"{folder.path}: the assets table has no rows")
    attributes = read_attributes(folder, parts, assets["asset"])
    firsts = assets["asset"].arg_unique()
    order = firsts.gather(assets["asset"].gather(firsts).arg_sort())
    assets, attributes = assets[order], pl.DataFrame([cells[order] for cells in attributes])
    models, stations = (
        assets[column].drop_nulls().str.to_lowercase().n_unique() for column in ("model", "station")
    )
    groups = f"{counted(models, 'model')} and {counted(stations, 'station')}"
    folder.notes.append(f"Read {counted(assets.height, 'asset')}, {groups}.")
    if source.listed:
        folder.note_unused("assets", (name for table in parts for name in table.unused()))
    return assets, attributes


def _dates(folder: Folder, table: Table, name: str) -> pl.Series:
    source = folder.config.assets
    dates = table.column(source.name(name))
    if name == "retired":
        flags = read_flags(text := table.text(dates.name, required=False))
        is_flag = flags.count() == text.count()
        yes = flags & (is_flag | ~text.str.contains(r"\d"))
        table.reject(yes, text, "must be the date when the asset left the fleet")
        # Some registers give the year 9999 to what is still in use.
        dated = pl.when(~text.str.contains(_NEVER)).then(dates)
        dates = text.clear(len(text)) if is_flag else pl.select(dated).to_series()
    if dates.dtype == pl.String:
        words = ~dates.str.contains(r"\d").fill_null(True)
        if words.any():  # Registers say "unknown", "n/a" or "?".
            said = ", ".join(dates.filter(words).unique().sort().head(8))
            folder.notes.append(f"Read as blank in {dates.name}: {said}.")
        dates = dates.set(words, None)
    return folder.times(replace(table, frame=table.frame.with_columns(dates)), source, name)


def _read_part(folder: Folder, table: Table) -> pl.DataFrame:
    source, costs = folder.config.assets, folder.config.costs
    given = {c for c in _OPTIONAL if c in source.columns or table.find(c)}
    columns: dict[str, pl.Series | pl.Expr] = {}
    for name in ("model", "station"):
        blank = pl.lit(None, pl.String)
        columns[name] = table.text(source.name(name), required=False) if name in given else blank
    for name in ("installed", "retired"):
        columns[name] = _dates(folder, table, name) if name in given else pl.lit(None, pl.Float64)
    for name, usual in (("service_cost", costs.service), ("failure_cost", costs.failure)):
        columns[name] = pl.lit(usual, pl.Float64)
        if name in given:
            read = tables.numbers(table, [source.name(name)], decimal=folder.config.decimal)
            own = read.frame.to_series()
            table.reject(~own.is_finite() | (own <= 0), own, "must be a positive number")
            columns[name] = own.fill_null(usual)
    return table.text(source.name("asset")).alias("asset").to_frame().with_columns(**columns)
