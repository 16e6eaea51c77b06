import json
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxprob import devices

JOBS = [sys.executable, Path(__file__).with_name("jobs.py")]


def assert_spread_and_unchanged(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    results = json.loads(output.splitlines()[-1])
    assert len(results) >= 6
    assert {job: r for job, r in results.items() if not (r["gap"] < 1e-4 and r["spread"])} == {}


def test_three_devices_give_the_result_of_one():
    assert_spread_and_unchanged(subprocess.Popen(JOBS, stdout=subprocess.PIPE))


def test_two_processes_give_the_result_of_one():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    pair = [subprocess.Popen([*JOBS, port, rank], stdout=subprocess.PIPE) for rank in "01"]
    try:
        for process in pair:
            assert_spread_and_unchanged(process)
    finally:
        for process in pair:
            process.kill()


def test_spread_is_vmap_under_jit_and_grad():
    def total(x):
        return devices.spread(lambda row: jnp.sin(row).sum())(x).sum()

    x = np.arange(6.0).reshape(3, 2)
    np.testing.assert_allclose(jax.jit(jax.grad(total))(x), np.cos(x), rtol=1e-5)


def test_an_empty_choice_of_devices_is_refused():
    with pytest.raises(ValueError, match="at least one"), devices.use([]):
        pass


def test_a_spread_function_sees_a_changed_global():
    box = {"shift": 1.0}
    shifted = devices.spread(lambda x: x + box["shift"])
    assert shifted(np.zeros(2)).tolist() == [1, 1]
    box["shift"] = 5.0
    assert shifted(np.zeros(2)).tolist() == [5, 5]
