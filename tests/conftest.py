import os
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jax
import matplotlib as mpl
import pytest
from hypothesis import settings

mpl.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Give each parallel worker its own cores: XLA's threads are slow when they must share."""
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if worker and hasattr(os, "sched_setaffinity"):
        cores, workers = (
            sorted(os.sched_getaffinity(0)),
            int(os.environ["PYTEST_XDIST_WORKER_COUNT"]),
        )
        os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) :: workers] or cores)


@pytest.fixture(scope="session")
def shared_data():
    """Look up a folder of outside data, skipping the test when it is absent."""

    def folder(name):
        path = Path(__file__).parents[2] / "shared" / "data" / name
        if not path.exists():
            pytest.skip(f"no outside data at {path}")
        return path

    return folder


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    """Run a test in both precisions."""
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture
def lower_for_accelerators():
    """Export a function for CUDA and TPU, and return the program's text."""

    def lower(function, *args):
        exported = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(*args)
        return exported.mlir_module()

    return lower


@pytest.fixture(scope="session")
def pumps(tmp_path_factory):
    """A small simulated fleet: its history, its folder, its data and a model fitted on 70 weeks."""
    from jaxprob import fleet

    history = fleet.simulate(seed=1, num_assets=60, num_stations=6, weeks=90, process="shocks")
    history.write(folder := tmp_path_factory.mktemp("pumps"))
    data = fleet.load(folder)
    model = fleet.fit(data, until="2025-05-05")
    return SimpleNamespace(history=history, folder=folder, data=data, model=model)


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run the command line in this process. Return its exit status or message, and its output."""
    from jaxprob import cli

    def run(*words):
        monkeypatch.setattr("sys.argv", ["jaxprob", *map(str, words)])
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        with mock.patch.dict("os.environ"), pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def compilations():
    """A list that grows by one for each program that is lowered during the test."""
    seen = []

    def listen(event, *_, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
