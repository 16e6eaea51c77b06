"""Workbooks, folders of parts and text, as other programs write them."""

from datetime import date, time
from itertools import product
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

from jaxprob import tables

LOG = ["asset", "time", "event"]


def workbook(path, hidden=(), **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
            if name in hidden:
                sheet.hide()
    return path


def test_every_visible_sheet_with_the_columns_is_read(tmp_path):
    path = workbook(
        tmp_path / "t.xlsx",
        hidden=["old"],
        notes=[["Ask about P2"]],
        y2023=[LOG, ["a", 1, "failure"]],
        y2024=[["Title"], [*LOG[::-1], "cost"], ["service", 2, "b", 9], ["failure", 3, "c", 9]],
        old=[LOG, *[["z", 0, "failure"]] * 9],
    )
    sheets = tables.read_sheets(path, expect=LOG)
    assert [table.text("asset").to_list() for table in sheets] == [["a"], ["b", "c"]]
    assert (sheets[1].source, sheets[1].unread) == (f"{path}, sheet 'y2024'", ("notes",))
    assert len(tables.read_sheets(path, sheets=["old"])[0].rows) == 9
    with pytest.raises(tables.InputError, match=r"'y2023' and .*'y2024' each have the columns"):
        tables.read(path, expect=LOG)


def test_unlike_sheets_that_could_each_be_the_table_are_named(tmp_path):
    path = workbook(tmp_path / "t.xlsx", a=[["asset", "x"], [1, 2]], b=[["asset", "y"], [3, 4]])
    with pytest.raises(tables.InputError, match="sheets 'a' and 'b' could each be"):
        tables.read_sheets(path, expect=["asset"])


def test_a_workbooks_cells_keep_their_values(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx", {"date_1904": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["date", "time", "small", "near_one", "cost"])
        sheet.write(1, 0, date(2025, 3, 4), book.add_format({"num_format": "dd/mm/yy"}))
        sheet.write(1, 1, time(5, 6), book.add_format({"num_format": "hh:mm"}))
        sheet.write_row(1, 2, [3e-10, 0.9999999997])
        sheet.write_formula(1, 4, "=1/0", None, "#DIV/0!")
    table = tables.read(path)
    assert table.frame.row(0)[:2] == ("2025-03-04", "05:06:00")
    assert tables.numbers(table, ["small", "near_one"]).frame.row(0) == (3e-10, 0.9999999997)
    with pytest.raises(tables.InputError, match="row 2: cost '#DIV/0!' is not a number"):
        tables.numbers(table, ["cost"])


def test_parts_follow_links_and_skip_a_writers_own_folders(tmp_path):
    root = tmp_path / "sensors"
    for name in ("sensors/_temporary/0/a.csv", "sensors/01.parquet/b.parquet", "archive/c.csv"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    (root / "linked").symlink_to(tmp_path / "archive")
    (root / "loop").symlink_to(root)
    assert tables.parts(root) == [root / "01.parquet/b.parquet", root / "linked/c.csv"]


def test_a_parquet_zone_that_is_a_fixed_offset():
    # pyarrow wrote this: one time, the epoch, in the zone "+05:30".
    table = tables.read(Path(__file__).with_name("offset_zone.parquet"))
    read = tables.times(table, "time", zone="Asia/Kolkata")
    assert (read.seconds.to_list(), read.offset) == ([5.5 * 3600], True)


@pytest.mark.parametrize("piece_bytes", [40, 10_000])
def test_stray_quotes_are_text_and_a_header_may_hold_a_line_break(
    tmp_path, monkeypatch, piece_bytes
):
    monkeypatch.setattr(tables.text, "_PIECE_BYTES", piece_bytes)
    rows = 'a,2" pipe\nb,"x,\ny ""z"""\nc,3"\nd,\ne, "p,q"\n' * 9
    (path := tmp_path / "t.csv").write_text('The 2" mains\n"asset\nid",note\n' + rows)
    table = tables.read(path, expect=["asset id"])
    assert table.text("Asset ID").to_list() == list("abcde") * 9
    assert table.frame["note"].to_list() == ['2" pipe', 'x,\ny "z"', '3"', None, "p,q"] * 9


def test_a_quote_that_never_closes_is_placed(tmp_path):
    (path := tmp_path / "t.csv").write_text('asset,note\na,1\nb,"open\nc,3\n')
    with pytest.raises(tables.InputError, match="row 3: a cell opens with a quote"):
        tables.read(path)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-32"])
def test_short_text_with_a_rare_sign_is_never_garbled(encoding):
    for sign, separator, count in product("€±°µü", ",;\t", range(1, 7)):
        text = f"asset{separator}note\n" + f"P1{separator}5 {sign}\n" * count
        assert tables.decode(text.encode(encoding), "t.csv") == text


def test_constants_fill_only_the_columns_that_a_file_lacks(tmp_path):
    (folder := tmp_path / "asset=P%2F1" / "year=2024").mkdir(parents=True)
    pl.DataFrame({"year": [1999]}).write_parquet(file := folder / "0.parquet")
    (table,) = tables.read_sheets(file, constants=tables.partition(file, tmp_path))
    assert table.frame.rows(named=True) == [{"year": 1999, "asset": "P/1"}]
