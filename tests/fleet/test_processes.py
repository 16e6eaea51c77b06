"""One fleet shared by two processes on the loopback address, and by several devices."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack

import jax
import numpy as np
import polars as pl
import pytest

from jaxprob import fleet, storage
from jaxprob.fleet.features import build_timeline

UNTIL = "2025-05-05"


def together(*commands):
    """Run each as one process of a cluster. Return each one's exit status and output."""
    if sys.platform != "linux":
        pytest.skip("reserving a port for another process needs Linux")
    try:
        socket.gethostbyname(socket.gethostname())
    except OSError:
        pytest.skip("JAX's CPU transport needs this machine's name to resolve")
    with ExitStack() as stack:
        # Bound but not listening: process 0 can take the port, and nothing else is offered it.
        reserved = stack.enter_context(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        address, running = f"127.0.0.1:{reserved.getsockname()[1]}", []
        for index, words in enumerate(commands):
            place = "--coordinator", address, "--processes", len(commands), "--process", index
            program = sys.executable, "-c", "from jaxprob.cli import main; main()", "fleet"
            process = subprocess.Popen(
                [*program, *map(str, (*words, *place))],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            running.append(stack.enter_context(process))
            stack.callback(process.kill)
        return [(process.stdout.read(), process.wait())[::-1] for process in running]


@pytest.fixture(autouse=True)
def own_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def assert_same_health(found, expected):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-2, atol=1e-4)


def test_two_processes_fit_the_model_that_one_does_and_only_the_first_writes(pumps, tmp_path):
    outs = [tmp_path / "0.npz", tmp_path / "1.npz"]
    ended = together(*(("fit", pumps.folder, "--until", UNTIL, "--out", out) for out in outs))
    assert [status for status, _ in ended] == [0, 0], ended
    assert not outs[1].exists()
    model = fleet.load_model(outs[0])
    assert_same_health(model.monitor, pumps.model.monitor)
    shared, alone = (fleet.plan(m, pumps.data).sort("asset") for m in (model, pumps.model))
    np.testing.assert_allclose(shared["p_fail"], alone["p_fail"], rtol=0.25)


def test_a_bad_cell_is_seen_by_its_own_process_alone_and_stops_both(pumps, tmp_path):
    folder = shutil.copytree(pumps.folder, tmp_path / "f", ignore=shutil.ignore_patterns("sens*"))
    rows = pumps.history.sensors.gather_every(500)
    spoiled = pl.when(pl.col("asset") == "P60").then(pl.lit("1O")).otherwise(pl.lit("1"))
    rows.with_columns(load=spoiled).write_csv(folder / "sensors.csv")
    (first, heard), (second, said) = together(*[("fit", folder, "--out", tmp_path / "m")] * 2)
    assert (first, second) == (1, 1)
    assert f"error: {folder / 'sensors.csv'}, row" in said
    assert f"error: process 1 failed: {folder / 'sensors.csv'}, row" in heard
    assert "load '1O' is not a number" in heard
    assert not (tmp_path / "m").exists()


def test_a_process_decodes_only_the_parquet_pieces_that_hold_its_assets(pumps, monkeypatch):
    class Second(fleet.Processes):
        def gather(self, value):
            return [value]

    seen, read = set(), fleet.data.layouts.RowReader.read
    monkeypatch.setattr("jaxprob.tables.parquet._PIECE_CELLS", 250_000)
    monkeypatch.setattr(
        "jaxprob.fleet.data.layouts.RowReader.read",
        lambda self, table: seen.update(table.text("asset").unique()) or read(self, table),
    )
    own = fleet.load(pumps.folder, processes=Second(index=1, count=2)).sensors.frame()
    assert own.equals(pumps.data.sensors.frame().filter(pl.col("asset") >= 30))
    assert "P26" < min(seen) <= "P31"


def test_three_devices_learn_and_filter_what_one_does(pumps, tmp_path):
    script = f"""
import jax
from jaxprob import devices, fleet, storage
from jaxprob.fleet.features import fit_tracker
from jaxprob.fleet.health.fit import fit_health, trusted_readings
from jaxprob.statespace.wear import lanes
data = fleet.load({str(pumps.folder)!r})
with devices.use(jax.devices()):
    tracker, timeline = fit_tracker(data, data.moment({UNTIL!r}))
    monitor = fit_health(data, tracker, timeline, trusted_readings(tracker, timeline), 0).monitor
    *_, (_, state) = monitor.follow(timeline)
assert lanes._on_devices._cache_size() == 2
storage.save({str(tmp_path / "found")!r}, (monitor, state.wear[0].expected))
"""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    monitor, expected = storage.load(tmp_path / "found")
    assert_same_health(monitor.modes, pumps.model.monitor.modes)
    timeline = build_timeline(pumps.data, pumps.model.until, monitor.tracker.layout)
    *_, (_, state) = monitor.follow(timeline)
    np.testing.assert_allclose(expected, state.wear[0].expected, atol=1e-4)


@pytest.mark.parametrize(
    "place", [("127.0.0.1:1", 1, 0), (None, 2, 0), ("127.0.0.1:1", 2, 2), ("127.0.0.1", 2, 0)]
)
def test_a_place_that_makes_no_sense_is_refused_before_connecting(place):
    with pytest.raises(ValueError, match="coordinator"), fleet.connect(*place):
        pass
