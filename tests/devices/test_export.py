"""Every kernel and model lowers for CUDA and TPU, with its products at full precision.

That shows that XLA has a rule for each operation, and not that it runs well.
"""

import re
from functools import partial

import jax
import numpy as np
import pytest

from benchmarks import catalogue
from jaxprob import deep, fleet
from jaxprob.fleet.features import Tracker
from jaxprob.fleet.health import WearMode
from jaxprob.fleet.policy.trials import Trial
from jaxprob.fleet.risk import Hazard
from jaxprob.inference import _nuts, _svi
from jaxprob.statespace import hmm, kalman, wear

KERNELS = catalogue.kernels()


@pytest.fixture(scope="module", autouse=True)
def as_on_a_gpu(pumps):
    """Take the branches that are written for accelerators, once the shared fleet is fitted."""
    jax.clear_caches()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        yield
    jax.clear_caches()


@pytest.fixture(scope="module")
def arrays():
    return catalogue.inputs()


def rough_products(program):
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", program)
    return [line for line in products if "HIGHEST" not in line and "f32" in line]


def test_a_product_at_default_precision_is_noticed(lower_for_accelerators):
    assert rough_products(lower_for_accelerators(lambda x: x @ x, np.eye(2, dtype="f")))


@pytest.mark.parametrize("name", KERNELS)
def test_kernel(name, arrays, lower_for_accelerators):
    program = lower_for_accelerators(KERNELS[name], *catalogue.arguments(KERNELS[name], arrays))
    assert rough_products(program) == []


@pytest.mark.parametrize("name", catalogue.MODELS)
def test_model(name, arrays):
    slope, values = catalogue.density_and_slope(name, arrays)
    program = jax.export.export(slope, platforms=["cuda", "tpu"])(values).mlir_module()
    assert rough_products(program) == []


def test_long_series_take_their_steps_side_by_side(arrays, lower_for_accelerators):
    def smoothed(y):
        return kalman.smooth(catalogue.TREND, y), hmm.smooth(
            [0.5, 0.5], np.eye(2), y.reshape(-1, 2)
        )

    program = lower_for_accelerators(smoothed, np.zeros(2**16, "f"))
    assert "tensor<2x256xf32>" in program  # The state of 256 stretches.
    assert rough_products(program) == []


class LoweredError(Exception):
    """Stops a driver, with the text of the program that it was about to run."""


@pytest.fixture
def program_inside(monkeypatch):
    def capture(owner, name, driver):
        program = getattr(owner, name)

        def lower(*args, **options):
            traced = program.trace(*args, **options)
            raise LoweredError(traced.lower(lowering_platforms=("cuda", "tpu")).as_text())

        lower.lower = lower
        monkeypatch.setattr(owner, name, lower)
        with pytest.raises(LoweredError) as caught:
            driver()
        return str(caught.value)

    return capture


@pytest.mark.parametrize(
    ("method", "module", "name"), [("nuts", _nuts, "_advance_together"), ("svi", _svi, "_search")]
)
def test_a_sampler(method, module, name, arrays, program_inside):
    def fit():
        catalogue.run(partial(catalogue.posterior, method=method), arrays)

    assert rough_products(program_inside(module, name, fit)) == []


def test_training_keeps_the_precision_that_the_caller_chose(arrays, program_inside):
    def fit():
        with jax.default_matmul_precision("highest"):
            catalogue.run(catalogue.DRIVERS["deep.fit_ensemble"], arrays)

    program = program_inside(deep.training, "_round", fit)
    assert "HIGHEST" in program
    assert rough_products(program) == []


@pytest.mark.parametrize(
    ("owner", "name", "driver"),
    [
        (wear.em, "_expect", lambda pumps: fleet.fit(pumps.data)),
        (wear, "track_baseline", lambda pumps: fleet.fit(pumps.data)),
        (Tracker, "step", lambda pumps: fleet.plan(pumps.model, pumps.data)),
        (WearMode, "step", lambda pumps: fleet.plan(pumps.model, pumps.data)),
        (Hazard, "curve", lambda pumps: fleet.plan(pumps.model, pumps.data)),
        (Trial, "cost", lambda pumps: fleet.tune(pumps.model, pumps.data)),
    ],
)
def test_a_kernel_of_the_fleet(owner, name, driver, pumps, program_inside):
    assert rough_products(program_inside(owner, name, lambda: driver(pumps))) == []
