import gzip
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter

from jaxprob import tables

CLEAN = "asset,value\n007,1.5\nPümpe,2\n"
ROWS = [("007", 1.5), ("Pümpe", 2.0)]


def contents(path, expect=()):
    table = tables.read(path, expect=expect)
    return list(
        zip(table.text("asset"), tables.numbers(table, ["value"]).frame["value"], strict=True)
    )


@pytest.mark.parametrize("expect", [(), ("asset", "value")])
@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", ";").replace(".", ",").encode(),
        CLEAN.replace(",", " | ").encode(),
        CLEAN.replace("\n", ",\n").encode(),
        CLEAN.replace("asset,value", " ASSET ,Value").encode(),
        CLEAN.replace("\nP", "\n\n,\nasset,value\nP").encode(),
        ("Weekly export,\n\n" + CLEAN).encode(),
        f"```csv\n{CLEAN}```\n".encode(),
        (CLEAN + "\nTotal: 2,\nPrinted on Monday\n").encode(),
        ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, data, expect):
    (path := tmp_path / "t.csv").write_bytes(data)
    assert contents(path, expect) == ROWS


def test_gzip_and_parquet(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    pl.DataFrame(ROWS, ["asset", "value"], orient="row").write_parquet(tmp_path / "t.parquet")
    (tmp_path / "~$t.xlsx").touch()
    assert [contents(part) for part in tables.parts(tmp_path)] == [ROWS, ROWS]


def test_a_workbook_with_a_cover_sheet_a_title_and_typed_cells(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet().write_column(0, 0, ["Notes"] * 9)
        sheet = book.add_worksheet()
        sheet.write(1, 1, "Export")
        sheet.write_row(3, 1, ["asset", "value", "time"])
        sheet.write_row(4, 1, ["007", 1.23456789, datetime(1970, 1, 2, 1)])
        sheet.write_row(5, 1, [12, 2])
    assert contents(tmp_path / "t.xlsx", ["asset"]) == [("007", 1.23456789), ("12", 2.0)]
    table = tables.read(tmp_path / "t.xlsx", expect=["asset"])
    assert table.rows.to_list() == [5, 6]
    assert tables.times(table, "time").seconds.to_list() == [90_000, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "t.csv is empty"),
        ("Title\n\nasset,value\na,1\n\nb,1.2.3\n", "t.csv, row 6: value '1.2.3' is not a number"),
        ("asset,value\na,1\n,2\n", "row 3: asset is empty"),
        ("asset,value\na,1,5\n", "row 2: the cell '5' lies beyond the last named column"),
        ("asset,value\n" + "a,1\n" * 200 + "a,1,5,6\n", "row 202: the cell '5' lies beyond"),
        ("asset,value,value\na,1,2\n", "two columns are named 'value'"),
        ("asset,reading\na,1\n", "no column 'value'; its columns are asset, reading"),
        ('asset,value\n"a,1\nb,2\n', "t.csv"),
    ],
)
def test_bad_files_name_the_place_and_the_cause(tmp_path, text, message):
    (path := tmp_path / "t.csv").write_text(text)
    with pytest.raises(tables.InputError, match=message):
        contents(path, ["asset", "value"])


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv.gz"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(tables.InputError, match=f"{name} cannot be read"):
        tables.read(tmp_path / name)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(tables.files.MAX_TEXT_BYTES + 1)
    with pytest.raises(tables.InputError, match="over 1 GiB"):
        tables.read(tmp_path / "t.csv")


def test_written_text_never_becomes_a_formula():
    frame = pl.DataFrame({"asset": ["=1+1", "@a", "-7", "007"], "saving": [-1, 0, 1, 2]})
    assert tables.csv_bytes(frame) == b"asset,saving\n'=1+1,-1\n'@a,0\n-7,1\n007,2\n"


def in_pieces(path, monkeypatch):
    def convert(table):
        seconds = tables.times(table, "time").seconds
        return pl.DataFrame([table.rows, seconds, *tables.numbers(table, ["value"]).frame])

    monkeypatch.setattr(tables.text, "_PIECE_BYTES", 200)
    pieces = [frame for _, frame in tables.read_in_pieces(path, convert)]
    assert len(pieces) > 3
    return pl.concat(pieces), convert(tables.read(path))


@pytest.mark.parametrize("last", ["13/02/2024;1,5", "02/13/2024;1.5"])
def test_the_last_piece_settles_how_the_first_is_read(tmp_path, monkeypatch, last):
    rows = ['01/02/2024;1.234;"ü"'] * 50
    (path := tmp_path / "t.csv").write_text("\r\n".join(["Title", "time;value;note", *rows, last]))
    found, whole = in_pieces(path, monkeypatch)
    assert found.equals(whole)
    day, value = (31, 1234) if "," in last else (1, 1.234)
    assert found.row(0) == (3, 1_704_067_200 + day * 86_400, value)
    assert found.row(-1)[0] == 53


@pytest.mark.parametrize(
    ("first", "last", "message"),
    [
        ("01/02/2024", "03/04/2024", "row 2.*could be read two ways"),
        ("02/13/2024", "13/02/2024", "has the month first, but"),
        ("13/02/2024", "soon", "row 92: time 'soon' is not a date"),
    ],
)
def test_pieces_are_refused_as_the_whole_would_be(tmp_path, monkeypatch, first, last, message):
    (path := tmp_path / "t.csv").write_text("time,value\n" + f"{first},1\n" * 90 + f"{last},1\n")
    with pytest.raises(tables.InputError, match=message):
        in_pieces(path, monkeypatch)


def test_a_piece_never_ends_inside_quotes(tmp_path, monkeypatch):
    (path := tmp_path / "t.csv").write_text("time,value,note\n" + '2024-01-01,1,"a\nb,\nc"\n' * 90)
    assert in_pieces(path, monkeypatch)[0]["value"].to_list() == [1] * 90
