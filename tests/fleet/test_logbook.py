"""The log alone, with plans made up for the purpose."""

import gzip
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import date
from pathlib import Path

import polars as pl
import pytest

from jaxprob import fleet
from jaxprob.fleet.operation import logbook
from jaxprob.fleet.operation.logbook import open_log

DAY = 86_400


def make_fleet(folder, names="ABCD", days=range(100), failures=range(5, 95, 10), installed=0):
    folder.mkdir(exist_ok=True)
    (folder / "fleet.toml").write_text(
        "horizon = 7\n[sensors]\ncondition = 'x'\n[costs]\nservice = 1\nfailure = 9\n"
    )
    rows = {
        "assets": ["asset,installed", *(f"{name},{installed}" for name in names)],
        "sensors": ["asset,time,x", *(f"{name},{day},{day}" for name in names for day in days)],
        "events": [
            "asset,time,event,component,code",
            *(f"{names[0]},{day},failure,Seal," for day in failures),
            f"{names[1]},50,alarm,,e1",
        ],
    }
    for name, lines in rows.items():
        (folder / f"{name}.csv").write_text("\n".join(lines))
    return fleet.load(folder)


def log_plan(log, data, time, fitted=False, accept_changes=False, **columns):
    plan = data.assets.select("asset", action=pl.lit("wait"), p_fail=0.1, down=False, **columns)
    with open_log(log) as book:
        book.admit(data, accept_changes=accept_changes)
        if fitted:
            book.db.execute("INSERT INTO models VALUES (NULL, ?, NULL, x'00')", [time])
        book.add_plan(plan, time, book.value("SELECT max(version) FROM models") or 1, data)
        book.save_checkpoint(time)
        return book.history()


def query(log, sql):
    with closing(sqlite3.connect(log)) as db:
        return db.execute(sql).fetchall()


@pytest.fixture
def data(tmp_path):
    return make_fleet(tmp_path / "fleet")


@pytest.fixture
def log(tmp_path, data):
    log_plan(tmp_path / "log.sqlite", data, 49, fitted=True)
    return tmp_path / "log.sqlite"


@pytest.fixture
def released(tmp_path):
    """Two weekly plans for ten pumps, as release 0.1.0 logged them."""
    packed = Path(__file__).with_name("released") / "log_version_1.sqlite.gz"
    (log := tmp_path / "released.sqlite").write_bytes(gzip.decompress(packed.read_bytes()))
    return log


def test_each_plan_keeps_its_horizon_components_and_alerts(log, data):
    longer = replace(data, config=data.config.model_copy(update={"horizon": 28}))
    for _ in range(2):
        history = log_plan(log, longer, 56, component=pl.lit("seal"), alert=pl.lit("Loud."))
    assert history.filter(asset="A").select("time", "horizon", "component", "alert").rows() == [
        (49, 7, None, None),
        (56, 28, "seal", "Loud."),
    ]
    assert query(log, "SELECT count(*) FROM plans") == [(2,)]
    assert query(log, "SELECT DISTINCT component, code FROM events") == [
        ("seal", None),
        (None, "E1"),
    ]
    assert query(log, "SELECT happened FROM history WHERE time = 49")[:2] == [("failure",), (None,)]


def test_a_log_of_version_1_opens_whole(released, log):
    def contents():
        return [
            query(released, f"SELECT {columns} FROM {table} ORDER BY 1, 2")
            for table, columns in tables.items()
        ]

    def layout(path):
        names = "SELECT name FROM sqlite_master WHERE type != 'index' ORDER BY 1"
        return {
            n: query(path, f"SELECT name FROM pragma_table_info('{n}')")
            for (n,) in query(path, names)
        }

    tables = {name: ", ".join(c for (c,) in columns) for name, columns in layout(released).items()}
    del tables["checkpoint"]
    before = contents()
    assert query(released, "PRAGMA user_version") == [(1,)]
    with open_log(released) as book:
        history = book.history()
    assert contents() == before
    assert all(before)
    assert layout(released) == layout(log)
    assert (history.height, set(history["horizon"]), history["alert"].count()) == (20, {7 * DAY}, 0)


def test_a_reader_does_not_block_a_run(log, data, monkeypatch):
    monkeypatch.setattr(logbook, "_SECONDS_TO_WAIT", 1)
    with closing(sqlite3.connect(log, autocommit=True)) as reader:
        reader.execute("BEGIN")
        assert reader.execute("SELECT asset FROM decisions").fetchone()
        log_plan(log, data, 56)
    assert query(log, "SELECT count(*) FROM plans") == [(2,)]


def test_a_reader_of_a_version_1_log_is_named_before_any_work(released, monkeypatch):
    monkeypatch.setattr(logbook, "_SECONDS_TO_WAIT_FOR_READERS", 0)
    with closing(sqlite3.connect(released, autocommit=True)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT asset FROM decisions").fetchone()
        with pytest.raises(OSError, match="open in another program"), open_log(released):
            pytest.fail("the run began")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"names": "WXYZ"}, "another fleet's: only 0 of the 4"),
        ({"installed": -30}, "another fleet's: 4 of its 4 assets have other installation"),
        ({"failures": range(7, 95, 10)}, "another fleet's, or history has vanished: 9 of the 9"),
        ({"days": range(100, 107)}, "vanished.*A had 100 from 0, and now has 7 from 100"),
        ({"days": range(100, 200)}, "vanished.*now has 100 from 100"),
        ({"days": [*range(30), *range(70, 107)]}, "vanished.*now has 67 from 0"),
    ],
)
def test_another_fleet_or_a_vanished_history_is_refused(log, tmp_path, changes, message):
    other = make_fleet(tmp_path / "other", **changes)
    with pytest.raises(fleet.InputError, match=message):
        log_plan(log, other, 56)
    assert query(log, "SELECT count(*) FROM plans") == [(1,)]
    log_plan(log, other, 56, accept_changes=True)
    assert log_plan(log, other, 63).height == 12


def test_corrections_a_rolling_export_and_a_changed_register_are_accepted(log, tmp_path):
    corrected = [6, *range(15, 95, 10)]
    log_plan(log, make_fleet(tmp_path / "next", "ABCE", range(7, 107), corrected), 56)
    log_plan(log, make_fleet(tmp_path / "last", "BCEF", range(14, 114), []), 63)
    assert query(log, "SELECT happened FROM history WHERE asset = 'A'")[0] == ("failure",)


def test_a_version_1_log_notices_an_export_that_replaced_the_readings(released, tmp_path):
    names = [f"P{n:02}" for n in range(1, 11)]
    (last,) = query(released, "SELECT max(time) FROM plans")[0]
    data = make_fleet(tmp_path / "new", names, [last, last + 1], [])
    with open_log(released) as book:
        book.db.execute("DELETE FROM events")
        with pytest.raises(fleet.InputError, match="no reading is older than"):
            book.admit(data)


def test_undo_takes_back_a_plan_with_its_model_and_checkpoint(log, data, command, tmp_path):
    kept = shutil.copy(log, tmp_path / "kept.sqlite")
    log_plan(log, data, 56)
    log_plan(log, data, 900, fitted=True)
    assert "Took back the plan for 900" in command("fleet", "undo", log.parent)[1]
    assert fleet.undo(log) == "56"
    for table in ("plans", "decisions", "models", "history"):
        assert query(log, f"SELECT * FROM {table}") == query(kept, f"SELECT * FROM {table}")
    assert query(log, "SELECT * FROM checkpoint") == []
    fleet.undo(log)
    assert query(log, "SELECT * FROM models") == []
    for path, message in ((log, "no plan to take back"), (tmp_path / "typo", "no such log")):
        with pytest.raises(fleet.InputError, match=message):
            fleet.undo(path)


def test_weekly_runs_survive_a_mistyped_date_a_replaced_export_and_an_edited_plan(
    tmp_path, command
):
    def update(*options):
        return command("fleet", "update", folder, "--out", out, *options)[0]

    folder, out = tmp_path / "fleet", tmp_path / "out"
    history = fleet.simulate(seed=2, num_assets=10, num_stations=2, weeks=40)
    history.write(folder)
    assert update("--as-of", "2024-09-30") == 0
    assert update("--as-of", "2024-10-20") == 0
    assert "`jaxprob fleet undo` takes it back" in update()
    fleet.undo(out / "log.sqlite")
    assert update() == 0
    history.sensors.filter(pl.col("time") >= date(2024, 9, 30)).write_parquet(
        folder / "sensors.parquet"
    )
    assert "history has vanished" in update()
    (out / "plan.csv").write_text("My notes")
    assert "plan.csv has changed" in update("--accept-changes")
    assert query(out / "log.sqlite", "SELECT as_of FROM plans") == [
        ("2024-09-30 00:00:00",),
        ("2024-10-07 00:00:00",),
    ]
