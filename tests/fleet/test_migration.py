"""Files that release 0.1.0 wrote. The model is its fit of the `pumps` fixture."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

from jaxprob import fleet, storage

RELEASED = Path(__file__).parent / "released"


def unpacked(name, folder):
    (folder / name).write_bytes(gzip.decompress((RELEASED / f"{name}.gz").read_bytes()))
    return folder / name


def test_an_old_model_gives_much_the_plan_that_it_gave(pumps, tmp_path):
    fleet.load_model(unpacked("model_version_1.npz", tmp_path)).save(tmp_path)
    plan = fleet.plan(fleet.load_model(tmp_path), pumps.data, as_of="2025-05-05")
    both = pl.read_csv(RELEASED / "model_version_1_plan.csv").join(plan, "asset")
    assert both.height == 60
    for column in ("p_fail", "life_mean"):
        errors = np.abs(np.log(both[column] / both[f"{column}_right"]))
        assert np.median(errors) < 0.15
        assert np.quantile(errors, 0.9) < 0.45
    # The service rule is today's, so close calls may go the other way.
    assert (both.filter(pl.col("action") != pl.col("action_right"))["p_fail"] < 0.02).all()
    assert set(both.filter(pl.col("p_fail") > 0.05)["action_right"]) == {"service"}


def test_the_models_inside_an_old_log_open(tmp_path):
    with closing(sqlite3.connect(unpacked("log_version_1.sqlite", tmp_path))) as db:
        rows = db.execute("SELECT until, model FROM models").fetchall()
    assert [storage.loads(blob).until for _, blob in rows] == [until for until, _ in rows] != []
