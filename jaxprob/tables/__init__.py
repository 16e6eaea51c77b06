"""The one reader and writer of tables: CSV (gzipped or not), Parquet and xlsx."""

from jaxprob.tables.files import MAX_ROWS, MAX_TEXT_BYTES, SUFFIXES, csv_bytes, decode, parts, read
from jaxprob.tables.numbers import Numbers, numbers
from jaxprob.tables.table import InputError, Table, fold
from jaxprob.tables.times import DateOrder, Times, times

__all__ = [
    "MAX_ROWS",
    "MAX_TEXT_BYTES",
    "SUFFIXES",
    "DateOrder",
    "InputError",
    "Numbers",
    "Table",
    "Times",
    "csv_bytes",
    "decode",
    "fold",
    "numbers",
    "parts",
    "read",
    "times",
]
