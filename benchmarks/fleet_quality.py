"""Forecast quality with default settings: python -m benchmarks.fleet_quality [STUDY...].

Everything goes through the command line, as a user would run it.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks import cmapss as turbofans
from benchmarks.harness import DATA, ROOT, print_table


def jaxprob(*words):
    subprocess.run([Path(sys.executable).with_name("jaxprob"), *map(str, words)], check=True)


def parts(out):
    pumps(out, DATA / "parts_fleet", "2025-03-31")


def pumps(out, folder=DATA / "pump_fleet", start="2025-06-30"):
    jaxprob("fleet", "backtest", folder, "--start", start, "--out", out)
    scorer = DATA.parent / "score_forecasts.py"
    subprocess.run(
        [sys.executable, scorer, out / "forecasts.csv", folder / "truth.csv"], check=True
    )


def filters(out):
    """Both health filters on the built-in simulator."""
    for seed in (1, 2):
        jaxprob("fleet", "simulate", folder := out / str(seed), "--seed", seed)
        truth, settings = pl.read_csv(folder / "truth.csv"), (folder / "fleet.toml").read_text()
        truth.filter(pl.col("as_of") >= "2025-06-30").write_csv(folder / "truth.csv")
        for health in ("hmm", "kalman"):
            (folder / "fleet.toml").write_text(f"{settings}[model]\nhealth = '{health}'\n")
            print(f"seed {seed}, {health}", flush=True)
            pumps(out, folder)


def cmapss(out):
    print_table([_turbofans(name, out / name) for name in ("FD001", "FD004")])


def _turbofans(name, out):
    truth, model = turbofans.convert(name, out), ("--model", out / "model.npz")
    jaxprob("fleet", "fit", out / "train", "--out", out / "model.npz")
    jaxprob("fleet", "plan", out / "test", *model, "--out", out / "plan.csv")
    last = pl.read_csv(out / "plan.csv", schema_overrides={"asset": pl.String}).join(truth, "asset")
    capped = last["remaining"].clip(upper_bound=125)
    return {
        "set": name,
        "RMSE": ((last["life_mean"] - capped) ** 2).mean() ** 0.5,
        "90% interval covers": capped.is_between(last["life_low"], last["life_high"]).mean(),
    }


def azure(out):
    config = ROOT / "docs" / "examples" / "azure.toml"
    jaxprob("fleet", "check", DATA / "azure_pdm", "--config", config)
    jaxprob("fleet", "run", DATA / "azure_pdm", "--config", config, "--out", out)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (pumps, parts, cmapss, azure, filters)}
    for name in sys.argv[1:] or studies:
        with tempfile.TemporaryDirectory() as scratch:
            studies[name](Path(scratch))
