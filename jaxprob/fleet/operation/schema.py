"""The tables of the SQLite log, and the upgrades of older logs. SQLite 3.34 runs it all."""

import polars as pl
from polars.datatypes import DataTypeClass

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"jxpb")
DECISION: dict[str, DataTypeClass] = {
    **dict.fromkeys(["asset", "action", "health", "reason"], pl.String),
    **dict.fromkeys(["p_action", "p_service", "p_fail", "p_model", "expected_saving"], pl.Float64),
    **dict.fromkeys(["life_mean", "life_low", "life_high"], pl.Float64),
    "down": pl.Boolean,
    **dict.fromkeys(["component", "alert"], pl.String),
}
_EVENTS = (
    "CREATE TABLE events (asset, time REAL, event, component, code)",
    "CREATE INDEX events_by_asset ON events (asset, time)",
)
_ASSETS = """CREATE TABLE assets (
    asset PRIMARY KEY, installed REAL, readings INTEGER, first REAL, last REAL
) WITHOUT ROWID"""
_HISTORY = """CREATE VIEW history AS
    SELECT as_of, time, model_version, decisions.*, (
        SELECT group_concat(event) FROM events WHERE events.asset = decisions.asset
        AND events.time >= plans.time AND events.time < plans.time + horizon AND event != 'alarm'
    ) AS happened, horizon
    FROM plans JOIN decisions USING (plan)
    WHERE plan IN (SELECT max(plan) FROM plans GROUP BY time)"""

CREATE = (
    """CREATE TABLE models (
        version INTEGER PRIMARY KEY, until REAL NOT NULL, rejected_because TEXT, model BLOB NOT NULL
    )""",
    """CREATE TABLE plans (
        plan INTEGER PRIMARY KEY, time REAL NOT NULL, as_of TEXT NOT NULL, horizon REAL NOT NULL,
        model_version INTEGER NOT NULL REFERENCES models, logged TEXT DEFAULT CURRENT_TIMESTAMP
    )""",
    f"""CREATE TABLE decisions (
        plan INTEGER NOT NULL REFERENCES plans, {", ".join(DECISION)}, PRIMARY KEY (plan, asset)
    ) WITHOUT ROWID""",
    *_EVENTS,
    _ASSETS,
    "CREATE TABLE checkpoint (only INTEGER PRIMARY KEY CHECK (only = 1), state BLOB NOT NULL)",
    _HISTORY,
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)

UPGRADES = {
    1: (
        "DROP VIEW history",
        "ALTER TABLE decisions ADD COLUMN component",
        "ALTER TABLE decisions ADD COLUMN alert",
        # The table's key must change, and renaming it would rewrite any views that users added.
        "CREATE TEMP TABLE old_events AS SELECT * FROM events",
        "DROP TABLE events",
        *_EVENTS,
        "INSERT INTO events (asset, time, event) SELECT asset, time, event FROM old_events",
        _ASSETS,
        # It only saves time, and the filters that it held have changed.
        "DELETE FROM checkpoint",
        _HISTORY,
        "PRAGMA user_version = 2",
    ),
}
"""From each version, the statements that give the next."""
