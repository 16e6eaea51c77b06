"""The one reader and writer of tables: CSV (gzipped or not), Parquet and xlsx."""

from jaxprob.tables.files import SUFFIXES, Piece, csv_bytes, decode, parts, read, read_in_pieces
from jaxprob.tables.numbers import Numbers, numbers
from jaxprob.tables.table import AmbiguousError, InputError, Table, fold, recode
from jaxprob.tables.times import DateOrder, Times, times

__all__ = [
    "SUFFIXES",
    "AmbiguousError",
    "DateOrder",
    "InputError",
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
