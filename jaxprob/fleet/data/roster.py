"""Match the names in a table to the fleet's assets."""

from dataclasses import replace

import polars as pl

from jaxprob import tables
from jaxprob.tables import Table


class Roster:
    """Finds each asset's row in the assets table from its name."""

    def __init__(self, names: pl.Series) -> None:
        self.names, self._enum = names, pl.Enum(names)
        self._exact = {name: row for row, name in enumerate(names)}
        self._loose: dict[str, int | None] = {}
        for name, row in self._exact.items():
            self._loose[_loose(name)] = None if _loose(name) in self._loose else row

    def exact_rows(self, cells: pl.Series) -> pl.Series:
        """Null where a name is not spelled just as it is in the assets table."""
        rows = cells.cast(pl.String).cast(self._enum, strict=False).to_physical()
        return rows.cast(pl.UInt32).alias("asset")

    def find(self, names: pl.Series) -> pl.Series:
        """Case and leading zeros count only where they tell two assets apart."""
        distinct = names.unique()
        found = [self._exact.get(name, self._loose.get(_loose(name))) for name in distinct]
        return tables.recode(names, distinct, pl.Series("asset", found, pl.UInt32))

    def rows(self, table: Table, cells: pl.Series, skip_unlisted: bool) -> pl.Series:
        """`find` a column's assets. One that is not listed is refused, or else null."""
        if not (rows := self.exact_rows(cells)).has_nulls():
            return rows
        rows = self.find(names := replace(table, frame=cells.to_frame()).text(cells.name))
        if not skip_unlisted:
            advice = "correct it, add it there, or set skip_unlisted = true for this table"
            table.reject(rows.is_null(), names, f"is not in the assets table; {advice}")
        return rows


def _loose(name: str) -> str:
    return name.casefold().lstrip("0")
