"""The size of the fleet's page, and how soon it can be used: `python -m benchmarks.fleet_page`.

It needs Playwright and chromium. The large fleet is the demo's, repeated.
"""

import shutil
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from jaxprob import fleet
from jaxprob.fleet.recent import Recent, Trace
from jaxprob.report import fleet_page

REPEATS = 3


def tiled(review, copies):
    """A review of that many copies of each asset and station, with every period of readings."""
    data, names = review.data, pl.col("asset", "station")

    def repeated(rows, change):
        return pl.concat(rows.with_columns(change(copy)) for copy in range(copies))

    assets = repeated(data.assets, lambda copy: names + f"-{copy}")
    events = repeated(data.events, lambda copy: pl.col("asset") + copy * data.assets.height)
    plan = repeated(review.plan, lambda copy: names + f"-{copy}")
    traces = (Trace(x.ends, np.hstack([x.values] * copies)) for x in vars(review.recent).values())
    return replace(
        review,
        data=replace(data, assets=assets, events=events),
        plan=plan.sort("down", -pl.col("expected_saving")),
        recent=Recent(*traces),
    )


def time_in_browser(browser, path, asset):
    """Seconds of the page's own CPU to fill and draw the table, to search, and to open an asset."""
    page = browser.new_page()
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")

    def used():
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")

    def timed(action, sign):
        start = used()
        action()
        page.locator(sign).first.wait_for()
        page.evaluate("new Promise(requestAnimationFrame)")
        return used() - start

    seconds = (
        timed(lambda: page.goto(path.as_uri()), "#all tbody tr"),
        timed(lambda: page.fill("#search", asset), f"#all a:has-text('{asset}')"),
        timed(lambda: page.press("#search", "Enter"), "#asset canvas"),
    )
    page.close()
    return seconds


def measure(review, folder):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for own in (review, tiled(review, 100)):
            start, path = time.process_time(), folder / "report.html"
            size = path.write_bytes(fleet_page(own).encode())
            written = time.process_time() - start
            runs = [time_in_browser(browser, path, own.plan["asset"][-1]) for _ in range(REPEATS)]
            usable, search, view = map(statistics.median, zip(*runs, strict=True))
            print(
                f"{own.plan.height:,} assets: {size / 1e6:.1f} MB, written in {written:.1f} s of "
                f"CPU; usable in {usable:.2f} s, search {search:.2f} s, asset's view {view:.2f} s"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        fleet.simulate().write(demo := Path(name, "demo"))
        measure(fleet.run(fleet.load(demo)), Path(name))
