"""The assets table."""

from dataclasses import replace

import polars as pl

from jaxprob import tables
from jaxprob.fleet.data.folder import Folder
from jaxprob.tables import AmbiguousError, InputError, Table

MAX_ASSETS = 200_000
_OPTIONAL = ("model", "station", "installed", "retired", "service_cost", "failure_cost")


def read_assets(folder: Folder) -> tuple[pl.DataFrame, pl.DataFrame]:
    """One row an asset, sorted by name, and the attributes in the same rows."""
    source = folder.config.assets
    assets, parts = None, []
    for table in folder.read("assets", source, source.ours):
        names = table.text(source.name("asset"), required=False).fill_null("")
        if (sums := names.str.contains(r"(?i)^(grand |sub)?totals?:?$")).any():
            folder.notes.append(f"Dropped a row of totals from {table.source}.")
        part = _read_part(folder, table := table.keep(~sums))
        parts.append(table)
        assets = part if assets is None else pl.concat([assets, part])
        if assets.height > MAX_ASSETS:
            raise InputError(f"{table.source}: the limit is {MAX_ASSETS:,} assets")
        new_details = pl.struct(pl.all()).is_first_distinct()
        clash = assets.select(new_details & ~pl.col("asset").is_first_distinct()).to_series()
        table.reject(clash.tail(part.height), part["asset"], "is listed again with other details")
    if assets is None or assets.is_empty():
        raise InputError(f"{folder.path}: the assets table has no rows")
    attributes = pl.DataFrame([_attribute(folder, parts, name) for name in source.attributes])
    _require_one_value_each(parts, assets["asset"], attributes)
    firsts = assets["asset"].arg_unique()
    order = firsts.gather(assets["asset"].gather(firsts).arg_sort())
    assets, attributes = assets[order], pl.DataFrame([cells[order] for cells in attributes])
    models, stations = (
        assets[column].drop_nulls().str.to_lowercase().n_unique() for column in ("model", "station")
    )
    folder.notes.append(f"Read {assets.height:,} assets, {models} models and {stations} stations.")
    return assets, attributes


def _attribute(folder: Folder, parts: list[Table], name: str) -> pl.Series:
    """Numbers, if most cells are and the rest are words such as "unknown". Otherwise text."""
    column = folder.config.assets.name(name)
    text = pl.concat(table.text(column, required=False) for table in parts).alias(name)
    if 2 * text.str.contains(r"^\W*\d[\d\W]*([eE][-+]?\d+)?$").sum() > text.count():
        try:
            read = [
                tables.numbers(table, [column], decimal=folder.config.decimal, allow_status=True)
                for table in parts
            ]
        except AmbiguousError:
            raise
        except InputError as error:
            folder.notes.append(f"Suspect: the attribute {name} is read as text, since {error}.")
        else:
            if words := sorted({word for part in read for word in part.statuses}):
                folder.notes.append(f"Read as missing in {name}: {', '.join(words[:8])}.")
            return pl.concat(part.frame.to_series() for part in read).alias(name)
    spelling = pl.col(name).first().over(pl.col(name).str.to_lowercase())
    return text.to_frame().select(spelling).to_series()


def _require_one_value_each(parts: list[Table], names: pl.Series, attributes: pl.DataFrame) -> None:
    for cells in attributes:
        pairs = pl.DataFrame({"asset": names, "value": cells})
        clash = pairs.to_struct().is_first_distinct() & ~names.is_first_distinct()
        start = 0
        for table in parts:
            own = slice(start, start := start + len(table.rows))
            table.reject(clash[own], names[own], f"is listed again with another {cells.name}")


def _dates(folder: Folder, table: Table, name: str) -> pl.Series:
    source = folder.config.assets
    dates = table.column(source.name(name))
    if dates.dtype == pl.String:
        words = ~dates.str.contains(r"\d").fill_null(True)
        if name == "retired":
            yes = words & dates.str.contains(r"(?i)^(y|yes|true|x|retired)$")
            table.reject(yes, dates, "must be the date when the asset left the fleet")
        dates = dates.set(words, None)  # Registers say "unknown", "n/a" or "?".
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
