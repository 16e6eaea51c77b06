import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from benchmarks import properties
from jaxprob import calibration, gp
from jaxprob.statespace import hmm

SLOW_TO_COMPILE = {
    *("deep.fit_ensemble", "deep.fit_sgmcmc", "deep.fit_dropout", "deep.fit_swag"),
    *("deep.fit_variational", "deep.fit_classifier", "kalman.fit", "kalman.fit_local_trend"),
    *("calibration.fit", "calibration.fit_matrix", "calibration.fit_vector", "inference.fit"),
    *("bayesopt.minimize", "bayesopt.minimize_compiled", "models.hidden_markov_init"),
}
"""These are left to `python -m benchmarks.properties`. Others here share their input's path."""

NAMES = sorted(properties.calls().keys() - SLOW_TO_COMPILE)


@pytest.mark.parametrize("name", NAMES)
def test_quick_properties(name):
    assert properties.failures(name, properties.QUICK) == {}


def test_float32_features_under_x64():
    assert properties.failures("deep.fit_laplace_features", [properties.single_under_x64]) == {}


def test_inputs_on_a_mesh_with_explicit_axes():
    words = "sharded", "calibration.ece", "conformal.fit_intervals", "hmm.filter"
    command = [sys.executable, "-m", "benchmarks.properties", *words]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert done.stdout == "sharded: 3 functions\n"


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: gp.log_likelihood(gp.Matern(), x, x[:, 0], noise_variance=0.1),
        lambda x: hmm.log_likelihood([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], x),
        lambda x: calibration.fit_temperature(x, [0, 1, 0, 0, 1, 0]).temperature,
    ],
    ids=["gp", "hmm", "temperature"],
)
def test_gradients_without_rank_promotion(loss):
    x = np.random.default_rng(0).normal(size=(6, 2)).astype(np.float32)
    with jax.numpy_rank_promotion("raise"):
        strict = jax.grad(loss)(x)
    np.testing.assert_allclose(strict, jax.grad(loss)(x), rtol=1e-4, atol=1e-6)
