"""The assets' attributes, which may be numbers or text."""

import polars as pl

from jaxprob import tables
from jaxprob.fleet.data.folder import Folder
from jaxprob.tables import AmbiguousError, InputError, Table

_NUMBER = r"^\W*\d[\d\W]*([eE][-+]?\d+)?$"


def read_attributes(folder: Folder, parts: list[Table], names: pl.Series) -> pl.DataFrame:
    """A column for each attribute, and a row for each of the `parts`' rows, which have `names`."""
    wanted = folder.config.assets.attributes
    attributes = pl.DataFrame([_attribute(folder, parts, name) for name in wanted])
    _require_one_value_each(parts, names, attributes)
    return attributes


def _attribute(folder: Folder, parts: list[Table], name: str) -> pl.Series:
    """Numbers, if most cells are and the rest are words such as "unknown". Otherwise text."""
    column = folder.config.assets.name(name)
    text = pl.concat(table.text(column, required=False) for table in parts).alias(name)
    if 2 * text.str.contains(_NUMBER).sum() > text.count():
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
