"""Skill on measured fleets, with default settings: python -m benchmarks.fleet_field [SET...].

Each is fitted once on the time before its start, through the command line, and scored by the
scorer that comes with the data. Skill is 1 - log loss / the base rate's.
"""

import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.fleet_quality import jaxprob
from benchmarks.harness import DATA, print_table

STARTS = {
    "backblaze_2013": "2013-04-29",
    "backblaze_st4000": "2015-10-01",
    "backblaze_st3000": "2014-04-03",
    "kitchener_mains": "2015-01-01",
    "titan_gpu": "2017-01-01",
    "liver_pbc": "2010-06-14",
    "cells_hust": "2001-06-16",
    "navarchos": "2023-08-03",
}


def measure(name, out):
    folder, model = DATA / "field" / name, out / "model.npz"
    jaxprob("fleet", "fit", folder, "--until", STARTS[name], "--out", model)
    jaxprob("fleet", "backtest", folder, "--start", STARTS[name], "--model", model, "--out", out)
    scorer = runpy.run_path(DATA.parent / "score_field.py")["score"]
    found = scorer(out / "forecasts.csv", folder / "outcomes.parquet")
    alerts = pl.read_csv(out / "forecasts.csv", columns=["alert"], infer_schema=False)["alert"]
    return {
        "set": name,
        "skill": 100 * found["skill"],
        "boosting": 100 * found["boosting"],
        "gap, 95% interval": f"{100 * found['low']:+.1f} to {100 * found['high']:+.1f}",
        "forecast / true": found["ratio"],
        "alerted, %": 100 * alerts.is_not_null().mean(),
        "for unusual readings, %": 100 * alerts.fill_null("").str.contains("Unusual").mean(),
    }


if __name__ == "__main__":
    rows = []
    for name in sys.argv[1:] or STARTS:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(measure(name, Path(scratch)))
    print_table(rows)
    scored = [row for row in rows if row["set"] != "navarchos"] or rows
    means = (np.mean([row[column] for row in scored]) for column in ("skill", "boosting"))
    print("Mean skill without navarchos: {:.1f}, and boosting's {:.1f}".format(*means))
