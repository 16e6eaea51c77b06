"""The SQLite log. One run is one transaction, so it is kept whole or not at all."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any

import polars as pl

from jaxprob import storage
from jaxprob._files import PathLike
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.operation import continuity, schema
from jaxprob.fleet.operation.schema import DECISION
from jaxprob.tables import InputError

if TYPE_CHECKING:
    from jaxprob.fleet import FleetModel

_SECONDS_TO_WAIT = 900
_SECONDS_TO_WAIT_FOR_READERS = 10


@dataclass(frozen=True)
class Logbook:
    """An open log, held against other writers. Get one from `open_log`."""

    db: sqlite3.Connection

    def value(self, query: str, *parameters: object) -> Any:
        """The first cell of a query's result, or None."""
        return next(iter(self.db.execute(query, parameters).fetchone() or ()), None)

    def frame(self, query: str, columns: dict[str, Any], *parameters: object) -> pl.DataFrame:
        """A query's result, which has these columns and types."""
        return pl.DataFrame(self.db.execute(query, parameters).fetchall(), columns, orient="row")

    def working_model(self) -> tuple[int, "FleetModel | None"]:
        """The newest version that passed its checks, or 0 and None."""
        version = self.value("SELECT max(version) FROM models WHERE rejected_because IS NULL") or 0
        blob = self.value("SELECT model FROM models WHERE version = ?", version)
        return version, blob and storage.loads(blob, f"model version {version}")

    def add_model(self, model: "FleetModel", rejected_because: str | None) -> None:
        """Keep a fit as the next version."""
        row = model.until, rejected_because, storage.dumps(model)
        self.db.execute("INSERT INTO models VALUES (NULL, ?, ?, ?)", row)

    def checkpoint(self) -> Any:
        """What `save_checkpoint` last kept, or None."""
        blob = self.value("SELECT state FROM checkpoint")
        return blob and storage.loads(blob, "the log's checkpoint")

    def save_checkpoint(self, state: object) -> None:
        """Replace the checkpoint."""
        self.db.execute("REPLACE INTO checkpoint VALUES (1, ?)", [storage.dumps(state)])

    def admit(self, data: FleetData, *, accept_changes: bool = False) -> None:
        """Require `data`, with its whole history, to be the fleet that this log has followed.

        Raises:
            InputError: If it seems to be another, or much of its history has vanished, unless
                `accept_changes` says that this is meant.
        """
        if not accept_changes and (doubt := self._doubt(data)):
            raise InputError(f"{doubt}. If this is meant, update once with --accept-changes")
        self.db.execute("DELETE FROM assets")
        rows = continuity.census(data).iter_rows()
        self.db.executemany("INSERT INTO assets VALUES (?, ?, ?, ?, ?)", rows)

    def _doubt(self, data: FleetData) -> str | None:
        query = """SELECT asset, installed, readings, first, last FROM decisions
            LEFT JOIN assets USING (asset) WHERE plan = (SELECT max(plan) FROM plans)"""
        known = self.frame(query, continuity.ASSETS)
        query = "SELECT asset, time, event FROM events WHERE event IN ('failure', 'service')"
        logged = self.frame(query, {"asset": pl.String, "time": pl.Float64, "event": pl.String})
        if cause := continuity.other_fleet(known, data):
            return f"the log seems to be another fleet's: {cause}"
        if cause := continuity.lost_events(logged, data):
            return f"the log is another fleet's, or history has vanished: {cause}"
        cause = continuity.lost_readings(known, data)
        # A log of version 1 kept no count of readings, but its first plan came after some.
        first_plan = self.value(
            "SELECT min(time) FROM plans WHERE NOT EXISTS (SELECT 1 FROM assets)"
        )
        if first_plan is not None and data.sensors and data.sensors.first >= first_plan:
            cause = "no reading is older than the log's first plan"
        return cause and f"history has vanished, and the folder must keep it all: {cause}"

    def add_plan(self, plan: pl.DataFrame, time: float, version: int, data: FleetData) -> None:
        """Log a plan and the events so far. One that repeats the last is not logged twice."""
        # An asset that has left the register keeps its events, which are its plans' outcomes.
        self.db.executemany("DELETE FROM events WHERE asset = ?", data.assets[["asset"]].rows())
        events = data.named(data.events).select("asset", "time", "event", "component", "code")
        self.db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", events.iter_rows())
        absent = [pl.lit(None).alias(name) for name in DECISION if name not in plan]
        rows = plan.with_columns(absent).select(list(DECISION)).sort("asset")
        last, horizon = self.history(since=time), data.config.horizon
        same = last.drop("time", "horizon").equals(rows.cast(pl.Schema(DECISION)))
        if same and (last["horizon"] == horizon).all():
            return
        number = self.db.execute(
            "INSERT INTO plans (time, as_of, horizon, model_version) VALUES (?, ?, ?, ?)",
            (time, str(data.config.clock.show(time)), horizon, version),
        ).lastrowid
        insert = (
            f"INSERT INTO decisions (plan, {', '.join(DECISION)}) VALUES (?{', ?' * rows.width})"
        )
        self.db.executemany(insert, ((number, *row) for row in rows.iter_rows()))

    def history(self, since: float = float("-inf")) -> pl.DataFrame:
        """The last plan logged at each `time` from `since` on, with the `horizon` that it had."""
        columns = {"time": pl.Float64, **DECISION, "down": pl.Int8, "horizon": pl.Float64}
        query = f"SELECT {', '.join(columns)} FROM history WHERE time >= ? ORDER BY 1, 2"
        return self.frame(query, columns, since).cast({"down": pl.Boolean})

    def take_back(self) -> str | None:
        """Remove the last plan, the models fitted for it and the checkpoint. Return its `as_of`."""
        last = self.db.execute("SELECT plan, time, as_of FROM plans ORDER BY plan DESC").fetchone()
        if last is None:
            return None
        number, time, as_of = last
        self.db.execute("DELETE FROM decisions WHERE plan = ?", [number])
        self.db.execute("DELETE FROM plans WHERE plan = ?", [number])
        in_use = self.value("SELECT max(model_version) FROM plans") or 0
        self.db.execute("DELETE FROM models WHERE until >= ? AND version > ?", [time, in_use])
        self.db.execute("DELETE FROM checkpoint")
        if not in_use:  # An empty log belongs to no fleet.
            self.db.execute("DELETE FROM assets")
            self.db.execute("DELETE FROM events")
        return str(as_of)


def undo(log: PathLike) -> str:
    """Take back the last plan of `update`, with any model that was fitted for it.

    Args:
        log: The SQLite file. The plan before becomes its last, and the next update goes on from it.

    Returns:
        The time that the plan was for.

    Raises:
        InputError: If there is no such log, or it has no plan.
    """
    if not Path(log).is_file():
        raise InputError(f"{log}: no such log; `jaxprob fleet update` writes one")
    with open_log(log) as book:
        if (as_of := book.take_back()) is None:
            raise InputError(f"{log} holds no plan to take back")
    return as_of.removesuffix(" 00:00:00")


@contextmanager
def open_log(path: PathLike) -> Iterator[Logbook]:
    """Wait for any other run, and commit if the block ends without an error.

    Raises:
        OSError: If the log cannot be read or written. It is then as it was before.
    """
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=_SECONDS_TO_WAIT, autocommit=True)) as db:
            _require_ours(log := Logbook(db), path)
            _write_ahead(log, path)
            db.execute("BEGIN IMMEDIATE")
            _prepare(log, path)
            yield log
            db.execute("COMMIT")
    except sqlite3.Error as error:
        raise OSError(f"{path}: {error}; the log is unchanged") from None


def _require_ours(log: Logbook, path: PathLike) -> None:
    has_tables = log.value("SELECT count(*) FROM sqlite_master")
    if has_tables and log.value("PRAGMA application_id") != schema.APPLICATION_ID:
        raise InputError(f"{path} is another program's database")
    if (version := log.value("PRAGMA user_version")) > schema.FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; upgrade jaxprob to read it")


def _write_ahead(log: Logbook, path: PathLike) -> None:
    """With a write-ahead log no reader can block a run. Only the change to it needs them gone."""
    log.db.execute("PRAGMA busy_timeout = 100")
    deadline = monotonic() + _SECONDS_TO_WAIT_FOR_READERS
    while True:
        try:
            log.value("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            if monotonic() > deadline:
                advice = "close that this once, so that the log can be upgraded"
                raise OSError(f"{path} is open in another program; {advice}") from None
            sleep(0.05)  # SQLite does not always wait for this lock by itself.
    log.db.execute(f"PRAGMA busy_timeout = {1000 * _SECONDS_TO_WAIT}")


def _prepare(log: Logbook, path: PathLike) -> None:
    _require_ours(log, path)  # Another run may have changed it while this one waited.
    if not log.value("SELECT count(*) FROM sqlite_master"):
        for statement in schema.CREATE:
            log.db.execute(statement)
    for version in range(log.value("PRAGMA user_version"), schema.FORMAT_VERSION):
        for statement in schema.UPGRADES[version]:
            log.db.execute(statement)
