"""The assets table."""

from dataclasses import replace

import polars as pl

from jaxprob import tables
from jaxprob.fleet.loading.folder import Folder
from jaxprob.tables import InputError, Table

MAX_ASSETS = 200_000
_OPTIONAL = ("model", "station", "installed", "service_cost", "failure_cost")


def read_assets(folder: Folder) -> pl.DataFrame:
    """One row an asset, sorted by name."""
    source = folder.config.assets
    assets = None
    for table in folder.read("assets", source, ["asset", *_OPTIONAL]):
        names = table.text(source.name("asset"), required=False).fill_null("")
        if (sums := names.str.contains(r"(?i)^(grand |sub)?totals?:?$")).any():
            folder.notes.append(f"Dropped a row of totals from {table.source}.")
        part = _read_part(folder, table := table.keep(~sums))
        assets = part if assets is None else pl.concat([assets, part])
        if assets.height > MAX_ASSETS:
            raise InputError(f"{table.source}: the limit is {MAX_ASSETS:,} assets")
        new_details = pl.struct(pl.all()).is_first_distinct()
        clash = assets.select(new_details & ~pl.col("asset").is_first_distinct()).to_series()
        table.reject(clash.tail(part.height), part["asset"], "is listed again with other details")
    if assets is None or assets.is_empty():
        raise InputError(f"{folder.path}: the assets table has no rows")
    assets = assets.unique().sort("asset")
    models, stations = (
        assets[column].drop_nulls().str.to_lowercase().n_unique() for column in ("model", "station")
    )
    folder.notes.append(f"Read {assets.height:,} assets, {models} models and {stations} stations.")
    return assets


def _read_part(folder: Folder, table: Table) -> pl.DataFrame:
    source, costs = folder.config.assets, folder.config.costs
    given = {c for c in _OPTIONAL if c in source.columns or table.find(c)}
    columns: dict[str, pl.Series | pl.Expr] = {}
    for name in ("model", "station"):
        blank = pl.lit(None, pl.String)
        columns[name] = table.text(source.name(name), required=False) if name in given else blank
    columns["installed"] = pl.lit(None, pl.Float64)
    if "installed" in given:
        dates = table.column(source.name("installed"))
        if dates.dtype == pl.String:  # Registers say "unknown", "n/a" or "?".
            dates = dates.set(~dates.str.contains(r"\d").fill_null(True), None)
        known = replace(table, frame=table.frame.with_columns(dates))
        columns["installed"] = folder.times(known, source, "installed")
    for name, usual in (("service_cost", costs.service), ("failure_cost", costs.failure)):
        columns[name] = pl.lit(usual, pl.Float64)
        if name in given:
            read = tables.numbers(table, [source.name(name)], decimal=folder.config.decimal)
            own = read.frame.to_series()
            table.reject(~own.is_finite() | (own <= 0), own, "must be a positive number")
            columns[name] = own.fill_null(usual)
    return table.text(source.name("asset")).alias("asset").to_frame().with_columns(**columns)
