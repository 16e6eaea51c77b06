"""Weekly operation of one small fleet, whose sensor files arrive a week at a time."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from jaxprob import fleet, tables
from jaxprob.fleet.data.layouts import RowReader
from jaxprob.fleet.evaluation import scoring
from jaxprob.fleet.operation import logbook, monitor, weekly

FIRST_WEEK, LAST_WEEK = 77, 130


def monday(week):
    return datetime(2024, 1, 1) + timedelta(weeks=week)


def query(log, sql):
    with closing(sqlite3.connect(log)) as db, db:
        return db.execute(sql).fetchall()


def everything(log):
    with closing(sqlite3.connect(log)) as db:
        return list(db.iterdump())


@pytest.fixture(scope="module")
def history():
    return fleet.simulate(seed=2, num_assets=16, num_stations=2, weeks=LAST_WEEK, process="shocks")


def deliver(history, folder, since, until):
    """Add a file of readings, and bring the log of events up to date."""
    arrived = pl.col("time").is_between(monday(since), monday(until), closed="left")
    history.sensors.filter(arrived).write_parquet(folder / f"sensors/{until:03}.parquet")
    history.events.filter(pl.col("time") < monday(until)).write_csv(folder / "events.csv")


def begin(history, folder, settings=""):
    history.write(folder)
    (folder / "sensors.parquet").unlink()
    (folder / "sensors").mkdir()
    with (folder / "fleet.toml").open("a") as file:
        file.write(f"[model]\nhealth_inference = 'em'\n{settings}")
    deliver(history, folder, 0, FIRST_WEEK - 6)
    deliver(history, folder, FIRST_WEEK - 6, FIRST_WEEK)
    return folder


@pytest.fixture(scope="module")
def started(history, tmp_path_factory):
    folder = begin(history, tmp_path_factory.mktemp("started"))
    fleet.update(folder, folder / "log.sqlite")
    return folder


@pytest.fixture
def folder(started, history, tmp_path):
    """A fleet with one plan logged, and another week of rows waiting."""
    copy = shutil.copytree(started, tmp_path / "fleet")
    fleet.update(copy, copy / "log.sqlite")
    deliver(history, copy, FIRST_WEEK, FIRST_WEEK + 1)
    return copy


def assert_as_batch(review, folder):
    batch = fleet.plan(review.model, fleet.load(folder))
    assert_frame_equal(review.plan.select(batch.columns), batch)


def test_a_year_of_weekly_runs(history, command, tmp_path):
    settings = "refit_every = '13w'\n[crew]\nexplore = 0.5\n"
    folder, out = begin(history, tmp_path / "fleet", settings), tmp_path / "out"
    for week in range(FIRST_WEEK, FIRST_WEEK + 51):
        assert command("fleet", "update", folder, "--out", out)[0] == 0
        deliver(history, folder, week, week + 1)
    status, said = command("fleet", "update", folder, "--out", out)
    log, page = out / "log.sqlite", (out / "report.html").read_text()
    assert (status, "Look into this" in said) == (0, False)
    assert "Are the risks still coming true?" in page
    assert query(log, "SELECT count(*), count(DISTINCT as_of) FROM history") == [(52 * 16, 52)]
    versions = query(log, "SELECT model_version, count(*) FROM plans GROUP BY 1")
    assert versions == [(version, 13) for version in (1, 2, 3, 4)]
    assert {p for (p,) in query(log, "SELECT DISTINCT p_action FROM history")} == {0.5, 1}
    failures = history.events.filter(
        pl.col("time").is_between(monday(FIRST_WEEK), monday(FIRST_WEEK + 51)), event="failure"
    )
    assert query(log, "SELECT count(*) FROM history WHERE happened LIKE '%failure%'") == [
        (failures.height,)
    ]
    found = fleet.effects(fleet.load(folder), log, margin=5000)
    assert found.failures.known
    assert not found.other_cost.known
    assert (
        "cannot be known" in command("fleet", "effects", folder, "--log", log, "--margin", 5000)[1]
    )


def test_an_update_reads_only_recent_files_and_agrees_with_a_batch_run(folder, monkeypatch):
    opened, read = [], tables.read_in_pieces
    with monkeypatch.context() as patch:
        patch.setattr(
            tables, "read_in_pieces", lambda f, *a, **k: opened.append(f.name) or read(f, *a, **k)
        )
        review = fleet.update(folder, folder / "log.sqlite")
    assert opened == ["077.parquet", "078.parquet"]
    assert_as_batch(review, folder)


def test_of_one_growing_text_file_only_the_end_is_parsed_until_an_old_row_changes(
    folder, history, monkeypatch
):
    shutil.rmtree(folder / "sensors")
    file, log, parsed = folder / "sensors.csv", folder / "log.sqlite", []
    rows, read = history.sensors.sort("time", "asset"), RowReader.read
    monkeypatch.setattr(tables.text, "_PIECE_BYTES", 2**19)
    monkeypatch.setattr(RowReader, "read", lambda *a: parsed.append(len(a[1].rows)) or read(*a))

    def share_parsed(rows, week):
        (kept := rows.filter(pl.col("time") < monday(week))).write_csv(file)
        parsed.clear()
        review, share = fleet.update(folder, log), sum(parsed) / kept.height
        assert_as_batch(review, folder)
        return share

    assert share_parsed(rows, FIRST_WEEK + 1) >= 1
    assert share_parsed(rows, FIRST_WEEK + 2) < 0.15
    rows[1000, "load"] = 0.5
    assert share_parsed(rows, FIRST_WEEK + 2) > 1


@pytest.mark.parametrize("weeks_late", [2, 20])
def test_late_repeated_and_unordered_rows(folder, history, weeks_late):
    before = fleet.update(folder, folder / "log.sqlite")
    then = pl.col("time").is_between(
        monday(FIRST_WEEK - weeks_late), monday(FIRST_WEEK - weeks_late + 2)
    )
    repeated = history.sensors.filter(then).reverse()
    late = repeated.with_columns(pl.col("time") + timedelta(minutes=30), pl.col("vibration") * 2)
    pl.concat([late.filter(asset="P03"), repeated]).write_parquet(folder / "sensors/late.parquet")
    after = fleet.update(folder, folder / "log.sqlite")
    assert_as_batch(after, folder)
    assert not after.plan["p_fail"].equals(before.plan["p_fail"])
    assert query(folder / "log.sqlite", "SELECT count(*) FROM history") == [(2 * 16,)]


def test_two_runs_at_once_log_one_plan(folder):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: fleet.update(folder, folder / "log.sqlite"), range(2))
    assert_frame_equal(first.plan, second.plan)
    assert query(folder / "log.sqlite", "SELECT count(*) FROM plans") == [(2,)]


def test_a_full_disk_loses_nothing(folder, monkeypatch):
    log, prepare = folder / "log.sqlite", logbook._prepare
    query(log, "DELETE FROM checkpoint")
    with closing(sqlite3.connect(log)) as db:
        db.execute("VACUUM")
    before = everything(log)
    with monkeypatch.context() as patch:
        full = "PRAGMA max_page_count = 1"
        patch.setattr(
            logbook, "_prepare", lambda book, path: (prepare(book, path), book.value(full))
        )
        with pytest.raises(OSError, match="disk is full; the log is unchanged"):
            fleet.update(folder, log)
    assert everything(log) == before
    assert_as_batch(fleet.update(folder, log), folder)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_kill_with_half_the_run_on_disk_loses_and_doubles_nothing(folder):
    log = folder / "log.sqlite"
    before = everything(log)
    script = f"""
import os
from jaxprob import fleet
from jaxprob.fleet.evaluation import scoring
from jaxprob.fleet.operation import logbook
save = logbook.Logbook.save_checkpoint
def save_and_die(book, state):
    book.db.execute("PRAGMA cache_size = 1")
    save(book, state)
    os.kill(os.getpid(), 9)
logbook.Logbook.save_checkpoint = save_and_die
fleet.update({str(folder)!r}, {str(log)!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert (folder / "log.sqlite-wal").exists()
    assert everything(log) == before
    fleet.update(folder, log)
    assert query(log, "SELECT count(*) FROM decisions") == [(2 * 16,)]


def test_a_refit_that_fails_its_checks_does_not_replace_the_model(folder, history, monkeypatch):
    study = weekly.study

    def unconverged(*args):
        done = study(*args)
        return done._replace(model=done.model.replace(problems=("The chains disagree.",)))

    monkeypatch.setattr(weekly, "study", unconverged)
    deliver(history, folder, FIRST_WEEK + 1, FIRST_WEEK + 4)
    review = fleet.update(folder, log := folder / "log.sqlite")
    assert query(log, "SELECT rejected_because FROM models") == [(None,), ("The chains disagree.",)]
    assert query(log, "SELECT max(model_version) FROM plans") == [(1,)]
    assert "refit was rejected" in repr(review)


def test_each_logged_plan_is_scored_over_its_own_horizon(started):
    data = fleet.load(started)
    failure = data.named(data.events).filter(event="failure").row(0, named=True)
    day, logged = 86_400, {"asset": failure["asset"], "down": False}
    plans = pl.DataFrame(
        logged | {"time": failure["time"] - days * day, "horizon": horizon * day}
        for days, horizon in [(9.0, 7.0), (8.0, 28.0)]
    )
    assert scoring.with_outcomes(plans, data, data.moment(None))["failed"].to_list() == [
        False,
        True,
    ]


def test_a_changed_sensor_is_caught(folder):
    newest = folder / f"sensors/{FIRST_WEEK + 1:03}.parquet"
    pl.read_parquet(newest).with_columns(pl.col("vibration") * 2).write_parquet(newest)
    assert "the level of vibration" in repr(fleet.update(folder, folder / "log.sqlite"))


def test_the_calibration_monitor_catches_drift_and_ignores_what_services_hid():
    rng = np.random.default_rng(0)
    risk = np.exp(rng.normal(-5.5, 1.3, 10_000)).clip(max=0.9)
    action = np.where(risk > 0.03, "service", "wait")

    def alarms(factor):
        failed = (rng.random(len(risk)) < factor * risk) & (action == "wait")
        log = pl.DataFrame({"p_fail": risk, "action": action, "failed": failed, "weight": 1.0})
        return monitor.calibration_drift(log).verdict != "passed"

    assert sum(alarms(1) for _ in range(50)) <= 1
    assert all(alarms(2.5) for _ in range(5))


def test_foreign_newer_and_out_of_order_logs_are_refused(folder, tmp_path):
    with pytest.raises(fleet.InputError, match="already has a plan for 2025-06-23"):
        fleet.update(folder, folder / "log.sqlite", as_of="2025-06-01")
    query(folder / "log.sqlite", "PRAGMA user_version = 99")
    query(tmp_path / "other.sqlite", "CREATE TABLE t (x)")
    for log, message in [
        (folder / "log.sqlite", "version 99"),
        (tmp_path / "other.sqlite", "another"),
    ]:
        with pytest.raises(fleet.InputError, match=message):
            fleet.update(folder, log)
