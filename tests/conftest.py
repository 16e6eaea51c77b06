from pathlib import Path

import jax
import matplotlib as mpl
import pytest
from hypothesis import settings

mpl.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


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
