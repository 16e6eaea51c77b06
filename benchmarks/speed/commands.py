"""Every command as a whole process: python -m benchmarks.speed.commands [usual] [growth]."""

import gzip
import os
import shutil
import subprocess
import sys
import tempfile
from datetime import date
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import print_table

HELD_OUT, LAST_WEEK = "2025-06-30", "2025-12-22"


def timed(words, cache):
    """Run `jaxprob`. Return its seconds and peak memory in GB."""
    # A child's peak starts from its parent's size, so a bare interpreter stands between.
    relay = (
        "import os, subprocess, sys, time; start = time.perf_counter();"
        "child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "_, status, usage = os.wait4(child.pid, 0);"
        "print(time.perf_counter() - start, usage.ru_maxrss); sys.exit(status != 0)"
    )
    command = [sys.executable, "-c", relay, Path(sys.executable).with_name("jaxprob"), *words]
    settings = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    said = subprocess.check_output([*map(str, command)], env=settings | {"XDG_CACHE_HOME": cache})
    seconds, peak = map(float, said.split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def measure():
    """A row for each command on 200 pumps: with no compiled code cached, and run again."""
    with tempfile.TemporaryDirectory() as scratch:
        root, rows = Path(scratch), []
        pumps, model, out, log = (root / name for name in ("pumps", "model.npz", "out", "log"))

        def row(name, *words, prepare=lambda: None):
            cache, runs = tempfile.mkdtemp(dir=root), []
            for _ in range(2):
                prepare()
                runs.append(timed([*name.split(",")[0].split(), *words], cache))
            (cold, cold_peak), (warm, warm_peak) = runs
            figures = {"no cache, s": cold, "cached, s": warm}
            rows.append({"command": name} | figures | {"peak GB": max(cold_peak, warm_peak)})
            return cache

        row("--help")
        row("demo", "--out", out)
        row("evaluate", _predictions(root), "--out", root / "evaluation.html")
        row("fleet simulate", pumps)
        blank = shutil.copytree(pumps, root / "blank")
        row("fleet init", blank, prepare=(blank / "fleet.toml").unlink)
        row("fleet check", pumps)
        cache = row("fleet run", pumps, "--out", out)
        row("fleet fit", pumps, "--out", model)
        row("fleet plan", pumps, "--model", model, "--out", out / "plan.csv")
        row("fleet backtest", pumps, "--start", HELD_OUT, "--out", out)
        timed(["fleet", "update", pumps, "--out", log, "--as-of", LAST_WEEK], cache)
        row("fleet update", pumps, "--out", out, prepare=lambda: _a_week_on(pumps, log, out))
        row("fleet effects", pumps, "--log", out / "log.sqlite")
        row("fleet tune", pumps, "--model", model)
    return rows


def measure_growth(pumps=2000):
    """A row for each way of storing two years of hourly readings, and each command.

    Compiled code is cached, except for `run`. Only loading depends on how the readings are
    stored, so `run` is timed on the slowest to load.
    """
    with tempfile.TemporaryDirectory() as scratch:
        root, rows = Path(scratch), []
        source, out, log = root / "simulated", root / "out", root / "log"

        def row(stored, name, *words):
            seconds, peak = timed([*name.split(",")[0].split(), *words], scratch)
            rows.append({"command": name, "readings": stored, "seconds": seconds, "peak GB": peak})

        row("one Parquet file", "fleet simulate", source, "--assets", pumps)
        forms = _stored_forms(source, root)
        row("one CSV, gzipped", "fleet run, no cache", forms["one CSV, gzipped"], "--out", out)
        first = "one Parquet file"
        row(first, "fleet update, with a refit", forms[first], "--out", log, "--as-of", LAST_WEEK)
        plan = "--model", out / "model.npz", "--out", out / "plan.csv"
        timed(["fleet", "plan", forms[first], *plan], scratch)
        for stored, folder in forms.items():
            row(stored, "fleet plan", folder, *plan)
            timed(["fleet", "update", folder, "--out", log, "--as-of", LAST_WEEK], scratch)
            _a_week_on(folder, log, out)
            row(stored, "fleet update", folder, "--out", out)
    return sorted(rows, key=lambda row: row["command"])


def _a_week_on(folder, log, out):
    """Last week's log, and a newest sensor file that has been written to since."""
    shutil.copy(log / "log.sqlite", out)
    max(file for file in folder.rglob("*") if "sensors" in str(file.relative_to(folder))).touch()


def _stored_forms(source, root):
    """The same readings, to three decimals. All but the first are in order of time, as logged."""
    names = "one Parquet file", "monthly Parquet parts", "one CSV", "one CSV, gzipped"
    untabled = shutil.ignore_patterns("sensors*", "truth*")
    single, parts, text, packed = folders = [
        shutil.copytree(source, root / name, ignore=untabled) for name in names
    ]
    readings = pl.scan_parquet(source / "sensors.parquet").with_columns(
        pl.col("asset").cast(pl.String), (pl.col(pl.Float32).cast(pl.Float64).round(3) + 0.0)
    )
    readings.sink_parquet(single / "sensors.parquet")
    (parts / "sensors").mkdir()
    months = pl.date_range(date(2024, 1, 1), date(2026, 1, 1), "1mo", eager=True)
    with (
        (text / "sensors.csv").open("wb") as plain,
        gzip.open(packed / "sensors.csv.gz", "wb", compresslevel=1) as zipped,
    ):
        for start, end in pairwise(months):
            month = readings.filter(pl.col("time").is_between(start, end, "left"))
            rows = month.collect().sort("time", maintain_order=True)
            rows.write_parquet(parts / "sensors" / f"{start:%Y-%m}.parquet")
            options = {"include_header": start == months[0], "datetime_format": "%F %T"}
            plain.write(content := rows.write_csv(**options).encode())
            zipped.write(content)
    return dict(zip(names, folders, strict=True))


def _predictions(root):
    """10,000 overconfident forecasts of ten classes."""
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(10_000, 10))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    np.savez(path := root / "predictions.npz", logits=1.5 * logits, labels=labels)
    return path


if __name__ == "__main__":
    for name in sys.argv[1:] or ("usual", "growth"):
        print_table({"usual": measure, "growth": measure_growth}[name]())
