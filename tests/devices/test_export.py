"""Every kernel and model lowers for CUDA and TPU, with its products at full precision.

That shows that XLA has a rule for each operation, and not that it runs well.
"""

import re

import jax
import numpy as np
import pytest

from benchmarks import catalogue
from jaxprob import deep
from jaxprob.inference import _nuts, _svi
from jaxprob.statespace import hmm, kalman

KERNELS = catalogue.kernels()


@pytest.fixture(scope="module", autouse=True)
def as_on_a_gpu():
    """Take the branches that are written for accelerators."""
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


@pytest.mark.parametrize("driver", ["nuts", "svi", "training"])
def test_the_program_inside_a_driver(driver, arrays, monkeypatch):
    module, name = {
        "nuts": (_nuts, "_advance_together"),
        "svi": (_svi, "_search"),
        "training": (deep.training, "_round"),
    }[driver]
    program = getattr(module, name)

    class Lowered(Exception):  # noqa: N818
        pass

    def lower(*args):
        raise Lowered(program.trace(*args).lower(lowering_platforms=("cuda", "tpu")).as_text())

    lower.lower = lower
    monkeypatch.setattr(module, name, lower)
    training = catalogue.DRIVERS["deep.fit_ensemble"]
    with pytest.raises(Lowered) as caught:
        catalogue.run(training, arrays) if driver == "training" else catalogue.posterior(
            arrays["x"], arrays["labels"], arrays["y"], method=driver
        )
    assert "stablehlo.while" in str(caught.value)
    # A caller's network keeps the precision that the caller chose.
    assert driver == "training" or rough_products(str(caught.value)) == []
