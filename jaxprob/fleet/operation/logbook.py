"""The SQLite log. One run is one transaction, so it is kept whole or not at all."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from polars.datatypes import DataTypeClass

from jaxprob import storage
from jaxprob._files import PathLike
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.model import FleetModel
from jaxprob.tables import InputError

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"jxpb")
_SECONDS_TO_WAIT = 900
_DECISION: dict[str, DataTypeClass] = {
    **dict.fromkeys(["asset", "action", "health", "reason"], pl.String),
    **dict.fromkeys(["p_action", "p_service", "p_fail", "p_model", "expected_saving"], pl.Float64),
    **dict.fromkeys(["life_mean", "life_low", "life_high"], pl.Float64),
    "down": pl.Boolean,
}
_SCHEMA = (
    """CREATE TABLE models (
        version INTEGER PRIMARY KEY, until REAL NOT NULL, rejected_because TEXT, model BLOB NOT NULL
    )""",
    """CREATE TABLE plans (
        plan INTEGER PRIMARY KEY, time REAL NOT NULL, as_of TEXT NOT NULL, horizon REAL NOT NULL,
        model_version INTEGER NOT NULL REFERENCES models, logged TEXT DEFAULT CURRENT_TIMESTAMP
    )""",
    f"""CREATE TABLE decisions (
        plan INTEGER NOT NULL REFERENCES plans, {", ".join(_DECISION)}, PRIMARY KEY (plan, asset)
    ) WITHOUT ROWID""",
    "CREATE TABLE events (asset, time REAL, event, PRIMARY KEY (asset, time, event)) WITHOUT ROWID",
    "CREATE TABLE checkpoint (only INTEGER PRIMARY KEY CHECK (only = 1), state BLOB NOT NULL)",
    """CREATE VIEW history AS
        SELECT as_of, time, model_version, decisions.*, (
            SELECT group_concat(event) FROM events WHERE events.asset = decisions.asset
            AND events.time >= plans.time AND events.time < plans.time + horizon
        ) AS happened
        FROM plans JOIN decisions USING (plan)
        WHERE plan IN (SELECT max(plan) FROM plans GROUP BY time)""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


@dataclass(frozen=True)
class Logbook:
    """An open log, held against other writers. Get one from `open_log`."""

    db: sqlite3.Connection

    def value(self, query: str, *parameters: object) -> Any:
        """The first cell of a query's result, or None."""
        return next(iter(self.db.execute(query, parameters).fetchone() or ()), None)

    def working_model(self) -> tuple[int, FleetModel | None]:
        """The newest version that passed its checks, or 0 and None."""
        version = self.value("SELECT max(version) FROM models WHERE rejected_because IS NULL") or 0
        blob = self.value("SELECT model FROM models WHERE version = ?", version)
        return version, blob and storage.loads(blob, f"model version {version}")

    def add_model(self, model: FleetModel, rejected_because: str | None) -> None:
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

    def add_plan(self, plan: pl.DataFrame, time: float, version: int, data: FleetData) -> None:
        """Log a plan and the events so far. One that repeats the last is not logged twice."""
        events = data.named(data.events).select("asset", "time", "event").unique()
        self.db.execute("DELETE FROM events")
        self.db.executemany("INSERT INTO events VALUES (?, ?, ?)", events.iter_rows())
        rows = plan.select(list(_DECISION)).sort("asset")
        if self.history(since=time).drop("time").equals(rows):
            return
        header = time, str(data.config.clock.show(time)), data.config.horizon, version
        columns = "time, as_of, horizon, model_version"
        number = self.value(
            f"INSERT INTO plans ({columns}) VALUES (?, ?, ?, ?) RETURNING plan", *header
        )
        insert = f"INSERT INTO decisions VALUES (?{', ?' * len(_DECISION)})"
        self.db.executemany(insert, ((number, *row) for row in rows.iter_rows()))

    def history(self, since: float = float("-inf")) -> pl.DataFrame:
        """The last plan logged at each time from `since` on."""
        query = f"SELECT time, {', '.join(_DECISION)} FROM history WHERE time >= ? ORDER BY 1, 2"
        schema = {"time": pl.Float64, **_DECISION, "down": pl.Int8}
        rows = pl.DataFrame(self.db.execute(query, [since]).fetchall(), schema, orient="row")
        return rows.cast({"down": pl.Boolean})


@contextmanager
def open_log(path: PathLike) -> Iterator[Logbook]:
    """Wait for any other run, and commit if the block ends without an error.

    Raises:
        OSError: If the log cannot be read or written. It is then as it was before.
    """
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=_SECONDS_TO_WAIT, autocommit=True)) as db:
            db.execute("BEGIN IMMEDIATE")
            _prepare(log := Logbook(db), path)
            yield log
            db.execute("COMMIT")
    except sqlite3.Error as error:
        raise OSError(f"{path}: {error}; the log is unchanged") from None


def _prepare(log: Logbook, path: PathLike) -> None:
    if not log.value("SELECT count(*) FROM sqlite_schema"):
        for statement in _SCHEMA:
            log.db.execute(statement)
    if log.value("PRAGMA application_id") != _APPLICATION_ID:
        raise InputError(f"{path} is another program's database")
    if (version := log.value("PRAGMA user_version")) > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; upgrade jaxprob to read it")
