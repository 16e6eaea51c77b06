"""The one reader and writer of tables: CSV (gzipped or not), Parquet and xlsx."""

from jaxprob.tables.dates import DateOrder, Times, times
from jaxprob.tables.decimals import Numbers, numbers
from jaxprob.tables.files import SUFFIXES, Piece, csv_bytes, decode, parts, read, read_in_pieces
from jaxprob.tables.table import AmbiguousError, InputError, MissingColumnError, Table, fold, recode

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
    "numbers",
    "parts",
    "read",
    "read_in_pieces",
    "recode",
    "times",
]
