from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxprob import tables


def table(**columns):
    frame = pl.DataFrame(columns)
    return tables.Table("t.csv", frame, pl.Series(range(2, frame.height + 2)))


def seconds(*fields):
    return datetime(*fields, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "1.234", "1.234,5"], [1.5, 1234, 1234.5]),
        (["1.5", "1,234", "1,234,567.5"], [1.5, 1234, 1234567.5]),
        (["1 234,5", "\u22120,125", "1,5e-3"], [1234.5, -0.125, 0.0015]),
        (["1.234", " ", "+2"], [1.234, None, 2]),
        (["1.5", "2,5"], [1.5, 2.5]),
    ],
)
def test_number_spellings(cells, expected):
    assert tables.numbers(table(x=cells), ["x"]).frame["x"].to_list() == expected


def test_an_ambiguous_comma_is_settled_by_a_neighbour_or_a_setting_or_refused():
    both = table(x=["1,234"], y=["0,5"])
    assert tables.numbers(both, ["x", "y"]).frame["x"][0] == 1.234
    assert tables.numbers(both, ["x"], decimal=".").frame["x"][0] == 1234
    with pytest.raises(tables.InputError, match="row 2: x '1,234' could be read two ways"):
        tables.numbers(both, ["x"])


def test_status_text_is_missing_and_counted_but_a_mistyped_number_is_not():
    cells = ["1.5", "Bad Input", "#DIV/0!", "Bad Input", "inf"]
    read = tables.numbers(table(x=cells), ["x"], allow_status=True)
    assert read.frame["x"].to_list() == [1.5, None, None, None, None]
    assert read.statuses == {"Bad Input": 2, "#DIV/0!": 1}
    for cell in ("1O", "(3.3)", "12 mm/s"):
        with pytest.raises(tables.InputError, match="is not a number"):
            tables.numbers(table(x=[cell]), ["x"], allow_status=True)


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-25 18:00",
        "2024-03-25T18:00:00.000Z",
        "2024-03-25T20:00:00+02:00",
        "2024/3/25 18:00:00 UTC",
        "25/03/2024 18:00",
        "3/25/24 6:00 PM",
        "25.03.2024 18.00",
        "25-MAR-24 18:00",
        "Monday, March 25th, 2024 6:00 p.m.",
        "20240325T180000",
        "45376.75",
        45376.75,
        "1711389600",
        1711389600000,
        datetime(2024, 3, 25, 18),
    ],
)
def test_date_spellings(cell):
    assert tables.times(table(t=[cell]), "t").seconds[0] == seconds(2024, 3, 25, 18)


@given(
    st.lists(st.datetimes(datetime(1971, 1, 1), datetime(2060, 1, 1)), max_size=5),
    st.sampled_from(["%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%d %B %Y %H:%M:%S"]),
)
def test_one_telling_row_settles_the_whole_column(moments, spelling):
    moments = [m.replace(microsecond=0, tzinfo=UTC) for m in [*moments, datetime(2024, 3, 25)]]
    read = tables.times(table(t=[m.strftime(spelling) for m in moments]), "t")
    assert read.seconds.to_list() == [m.timestamp() for m in moments]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "row 2.*set date_order"),
        (["24-01-15"], "set date_order"),
        (["25/03/2024", "03/25/2024"], "row 3.*other rows have the day first"),
        (["2024-01-01", "2024-02-30"], "row 3: t '2024-02-30' is not a date"),
        (["2024-01-01 25:00"], "is not a date"),
        (["17"], "is not a date"),
    ],
)
def test_doubtful_dates_are_refused(cells, message):
    with pytest.raises(tables.InputError, match=message):
        tables.times(table(t=cells), "t")


def test_the_order_can_be_given():
    read = tables.times(table(t=["01/02/2024"]), "t", order="dmy")
    assert read.seconds[0] == seconds(2024, 2, 1)


def test_zoned_stamps_join_the_local_clock_across_its_autumn_change():
    cells = ["2024-10-27T00:30Z", "2024-10-27T01:30Z", "2024-10-27 02:30"]
    read = tables.times(table(t=cells), "t", zone="Europe/Berlin")
    assert read.seconds.to_list() == [seconds(2024, 10, 27, 2, 30)] * 3
