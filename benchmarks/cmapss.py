"""Convert NASA's C-MAPSS files to fleet folders: python -m benchmarks.cmapss FD001 OUT.

OUT/train has units run to failure. OUT/test has the censored units, with their clocks moved so that
all send their last reading at time 1000, and one plan covers them all.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import DATA

LAST_CYCLE = 1000
SETTINGS, SENSORS = [f"setting{n}" for n in (1, 2, 3)], [f"s{n}" for n in range(1, 22)]
CONFIG = f"""\
after_failure = "retired"
horizon = 30
max_life = 125

[sensors]
condition = {SENSORS}
context = {SETTINGS}

[costs]
service = 1
failure = 10
"""


def read(name, part):
    if (table := DATA / "cmapss" / f"{part}_{name}.parquet").exists():
        frame = pl.read_parquet(table)
        names = dict(zip(frame.columns, ["asset", "time", *SETTINGS, *SENSORS], strict=True))
        return frame.rename(names).with_columns(pl.col("asset", "time").cast(pl.Int64))
    rows = np.loadtxt(DATA / "cmapss" / f"{part}_{name}.txt.gz")
    frame = pl.DataFrame(rows, ["asset", "time", *SETTINGS, *SENSORS], orient="row")
    return frame.with_columns(pl.col("asset", "time").cast(pl.Int64))


def write(folder, readings, *, failed):
    folder.mkdir(parents=True, exist_ok=True)
    last = readings.group_by("asset", maintain_order=True).agg(pl.col("time").max())
    (folder / "fleet.toml").write_text(CONFIG)
    last.select("asset").write_csv(folder / "assets.csv")
    readings.write_parquet(folder / "sensors.parquet")
    last.with_columns(event=pl.lit("failure")).filter(failed).write_csv(folder / "events.csv")


def aligned(readings):
    return readings.with_columns(pl.col("time") + LAST_CYCLE - pl.col("time").max().over("asset"))


def convert(name, out):
    """Write both folders, and return each test unit's true remaining life."""
    write(out / "train", read(name, "train"), failed=True)
    write(out / "test", aligned(read(name, "test")), failed=False)
    remaining = np.loadtxt(DATA / "cmapss" / f"RUL_{name}.txt.gz")
    return pl.DataFrame(
        {"asset": [str(n + 1) for n in range(len(remaining))], "remaining": remaining}
    )


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
