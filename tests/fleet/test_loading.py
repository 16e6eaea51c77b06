import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from jaxprob import fleet

SETTINGS = 'horizon = "7d"\n{top}\n[costs]\nservice = 1\nfailure = 10\n[sensors]\ncondition = ["vib", "temp"]\n'
CLEAN = {
    "fleet.toml": SETTINGS.format(top=""),
    "assets.csv": "asset,model,installed\n007,A,2023-05-20\nP2,B,\n",
    "sensors.csv": "asset,time,vib,temp\n007,2024-03-25 01:00,1.5,40\n007,2024-03-25 02:00,,41\nP2,2024-03-25 01:00,2.5,50\n",
    "events.csv": "asset,time,event\n007,2024-03-20 08:00,failure\nP2,2024-03-21 09:30,service\n",
}


def load(folder, **changes):
    folder.mkdir(exist_ok=True)
    for name, text in (CLEAN | {k.replace("_", "."): v for k, v in changes.items()}).items():
        if text is not None:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
    return fleet.load(folder)


UNTIDY = {
    "repeated and out of order": {
        "sensors_csv": "asset,time,vib,temp\np2,2024-03-25 01:00,2.5,50\n7,2024-03-25 02:00,Bad Input,41\n"
        + "007,2024-03-25 01:00,1.5,40\n" * 2
    },
    "a register with totals, pasted from a chat": {
        "assets_csv": "```\n" + CLEAN["assets.csv"] + "Total,2,\n```\n"
    },
    "totals under the readings and the log": {
        "sensors_csv": CLEAN["sensors.csv"] + "Total,,4,131\n",
        "events_csv": CLEAN["events.csv"] + "Grand total:,,2\n",
    },
    "a German spreadsheet": {
        "sensors_csv": "Export\n\nAsset;Time;VIB;Temp\n007;25.03.2024 01:00;1,5;40\n007;25.03.2024 02:00;;41\nP2;25.03.2024 01:00;2,5;50\n"
    },
    "a long historian export": {
        "sensors_csv": "tag,time,value,quality\n007.vib,2024-03-25 01:00,1.5,Good\n007.temp,2024-03-25 01:00,40,Good\n"
        "007.vib,2024-03-25 02:00,99,Bad\n007.temp,2024-03-25 02:00,41,Good\nP2.VIB,2024-03-25 01:00,2.5,Good\n"
        "P2.temp,2024-03-25 01:00,50,Good\nP9.flow,2024-03-25 01:00,3,Good\n"
    },
    "a wide historian export": {
        "sensors_csv": "time,007_vib,007_temp,P2_vib,P2_temp\n2024-03-25 01:00,1.5,40,2.5,50\n2024-03-25 02:00,I/O Timeout,41,No Data,\n"
    },
    "tags with a pattern": {
        "fleet_toml": CLEAN["fleet.toml"]
        + "tag_pattern = '(?P<sensor>\\w+)@(?P<asset>.+)'\ncolumns = {vib = 'VT'}\n",
        "sensors_csv": "time,VT@007,temp@007,VT@P2,temp@P2\n2024-03-25 01:00,1.5,40,2.5,50\n2024-03-25 02:00,,41,,\n",
    },
    "parts in a folder, in UTC": {
        "fleet_toml": SETTINGS.format(top='timezone = "Europe/Berlin"'),
        "sensors_csv": None,
        "sensors/a_csv": "asset,time,vib,temp\n007,2024-03-25T00:00Z,1.5,40\nP2,2024-03-25T00:00Z,2.5,50\n",
        "sensors/b_csv": "asset,time,vib,temp\n007,2024-03-25T01:00Z,,41\n",
    },
    "work orders": {
        "fleet_toml": CLEAN["fleet.toml"]
        + "[events]\nfile = 'orders.csv'\ncolumns = {asset = 'Equipment', event = 'Type'}\n"
        "codes = {failure = ['CM', 'BRK'], service = 'PM', ignore = [90]}\n",
        "orders_csv": "Equipment,Date,Time,Type,Status\n007,20/03/2024,08:00,cm,Done\n007,20/03/2024,08:00,BRK,Done\n"
        "007,20/03/2024,14:00,PM,Done\nP2,21/03/2024,9:30 AM,PM,\nP2,,,CM,Cancelled\nP2,22/03/2024,10:00,90,Done\n",
    },
}


@pytest.mark.parametrize("name", UNTIDY)
def test_real_exports_load_like_the_clean_files(tmp_path, name):
    clean, untidy = load(tmp_path / "clean"), load(tmp_path / "untidy", **UNTIDY[name])
    assert clean.assets["asset"].to_list() == ["007", "P2"]
    assert clean.sensors.frame()["vib"].to_list() == [1.5, None, 2.5]
    assert_frame_equal(untidy.sensors.frame(), clean.sensors.frame())
    for table in ("assets", "events"):
        assert_frame_equal(getattr(untidy, table), getattr(clean, table))


def test_notes_say_what_was_dropped(tmp_path):
    notes = repr(load(tmp_path, **UNTIDY["work orders"] | UNTIDY["a long historian export"]))
    for note in (
        "1 cancelled",
        "1 orders whose code is ignored",
        "1 duplicate",
        "1 services that list",
        "quality Bad (1)",
    ):
        assert note in notes


HOURLY = "asset,time,vib,temp\n" + "".join(f"P2,2024-03-25 {h}:00,1,2\n" for h in range(24))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"events_csv": CLEAN["events.csv"] + "P3,2024-03-22,service"}, "events.csv, row 4: asset 'P3' is not in"),
        ({"events_csv": CLEAN["events.csv"] + "P2,2024-03-22,oiled"}, r"row 4: event 'oiled'.*events.codes"),
        ({"events_csv": CLEAN["events.csv"] + "P2,,service"}, "events.csv, row 4: time is empty"),
        ({"events_csv": CLEAN["events.csv"] + "P2,0224-03-22,service"}, "row 4.*mistyped year"),
        ({"events_csv": "asset,time,event\nP2,2024-03-22T10:00+02:00,service"}, "timezone ="),
        ({"events_csv": None}, "has no events table"),
        ({"sensors_csv": HOURLY + "P2,2042-03-25 00:00,1,2"}, "sensors.csv, row 26: time 2042-03-25 lies far"),
        ({"sensors_csv": "asset,time,vib\nP2,2024-03-25,1"}, "sensors.csv: no column 'temp'"),
        ({"sensors_csv": "asset,time,vib,temp\nP2,2024-03-25,1,off"}, "sensor 'temp' has no readings"),
        ({"sensors_parquet": ""}, "could each be the sensors table"),
        ({"assets_csv": CLEAN["assets.csv"] + "P2,C,"}, "assets.csv, row 4: asset 'P2' is listed again"),
        ({"assets_csv": "asset,service_cost\n007,-3\nP2,"}, "row 2: service_cost '-3.0' must be a positive"),
        ({"fleet_toml": None}, "fleet init"),
        ({"fleet_toml": "horizon = 7d"}, "fleet.toml.*line 1"),
        ({"fleet_toml": 'horizon = "soon"'}, "horizon: 'soon' is not a length"),
        ({"fleet_toml": SETTINGS.format(top="period = 1")}, "must both have a unit"),
        ({"fleet_toml": SETTINGS.format(top="colour = 1").replace("= 10", "= -1")}, "costs.failure.*colour"),
    ],
)  # fmt: skip
def test_bad_input_names_the_file_the_row_and_the_cause(tmp_path, changes, message):
    with pytest.raises(fleet.InputError, match=message):
        load(tmp_path, **changes)


def test_the_azure_sample_loads_from_its_own_files(shared_data):
    folder = shared_data("azure_pdm")
    data = fleet.load(folder, config=Path(__file__).parents[2] / "docs/examples/azure.toml")
    failures = data.events.filter(event="failure")
    assert (failures.height, len(data.sensors)) == (719, 43_200)
    assert (
        data.events.filter(pl.col("event") == "service")
        .join(failures, ["asset", "time"])
        .is_empty()
    )


@pytest.mark.parametrize("name", ["a German spreadsheet", "a wide historian export"])
def test_init_writes_settings_that_load_and_never_overwrites(tmp_path, command, name):
    expected = load(tmp_path, **UNTIDY[name])
    assert "already there" in command("fleet", "init", tmp_path)[0]
    (tmp_path / "fleet.toml").unlink()
    assert command("fleet", "init", tmp_path)[0] == 0
    assert fleet.load(tmp_path).sensors.frame().rows() == expected.sensors.frame().rows()
    assert "1 failure, 1 service" in command("fleet", "check", tmp_path)[1]


def test_init_finds_its_way_around_a_utilitys_export(tmp_path, command):
    export = {
        "Pump Register.csv": "Register\n\nEquipment No.;Make / Model;Install Date\n007;A;20/05/2023\nP2;B;unknown\n\nTotal: 2;;\n",
        "Orders 2024.csv": "WO;Equipment;Order Type;Status;Start Date;Start Time\n1;007;CM;Open;20/03/2024;08:00\n"
        "2;P2;PM;Closed;21/03/2024;09:30\n3;P2;PM;Planned;22/03/2024;09:30\n4;V-17;X;Closed;;\n4 records;;;;;\n",
        "Historian/a.csv": "TagName,Timestamp,Value\nNW.007.vib,25/03/2024 01:00,1.5\nNW.P2.vib,25/03/2024 01:00,2.5\n",
        "Historian/b.csv": "TagName,Timestamp,Value\nNW.007.temp,25/03/2024 01:00,40\nNW.007.temp,25/03/2024 02:00,41\n"
        "NW.P2.temp,25/03/2024 01:00,50\n",
        "notes.txt": "Ask about P2\n",
    }
    (folder := tmp_path / "export" / "Historian").mkdir(parents=True)
    for name, text in export.items():
        (folder.parent / name).write_text(text)
    folder = folder.parent
    assert command("fleet", "init", folder)[0] == 0
    assert "'X' is not failure" in command("fleet", "check", folder)[0]
    settings = (folder / "fleet.toml").read_text()
    (folder / "fleet.toml").write_text(settings.replace("# skip_unlisted", "skip_unlisted"))
    clean, found = load(tmp_path / "clean"), fleet.load(folder)
    assert_frame_equal(found.sensors.frame(), clean.sensors.frame())
    assert_frame_equal(found.assets[:, :4], clean.assets[:, :4])
    assert_frame_equal(found.events, clean.events)
    assert "1 orders for unlisted assets" in repr(found)
    assert "1 orders whose status says not yet done" in repr(found)


@pytest.mark.parametrize("order", [("asset", "time"), ("time", "asset"), ("vib",)])
def test_a_file_read_in_pieces_and_kept_on_disk_is_the_same(tmp_path, monkeypatch, order):
    asset, hour = np.indices((70, 30)).reshape(2, -1)
    names, start = pl.Series("asset", asset).cast(pl.String), np.datetime64("2024-03-12", "ms")
    vib = np.random.default_rng(0).random(len(hour)).round(3)
    rows = pl.DataFrame([names]).with_columns(time=start + hour.astype("m8[h]"), vib=vib, temp=hour)
    text = pl.concat([rows, rows[::9]]).sort(order).write_csv(datetime_format="%d/%m/%Y %H:%M")
    files = {"assets_csv": names.to_frame().write_csv(), "events_csv": "asset,time,event"}
    whole = load(tmp_path, sensors_csv=text, **files)
    monkeypatch.setattr("jaxprob.tables.text._PIECE_BYTES", 9000)
    monkeypatch.setattr("jaxprob.fleet.data.readings._BYTES_IN_MEMORY", 5000)
    monkeypatch.setattr("jaxprob.fleet.data.sensors._BLOCK_ROWS", 500)
    pieces = fleet.load(tmp_path)
    assert (len(whole.sensors.blocks), len(pieces.sensors.blocks)) == (1, 5)
    assert pieces.notes == whole.notes
    assert whole.sensors.frame()["vib"].equals(rows.sort("asset", "time")["vib"])
    cut, positions = whole.moment("2024-03-12 20:00"), np.arange(3, 1400, 77)
    earlier = whole.sensors.frame().filter(pl.col("time") < cut)
    assert_frame_equal(pieces.before(cut).sensors.frame(), earlier)
    assert_frame_equal(pieces.before(cut).sensors.take(positions), earlier[positions])


def test_init_and_check_do_not_wait_for_jax(tmp_path):
    load(tmp_path)
    script = f"""
import sys
from jaxprob import fleet
fleet.starting_config({str(tmp_path)!r}), fleet.load({str(tmp_path)!r})
sys.exit("jax" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
