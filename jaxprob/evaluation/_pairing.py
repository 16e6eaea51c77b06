"""Line several files up row by row."""

import re
from dataclasses import replace

import polars as pl

from jaxprob.tables import InputError, Table

ID = r"(?i:(^|[\s_.-])(id|uid|uuid|qid|idx|index|key)|^item)$|[a-z](Id|ID)$"


def id_columns(table: Table, names: str) -> list[str]:
    """The column that a user named, or several with commas between them."""
    parts = [names] if table.find(names) else names.split(",")
    return [table.raw(part.strip()).name for part in parts]


def paired(found: list[Table], id_name: str | None) -> tuple[list[Table], str]:
    """The tables in the first one's order, and a sentence on how they were paired."""
    first = found[0]
    for table in found:
        if table.frame.height != first.frame.height:
            counts = f"{table.frame.height:,} rows, but {first.source} has {first.frame.height:,}"
            raise InputError(f"{table.source} has {counts}; models are compared on the same rows")
    if len(found) == 1:
        return found, ""
    keys = [id_columns(first, id_name)] if id_name else _keys(found)
    if not keys:
        return found, "Rows were paired by their order, since the files share no id column."
    orders = [[_order(table, first, key) for table in found] for key in keys]
    if any(not a.equals(b) for own in orders for a, b in zip(own, orders[0], strict=True)):
        rivals = " and ".join(name for (name,) in keys)
        raise InputError(f"{rivals} pair the rows differently; name the right one with --id")
    tables = [
        replace(table, frame=table.frame[order], rows=table.rows[order])
        for table, order in zip(found, orders[0], strict=True)
    ]
    return tables, f"Rows were paired by {' and '.join(keys[0])}."


def _keys(found: list[Table]) -> list[list[str]]:
    """Each column that could identify the rows or, if none can alone, all the ids together."""
    shared = [name for name in found[0].frame.columns if all(t.find(name) for t in found)]
    ids = [name for name in shared if _identifies(name, found)]
    unique = [[name] for name in ids if found[0].raw(name).is_unique().all()]
    return unique or ([ids] if ids else [])


def _identifies(name: str, found: list[Table]) -> bool:
    if name.casefold() == "id":
        return True
    named = re.search(ID, name)
    if not named and found[0].raw(name).dtype != pl.String:
        return False
    first, *others = (table.text(name, required=False) for table in found)
    if named:  # A run's id is the same in all its rows, and in none of another's.
        return first.n_unique() > 1 and all(own.is_in(first.implode()).any() for own in others)
    words = first.head(100).str.contains(r"\p{L}{2}").all()
    return words and first.is_unique().all() and all(o.sort().equals(first.sort()) for o in others)


def _order(table: Table, first: Table, key: list[str]) -> pl.Series:
    """The position in `table` of each of the first table's rows."""
    ids, wanted = (
        pl.DataFrame([own.text(name) for name in key])
        .select(pl.concat_str(pl.all(), separator=", ").alias(" and ".join(key)))
        .to_series()
        for own in (table, first)
    )
    if ids.equals(wanted):
        return pl.int_range(len(ids), eager=True)
    table.reject(ids.is_duplicated(), ids, "is repeated, so rows cannot be matched")
    table.reject(~ids.is_in(wanted.implode()), ids, f"is not in {first.source}")
    return wanted.replace_strict(ids, range(len(ids)), return_dtype=pl.Int64)
