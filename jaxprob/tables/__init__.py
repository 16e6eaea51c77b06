"""The one reader and writer of tables: CSV (gzipped or not), Parquet and xlsx."""

from jaxprob.tables.dates import DateOrder, Times, times
from jaxprob.tables.decimals import Numbers, numbers
from jaxprob.tables.files import csv_bytes, read, read_in_pieces, read_sheets, sheet_names
from jaxprob.tables.folders import SUFFIXES, is_table, partition, parts, stem
from jaxprob.tables.settings import from_toml
from jaxprob.tables.table import (
    AmbiguousError,
    InputError,
    MissingColumnError,
    Piece,
    Table,
    fold,
    recode,
)
from jaxprob.tables.text import decode

__all__ = [
    "SUFFIXES",
    "AmbiguousError",
    "DateOrder",
    "InputError",
    "MissingColumnError",
    "Numbers",
    "Piece",
    "Table",
    "Times",
    "csv_bytes",
    "decode",
    "fold",
    "from_toml",
    "is_table",
    "numbers",
    "partition",
    "parts",
    "read",
    "read_in_pieces",
    "read_sheets",
    "recode",
    "sheet_names",
    "stem",
    "times",
]
