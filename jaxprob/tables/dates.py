"""Dates and times in their many spellings, read as seconds on one wall clock."""

from typing import Literal, NamedTuple

import polars as pl

from jaxprob.tables.decimals import numbers
from jaxprob.tables.table import AmbiguousError, InputError, Table, recode

type DateOrder = Literal["dmy", "mdy", "ymd"]

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SPELLING = r"""(?xi)^
    (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?
    (?<first>\d{1,4}|[a-z]{3,9}) (?:st|nd|rd|th)? (?<mark>[-/.\s]) \s*
    (?<second>\d{1,2}|[a-z]{3,9}) (?:st|nd|rd|th)? [-/.,\s]+
    (?<third>\d{1,4})
    (?:[T,:\s]+ (?<hour>\d{1,2}) [:.] (?<minute>\d\d) (?:[:.](?<seconds>\d\d(?:[.,]\d+)?))?
        \s* (?<half>[ap])? (?:\.?m\.?)? )?
    \s* (?<zone>z|utc|gmt)? (?:(?<sign>[-+]) (?<zone_hour>\d\d) :? (?<zone_minute>\d\d)?)?
$"""
_DAY = 86_400
_SPREADSHEET_EPOCH = 25_569


class Times(NamedTuple):
    """Seconds since 1970 on the wall clock, and what the stamps said about their zone.

    Attributes:
        seconds: Float64, null where a cell was blank.
        local: Some stamp named no zone.
        offset: Some stamp named a zone other than UTC.
    """

    seconds: pl.Series
    local: bool
    offset: bool


def times(table: Table, name: str, *, order: DateOrder | None = None, zone: str = "UTC") -> Times:
    """Read a column of timestamps, spreadsheet serial dates or Unix times.

    Args:
        table: The table.
        name: The column.
        order: How to read 01/02/03. By default the column as a whole must settle it.
        zone: Stamps that name a zone are moved to this one's clock; the rest are on it already.

    Raises:
        InputError: On a cell that is no date, or on an order that nothing settles.
    """
    if (seconds := _plain_iso(table.raw(name))) is not None:
        return Times(seconds, seconds.count() > 0, False)
    cells = table.column(name)
    if isinstance(cells.dtype, pl.Datetime | pl.Date):
        own_zone = getattr(cells.dtype, "time_zone", None)
        seconds = cells.dt.epoch("ms") / 1000
        moved = _on_clock(seconds, zone) if own_zone else seconds
        return Times(moved, not own_zone, own_zone not in (None, "UTC"))
    if cells.dtype != pl.String:
        seconds = _from_numbers(numbers(table, [name]).frame.to_series(), zone)
        table.reject(seconds.is_null() & cells.is_not_null(), cells, "is not a date")
        return Times(seconds, False, False)
    distinct = cells.unique().drop_nulls()
    compact = distinct.str.replace(r"^(\d{4})(\d\d)(\d\d)[T ]?(\d\d):?(\d\d):?", "$1-$2-$3 $4:$5:")
    spelled = compact.str.strip_suffix(":").str.extract_groups(_SPELLING).struct.unnest()
    order = order or _settle_order(table, cells, distinct, spelled)
    parsed = spelled.select(seconds=_date(order) + _time_of_day(), offset=_offset())
    counted = distinct.str.replace(",", ".").cast(pl.Float64, strict=False)
    zoned = _on_clock(parsed["seconds"] - parsed["offset"], zone)
    seconds = zoned.fill_null(parsed["seconds"]).fill_null(_from_numbers(counted, zone))
    seconds = recode(cells, distinct, seconds)
    table.reject(seconds.is_null() & cells.is_not_null(), cells, "is not a date")
    local = (parsed["seconds"].is_not_null() & parsed["offset"].is_null()).any()
    return Times(seconds, local, (parsed["offset"] != 0).any())


def _plain_iso(cells: pl.Series) -> pl.Series | None:
    """Seconds, if every cell has the usual spelling. That is far quicker to read."""
    usual = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[0-5]\d(\.\d{1,3})?$"
    if cells.dtype != pl.String or not cells.head(1).str.contains(usual).all():
        return None
    distinct = cells.unique().drop_nulls()
    iso = distinct.str.replace("T", " ", literal=True)
    form = "%Y-%m-%d %H:%M:%S" + "%.f" * iso.str.contains(".", literal=True).any()
    moments = iso.str.to_datetime(form, time_unit="ms", strict=False, cache=False)
    if moments.has_nulls() or not distinct.str.contains(usual).all():
        return None
    return recode(cells, distinct, moments.dt.epoch("ms") / 1000)


def _on_clock(utc_seconds: pl.Series, zone: str) -> pl.Series:
    if zone == "UTC":
        return utc_seconds
    moments = (utc_seconds * 1000).round().cast(pl.Int64).cast(pl.Datetime("ms", "UTC"))
    return moments.dt.convert_time_zone(zone).dt.replace_time_zone(None).dt.epoch("ms") / 1000


def _from_numbers(values: pl.Series, zone: str) -> pl.Series:
    """Serial dates, YYYYMMDD and Unix seconds or milliseconds, whose ranges do not overlap."""
    x = pl.col("x")
    packed = x.cast(pl.Int64, strict=False).cast(pl.String).str.to_date("%Y%m%d", strict=False)
    read = (
        values.alias("x")
        .to_frame()
        .select(
            local=pl.when(x.is_between(15_000, 80_000))
            .then(((x - _SPREADSHEET_EPOCH) * _DAY).round())
            .when(x.is_between(1.9e7, 2.2e7))
            .then(packed.dt.epoch("s")),
            utc=pl.when(x.is_between(3e8, 5e9))
            .then(x)
            .when(x.is_between(3e11, 5e12))
            .then(x / 1000),
        )
    )
    return read["local"].fill_null(_on_clock(read["utc"], zone))


def _number(group: str) -> pl.Expr:
    return pl.col(group).cast(pl.Int64, strict=False)


def _settle_order(
    table: Table, cells: pl.Series, distinct: pl.Series, spelled: pl.DataFrame
) -> DateOrder:
    first, second, mark = _number("first"), _number("second"), pl.col("mark")
    open_ = (pl.col("first").str.len_chars() < 3) & first.is_not_null() & second.is_not_null()
    short = open_ & (mark == "-") & (pl.col("third").str.len_chars() < 3)
    signs = spelled.select(
        day_first=open_ & ~short & ((first > 12) | (mark == ".")) & (second <= 12),
        month_first=open_ & ~short & (second > 12),
        unsure=short | (open_ & (first != second)),
    )

    def reject(sign: str, cause: str, error: type[InputError]) -> None:
        table.reject(cells.is_in(distinct.filter(signs[sign]).implode()), cells, cause, error)

    table.evidence.update((cells.name, s) for s in ("day_first", "month_first") if signs[s].any())
    if (cells.name, "day_first") in table.evidence:
        reject("month_first", "has the month first, but other rows have the day first", InputError)
        return "dmy"
    if (cells.name, "month_first") not in table.evidence:
        advice = 'could be read two ways; set date_order = "dmy", "mdy" or "ymd"'
        reject("unsure", advice, AmbiguousError)
    return "mdy"


def _date(order: DateOrder) -> pl.Expr:
    first, second, third = pl.col("first"), pl.col("second"), pl.col("third")
    year_first = first.str.contains(r"^\d{4}$") | (
        _number("first").is_not_null() & (order == "ymd")
    )
    month_first = _number("first").is_null() | (_number("second").is_not_null() & (order == "mdy"))
    year = pl.when(year_first).then(first).otherwise(third).cast(pl.Int64, strict=False)
    month = pl.when(~year_first & month_first).then(first).otherwise(second).str.to_lowercase()
    day = pl.when(year_first).then(third).when(month_first).then(second).otherwise(first)
    century = pl.when(year < 69).then(2000).when(year < 100).then(1900).otherwise(0)
    month = month.str.head(3).replace({name: str(n) for n, name in enumerate(_MONTHS, 1)})
    iso = pl.concat_str(year + century, month, day, separator="-")
    return iso.str.to_date("%Y-%m-%d", strict=False).cast(pl.Int64) * float(_DAY)


def _time_of_day() -> pl.Expr:
    hour, minute = _number("hour").fill_null(0), _number("minute").fill_null(0)
    seconds = pl.col("seconds").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    half = pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    elapsed = hour * 3600 + minute * 60 + seconds
    return pl.when((elapsed <= _DAY) & (minute < 60) & (seconds < 61)).then(elapsed)


def _offset() -> pl.Expr:
    size = _number("zone_hour") * 3600 + _number("zone_minute").fill_null(0) * 60
    signed = pl.when(pl.col("sign") == "-").then(-size).otherwise(size)
    return signed.fill_null(pl.when(pl.col("zone").is_not_null()).then(0))
